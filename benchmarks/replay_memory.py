"""Measures the memory that 100,000 Atari-shaped transitions take, as they are added and while they are saved."""

import json
import tempfile
import threading
from pathlib import Path

import numpy as np
import psutil

from zoo_core.api import ActionLayout, ObservationLayout, Part, Rollout, Spaces
from zoo_core.experience import Replay, ReplayConfig
from zoo_core.experience.acting.rollouts import empty_rollout
from zoo_core.storage.checkpoints import write_state

CAPACITY, ROWS, EPISODE_STEPS = 100_000, 8, 100
SPACES = Spaces(ObservationLayout((Part("screen", (4, 84, 84), "uint8"),), frames=4), ActionLayout((6,)))
RESULT = Path(__file__).parent / "results" / "replay_memory.json"


def advance(rollout: Rollout, step: int, rng: np.random.Generator) -> None:
    """Noise for frames, so that no two are equal, in episodes much shorter than Atari's."""
    first, new = rng.integers(256, size=(2, ROWS, 1, 84, 84), dtype=np.uint8)
    rollout.observations[0] = first if step % EPISODE_STEPS == 0 else rollout.successors[0]
    rollout.successors[0] = np.concatenate([rollout.observations[0, :, 1:], new], 1)
    rollout.terminated[:] = rollout.resets[:] = (step + 1) % EPISODE_STEPS == 0
    rollout.active[:] = True


def new_replay(capacity: int) -> Replay:
    config = ReplayConfig(buffer_size=capacity, n_step=3, prioritized=True)
    return Replay(config, SPACES, ROWS, np.random.default_rng(0))


def main() -> None:
    rng, rollout, process = np.random.default_rng(0), empty_rollout(SPACES, 1, ROWS, 0), psutil.Process()
    advance(rollout, 0, rng)
    new_replay(ROWS).add(rollout)  # loads the compiled code, which is not the buffer's memory
    before = process.memory_info().rss

    def megabytes() -> int:
        return round((process.memory_info().rss - before) / 1e6)

    replay = new_replay(CAPACITY)
    by_added = {0: megabytes()}
    for step in range(2 * CAPACITY // ROWS):
        advance(rollout, step, rng)
        replay.add(rollout)
        if replay.added in (CAPACITY // 10, CAPACITY // 2, CAPACITY, 2 * CAPACITY):
            by_added[replay.added] = megabytes()

    with tempfile.TemporaryDirectory() as folder:
        saving = threading.Thread(target=lambda: write_state(Path(folder, "state.zip"), replay.state_dict()))
        saving.start()
        peak = megabytes()
        while saving.is_alive():
            peak = max(peak, megabytes())
            saving.join(0.002)
        on_disk = round(Path(folder, "state.zip").stat().st_size / 1e6)
    result = {"held": len(replay), "mb_by_transitions_added": by_added, "peak_mb_saving": peak, "mb_on_disk": on_disk}
    RESULT.write_text(json.dumps(result, indent=1) + "\n")
    print(result)


if __name__ == "__main__":
    main()

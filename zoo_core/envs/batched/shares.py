"""Environment copies split among workers: who steps which, and what happens when a worker is lost."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zoo_core.api import Episode, VectorEnv
from zoo_core.envs.batched.vector import LocalVectorEnv

_log = logging.getLogger("zoo")


def split_rows(rows: int, shares: int) -> list[slice]:
    """Consecutive shares, as even as can be and none empty. The first is never the larger: the driver takes it."""
    shares = min(shares, rows)
    return [slice(rows * share // shares, rows * (share + 1) // shares) for share in range(shares)]


def begin_after(env: VectorEnv, episodes: Sequence[int]) -> None:
    """Reset copies whose last episodes had these numbers, so that a replacement repeats no episode's seed."""
    if isinstance(env, LocalVectorEnv):
        env.number_episodes(episodes)
    env.reset()


def lost_state(episode: int) -> dict[str, Any]:
    """The state of a copy that went with its worker: loading it begins the next episode."""
    return {"episode": episode, "length": 1, "score": 0.0, "actions": np.zeros((0, 1), np.float32)}


def warn_cut_off(rows: slice) -> None:
    _log.warning(
        f"Environment copies {list(range(rows.start, rows.stop))} were lost with their worker. Their episodes are cut "
        "off and new ones begin, so this run will differ from an undisturbed one."
    )


class EpisodeNumbers:
    """The driver's count of each copy's episodes, which outlives any worker."""

    def __init__(self, copies: int) -> None:
        self.current = np.full(copies, -1)

    def finished(self, episodes: Sequence[Episode], first_row: int) -> list[Episode]:
        """Count a share's episodes; gives them with their rows in the whole batch."""
        placed = [episode._replace(row=episode.row + first_row) for episode in episodes]
        for episode in placed:
            self.current[episode.row] += 1
        return placed

    def restored(self, states: Sequence[Mapping[str, Any]], resets: np.ndarray) -> None:
        self.current[:] = np.array([state["episode"] for state in states]) + resets

"""Counts the updates that DQN needs, with and without priorities, to learn a chain with one rewarding path.

Behaviour is random throughout, so for a given seed both variants learn from the very same transitions.
The count includes the wait for the first reward, which is also the same for both.
"""

import json
import statistics
import tempfile
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import zoo_core

LENGTH, SEEDS, MOST_STEPS = 12, range(5), 160_000
CONFIG = {
    "hidden": (64,),
    "batch_size": 32,
    "num_envs": 8,
    "train_every": 1,
    "updates_per_train": 1,
    "learning_starts": 256,
    "learning_rate_schedule": "constant",
    "epsilon_end": 1.0,
    "gamma": 0.9,
    "n_step": 1,
    "target_every": 20,
}
RESULT = Path(__file__).parent / "results" / "sparse_chain.json"


class Chain(gymnasium.Env):
    """Each link has one right action, and the other ends the episode. The last link pays 1.

    Falling off pays 0.1. Without that, the network's first random values would lead it along the chain unrewarded.
    """

    observation_space = gymnasium.spaces.Discrete(LENGTH + 1)
    action_space = gymnasium.spaces.Discrete(2)
    path = np.random.default_rng(0).integers(2, size=LENGTH)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.link = 0
        return self.link, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        right = bool(action == self.path[self.link])
        self.link += right
        return self.link, float(self.link == LENGTH) if right else 0.1, not right or self.link == LENGTH, False, {}


def updates_to_learn(prioritized: bool, seed: int) -> dict[str, Any]:
    """Learnt means that the greedy policy walks the whole chain, which is checked every 128 updates."""
    with tempfile.TemporaryDirectory() as folder:
        result = zoo_core.train(
            "dqn",
            Chain,
            out=folder,
            steps=MOST_STEPS,
            seed=seed,
            config=CONFIG | {"prioritized": prioritized},
            stop_at_return=1,
            eval_every=1024,
            eval_episodes=1,
            workers=1,
            tensorboard=False,
        )
    return {"seed": seed, "updates": result.updates, "learnt": result.ended_by == "return"}


def main() -> None:
    results = {}
    for name, prioritized in [("prioritized", True), ("uniform", False)]:
        runs = [updates_to_learn(prioritized, seed) for seed in SEEDS]
        results[name] = {"median_updates": statistics.median(run["updates"] for run in runs), "runs": runs}
        print(name, results[name])
    RESULT.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()

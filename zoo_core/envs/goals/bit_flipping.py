"""The test of hindsight replay from Andrychowicz et al. 2017, which random play almost never solves."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class BitFlipping(gymnasium.Env):
    """Flip one bit a step. Matching the goal within `bits` steps scores 1, so the mean return is the success rate."""

    def __init__(self, bits: int = 15) -> None:
        self.bits = bits
        self.action_space = spaces.Discrete(bits)
        self.observation_space = spaces.Dict(
            {key: spaces.MultiBinary(bits) for key in ("achieved_goal", "desired_goal")}
        )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        self.state = self.goal = self.np_random.integers(2, size=self.bits, dtype=np.int8)
        while (self.state == self.goal).all():
            self.goal = self.np_random.integers(2, size=self.bits, dtype=np.int8)
        self.steps = 0
        return self._observation(), {}

    def step(self, action: Any) -> Any:
        self.state[action] ^= 1
        self.steps += 1
        matched = self.compute_terminated(self.state, self.goal, {})
        return self._observation(), float(matched), matched, self.steps >= self.bits, {"is_success": matched}

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> float:
        return float(self.compute_terminated(achieved_goal, desired_goal, info))

    def compute_terminated(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> bool:
        return achieved_goal.tolist() == desired_goal.tolist()

    def _observation(self) -> dict[str, np.ndarray]:
        return {"achieved_goal": self.state.copy(), "desired_goal": self.goal.copy()}

"""A robot must reach a station between the shelves before its battery runs out. Only arriving is rewarded."""

import gymnasium
import numpy as np

SIZE = 21
MOVES = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])
LEVELS = 8


def is_free(cell):
    """Shelves stand where both coordinates are odd."""
    return bool(min(cell) >= 0 and max(cell) < SIZE and not (cell[0] % 2 and cell[1] % 2))


class Warehouse(gymnasium.Env):
    """At `level`, the station is `3 * level` cells away. A change of level applies from the next episode."""

    observation_space = gymnasium.spaces.Box(-1, 1, (3,), np.float32)
    action_space = gymnasium.spaces.Discrete(len(MOVES))

    def __init__(self, level=LEVELS):
        self.level = level

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        distance = 3 * self.level
        while True:
            self.robot, across = self.np_random.integers(SIZE, size=2), self.np_random.integers(distance + 1)
            self.station = self.robot + self.np_random.choice([-1, 1], 2) * (across, distance - across)
            if is_free(self.robot) and is_free(self.station):
                break
        self.battery, self.episode_level = distance + 6, self.level
        return self._observation(), self._info()

    def step(self, action):
        if not is_free(target := self.robot + MOVES[action]):
            raise ValueError("The robot hit a shelf or a wall. Respect the action mask.")
        self.robot, self.battery = target, self.battery - 1
        arrived = bool((self.robot == self.station).all())
        info = self._info() | {"is_success": arrived, "level": self.episode_level}
        return self._observation(), float(arrived), arrived or not self.battery, False, info

    def _observation(self):
        return np.array([*np.tanh((self.station - self.robot) / 4), self.battery / (3 * LEVELS + 6)], np.float32)

    def _info(self):
        return {"action_mask": np.array([is_free(self.robot + move) for move in MOVES], np.int8)}

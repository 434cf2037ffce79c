"""A robot must reach a station between the shelves before its battery runs out. Only arriving is rewarded."""

import gymnasium
import numpy as np

SIZE, SHELF = 21, 5
SPARE_MOVES = 2
MOVES = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])
LEVELS = 8


def is_free(cell):
    """Shelves fill the odd columns, except at the cross aisles."""
    return bool(min(cell) >= 0 and max(cell) < SIZE and not (cell[0] % 2 and cell[1] % SHELF))


def shortest_route(start, end):
    """Between cells in the aisles along the shelves."""
    rows = [start[1]] if start[0] == end[0] else range(0, SIZE, SHELF)
    return int(abs(start[0] - end[0]) + min(abs(start[1] - row) + abs(end[1] - row) for row in rows))


class Warehouse(gymnasium.Env):
    """At `level`, the station is `3 * level` cells away. A change of level applies from the next episode."""

    observation_space = gymnasium.spaces.Box(-1, 1, (4,), np.float32)
    action_space = gymnasium.spaces.Discrete(len(MOVES))

    def __init__(self, level=LEVELS):
        self.level = level

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        distance = 3 * self.level
        while True:
            self.robot, across = self.np_random.integers(SIZE, size=2), self.np_random.integers(distance + 1)
            self.station = self.robot + self.np_random.choice([-1, 1], 2) * (across, distance - across)
            if all(is_free(cell) and cell[0] % 2 == 0 for cell in (self.robot, self.station)):
                break
        self.battery, self.episode_level = shortest_route(self.robot, self.station) + SPARE_MOVES, self.level
        return self._observation(), self._info()

    def step(self, action):
        if not is_free(target := self.robot + MOVES[action]):
            raise ValueError("The robot hit a shelf or a wall. Respect the action mask.")
        self.robot, self.battery = target, self.battery - 1
        arrived = bool((self.robot == self.station).all())
        info = self._info() | {"is_success": arrived, "level": self.episode_level}
        return self._observation(), float(arrived), arrived or not self.battery, False, info

    def _observation(self):
        return np.array(
            [*np.tanh((self.station - self.robot) / 4), *(self.robot % (2, SHELF) / (2, SHELF))], np.float32
        )

    def _info(self):
        return {"action_mask": np.array([is_free(self.robot + move) for move in MOVES], np.int8)}

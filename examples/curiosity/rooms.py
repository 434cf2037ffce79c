"""Four rooms, with one reward in the last of them."""

import gymnasium
import numpy as np
from gymnasium import spaces

MAP = """
###############
#S.....#......#
#......#......#
#.............#
#......#......#
#......#......#
#......#......#
###########.###
#......#......#
#......#......#
#.............#
#......#......#
#......#......#
#G.....#......#
###############
""".strip().splitlines()
MOVES = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])
TIME_LIMIT = 100


class Rooms(gymnasium.Env):
    """The agent sees which cell it is in. The shortest way from S to G takes 32 steps, and reaching G scores 1."""

    observation_space = spaces.Discrete(len(MAP) ** 2)
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = np.array([1, 1]), 0
        return self.observation(), {}

    def step(self, action):
        row, column = self.place + MOVES[action]
        if MAP[row][column] != "#":
            self.place = np.array([row, column])
        self.steps += 1
        arrived = MAP[row][column] == "G"
        return self.observation(), float(arrived), arrived, self.steps >= TIME_LIMIT, {}

    def observation(self):
        return int(self.place @ [len(MAP), 1])

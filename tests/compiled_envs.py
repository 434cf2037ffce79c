"""Small compiled environments that use every feature between them."""

import numpy as np
from gymnasium import spaces

from zoo_core import CompiledEnv


def look(env):
    return env.stock / env.capacity, env.prices[env.day], env.recent.sum()


def open_shop(env):
    env.day = env.np_random.integers(0, 5)
    return look(env)


def trade(env, order):
    env.stock += order
    sold = min(env.stock, env.np_random.poisson(1.5))
    env.stock -= sold
    env.sold += sold
    env.recent *= 0.5
    env.recent[env.day % 2] += env.np_random.normal()
    env.empty = env.stock == 0
    reward = sold * env.prices[env.day] - 0.3 * order
    env.day += 1
    return look(env), reward, env.np_random.random() < 0.05, env.day == len(env.prices) - 1


def room_for(env):
    return np.arange(4) <= env.capacity - env.stock


class Shop(CompiledEnv):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, capacity=5, days=16, limit=13, render_mode=None):
        super().__init__(
            open_shop,
            trade,
            observation_space=spaces.Box(-50, 50, (3,)),
            action_space=spaces.Discrete(4),
            state={"stock": 2, "day": 0, "sold": 0.0, "empty": False, "recent": np.zeros(2)},
            parameters={"capacity": capacity, "prices": 1 + np.arange(days) / 10},
            action_mask=room_for,
            info=("sold", "empty", "stock"),
            max_episode_steps=limit,
            render_mode=render_mode,
        )

    def render(self):
        return np.full((4, 4, 3), self.stock, np.uint8)


def place(env):
    env.at[0] = env.np_random.integers(1, 4)
    return env.at


def walk(env, action):
    for axis in range(2):
        env.at[axis] = min(max(env.at[axis] + action[axis], 1), 3)
    return env.at, env.land[env.at[0] - 1, env.at[1] - 1], env.at.sum() == 6


def field():
    """Choices that do not count from zero, on both sides, and a map."""
    return CompiledEnv(
        place,
        walk,
        observation_space=spaces.MultiDiscrete([3, 3], start=[1, 1]),
        action_space=spaces.MultiDiscrete([3, 3], start=[-1, -1]),
        state={"at": np.ones(2, np.int32)},
        parameters={"land": np.arange(9.0).reshape(3, 3).T},
    )


def blank(env):
    return env.picture


def paint(env, action):
    env.picture[env.np_random.integers(0, 8), 2, 1] = 100 + 20 * action[0, 1]
    return env.picture, action[0, 0], False


def canvas():
    """An image with its channels last, and real actions of two dimensions."""
    return CompiledEnv(
        blank,
        paint,
        observation_space=spaces.Box(0, 255, (8, 9, 3), np.uint8),
        action_space=spaces.Box(-2, 5, (1, 2)),
        state={"picture": np.zeros((8, 9, 3), np.uint8)},
        max_episode_steps=3,
    )

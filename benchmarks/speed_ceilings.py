"""The most steps a second that a row could reach: its environment alone, or its multiplications alone."""

import functools
import time
from collections.abc import Callable

import gymnasium
import torch
from speed_rows import Row

from zoo_core.envs.gymnasium_factory import GymnasiumFactory
from zoo_core.training.planning.worker_count import usable_cores

_SECONDS = 1.0


def ceiling(row: Row) -> tuple[int, str]:
    stepping = min(usable_cores(), row.ours.get("population", row.copies))
    limits = {
        "environment": stepping * env_rate(row.env) / row.frames,
        "matmul": matmul_rate() / (2 * row.multiplications),
    }
    if row.settings.get("env_factory") == "envpool":
        limits["environment"] = envpool_rate(row.env, row.copies)
    name = min(limits, key=limits.__getitem__)
    return round(limits[name]), name


def calls_a_second(call) -> float:
    call()
    start, calls = time.perf_counter(), 0
    while (passed := time.perf_counter() - start) < _SECONDS:
        call()
        calls += 1
    return calls / passed


@functools.cache
def env_rate(maker: str | Callable[[], gymnasium.Env]) -> float:
    """A bare loop on one core, with actions drawn beforehand."""
    env: gymnasium.Env = GymnasiumFactory().make(maker, {})
    env.reset(seed=0)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(500)]

    def play() -> None:
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()

    return len(actions) * calls_a_second(play)


def envpool_rate(env_id: str, copies: int) -> float:
    import envpool
    import numpy as np

    pool, actions = envpool.make_gymnasium(env_id, num_envs=copies), np.zeros(copies, np.int32)
    pool.reset()
    return copies * calls_a_second(lambda: pool.step(actions))


@functools.cache
def matmul_rate() -> float:
    """Floating-point operations a second on all cores, with large float32 matrices."""
    torch.set_num_threads(usable_cores())
    matrix = torch.ones(1024, 1024)
    return 2 * 1024**3 * calls_a_second(lambda: matrix @ matrix)

"""How many workers pay for themselves, when the user names no number."""

import math
import os
import pickle

import cloudpickle
import numpy as np

from zoo_core import cgroups
from zoo_core.api.seeding import global_state, separate_globals
from zoo_core.envs.source import Source

MOST_WORKERS = 32
_LEAST_GAIN = 1.25
"""An estimate from a few steps is rough, and cores that gain little are better left to other runs."""

# Seconds, rounded up from a two-core Linux machine.
_GATE = 100e-6
_GATE_PER_WORKER = 15e-6
_START_STEPPING = 1.0
_START_LEARNING = 5.0  # these workers import torch and trace their functions
_START_PER_WORKER = 0.05
_LEARNING_A_STEP = 20e-6

_PROBE_STEPS = 3


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(cores, cgroups.cores()))


def for_stepping(step_seconds: float, copies: int, steps: int, cores: int) -> int:
    """For copies that step in lockstep, with the driver acting between steps."""

    def seconds(workers: int) -> float:
        slowest = step_seconds * math.ceil(copies / workers)
        return steps / copies * (slowest + _GATE + _GATE_PER_WORKER * workers) + _START_STEPPING

    return _best({w: seconds(w) for w in range(2, min(cores, copies, MOST_WORKERS) + 1)}, steps * step_seconds)


def for_independent_work(step_seconds: float, steps: int, cores: int, compiled: bool = False) -> int:
    """For workers that each run a policy by themselves, as in evolution strategies and A3C."""
    alone = steps * (step_seconds + (0 if compiled else _LEARNING_A_STEP))  # a compiled step is timed with its call
    return _best({w: alone / w + _START_LEARNING for w in range(2, min(cores, MOST_WORKERS) + 1)}, alone)


def _best(estimates: dict[int, float], alone: float) -> int:
    totals = {workers: seconds + _START_PER_WORKER * workers for workers, seconds in estimates.items()}
    return min(({1: alone / _LEAST_GAIN} | totals).items(), key=lambda item: item[1])[0]


def same_in_workers(source: Source) -> bool:
    """Whether the environment can be sent to workers, and keeps off the global random state, which differs there."""
    try:
        cloudpickle.dumps(source)
    except (pickle.PicklingError, TypeError):
        return False
    layout = source.spaces.action
    with separate_globals(0):
        env = source.open([0], native=False)
        try:
            before = _fingerprint()
            env.reset()
            for _ in range(0 if layout.masked else _PROBE_STEPS):
                env.step(np.zeros((env.rows, layout.width), layout.dtype))
            return _fingerprint() == before
        finally:
            env.close()


def _fingerprint() -> bytes:
    state = global_state()
    return pickle.dumps((state["python"], state["numpy"], state["torch"].numpy()))

"""Decides how many threads and workers a run gets, and where its environments step."""

import os

import numpy as np

from zoo_core.accel import Accelerator
from zoo_core.api import Collector, Config, Executor, InputError, Policy
from zoo_core.api.seeding import separate_globals
from zoo_core.envs.source import Source
from zoo_core.experience import LocalCollector
from zoo_core.registry import references
from zoo_core.runs.algorithms import Algorithm
from zoo_core.runs.settings import RunSettings

_WIDE_LAYER = 60_000
_MOST_THREADS = 8


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def place(settings: RunSettings, algorithm: Algorithm, config: Config, source: Source) -> RunSettings:
    """The settings with `threads`, `workers` and `executor` filled in."""
    threads = settings.threads
    if threads is None:
        with separate_globals(0):
            policy = algorithm.build_policy(config, source.spaces)
        wide = any(parameter.numel() >= _WIDE_LAYER for parameter in policy.parameters())
        threads = min(usable_cores(), _MOST_THREADS) if wide else 1
    workers = settings.workers or 1
    executor = settings.executor or ("ray" if settings.address else "process" if workers > 1 else "inline")
    references.find("executor", executor)
    return settings.replace(threads=threads, workers=workers, executor=executor)


def make_executor(settings: RunSettings) -> Executor:
    target = references.find_target("executor", settings.executor)
    if not (isinstance(target, type) and issubclass(target, Executor)):
        raise InputError(f"{settings.executor!r} is not an executor class. Subclass zoo_core.api.Executor.")
    return target(address=settings.address, deadline=settings.worker_deadline, restarts=settings.worker_restarts)


def make_collector(
    source: Source,
    copies: int,
    policy: Policy,
    accel: Accelerator,
    rng: np.random.Generator,
    executor: Executor,
    workers: int,
) -> Collector:
    return LocalCollector(source.open(range(copies)), policy, accel, rng)

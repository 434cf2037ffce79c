"""Decides how many threads and workers a run gets, and where its environments step."""

import contextlib
import logging

import numpy as np

from zoo_core.accel import Accelerator
from zoo_core.api import Collector, Config, EnvSource, Executor, InputError, Policy
from zoo_core.api.seeding import separate_globals
from zoo_core.envs.batched.parallel import ParallelVectorEnv
from zoo_core.envs.source import Source
from zoo_core.envs.worlds.source import WorldSource
from zoo_core.executors.inline import InlineExecutor
from zoo_core.executors.ray import RayExecutor
from zoo_core.experience import LocalCollector
from zoo_core.experience.remote import RemoteCollector
from zoo_core.registry import references
from zoo_core.settings.algorithms import Algorithm
from zoo_core.settings.run import RunSettings
from zoo_core.training.planning import worker_count
from zoo_core.training.planning.worker_count import usable_cores

_log = logging.getLogger("zoo")

_WIDE_LAYER = 60_000
_MOST_THREADS = 8


def place(settings: RunSettings, algorithm: Algorithm, config: Config, source: Source) -> RunSettings:
    """The settings with `threads`, `workers` and `executor` filled in."""
    threads = settings.threads
    if threads is None:
        with separate_globals(0):
            policy = algorithm.build_policy(config, source.spaces)
        wide = any(parameter.numel() >= _WIDE_LAYER for parameter in policy.parameters())
        threads = min(usable_cores(), _MOST_THREADS) if wide else 1
    if source.plays_itself or not algorithm.spec.supports.workers:
        if (settings.workers or 1) > 1 or settings.executor not in (None, "inline") or settings.address:
            what = "Self-play" if source.plays_itself else algorithm.spec.name
            _log.warning(f"{what} runs in one process, so it gets no workers.")
        return settings.replace(threads=threads, workers=1, executor="inline", address=None)
    executor = settings.executor or ("ray" if settings.address else None)
    workers = settings.workers or _choose_workers(settings.replace(executor=executor), algorithm, config, source)
    executor = executor or ("process" if workers > 1 or settings.worker_deadline else "inline")
    _executor_class(executor)
    return settings.replace(threads=threads, workers=workers, executor=executor)


def _choose_workers(settings: RunSettings, algorithm: Algorithm, config: Config, source: Source) -> int:
    kind = _executor_class(settings.executor or "process")
    if kind is InlineExecutor:
        return 1
    population, copies = getattr(config, "population", None), getattr(config, "num_envs", None) or 1
    independent = population is not None or algorithm.spec.supports.reproducible != "always"
    cores, steps = _cores(settings, kind), settings.steps or 0
    if kind.remote:
        return min(cores, population or cores) if independent else min(cores, copies)
    if not independent:
        # A native batch has threads of its own, and worlds are stepped by workers that each run the policy.
        alone = not source.factory.restorable or isinstance(source, WorldSource)
        workers = 1 if alone else worker_count.for_stepping(source.step_seconds, copies, steps, cores)
    elif settings.eval_every == 0:  # the way to say that the simulator allows one instance
        workers = 1
    else:
        workers = worker_count.for_independent_work(source.step_seconds, steps, min(cores, population or cores))
        if algorithm.spec.supports.reproducible == "one-worker":  # with one, it would not be asynchronous at all
            workers = max(workers, min(cores, 2))
    return workers if workers > 1 and worker_count.same_in_workers(source) else 1


def _cores(settings: RunSettings, kind: type[Executor]) -> int:
    if issubclass(kind, RayExecutor):
        with contextlib.closing(kind(address=settings.address)) as executor:
            if executor.address is not None:
                return max(executor.cores(), 1)
    return usable_cores()


def _executor_class(reference: object) -> type[Executor]:
    target = references.find_target("executor", reference)
    if not (isinstance(target, type) and issubclass(target, Executor)):
        raise InputError(f"{reference!r} is not an executor class. Subclass zoo_core.api.Executor.")
    return target


def make_executor(settings: RunSettings) -> Executor:
    kind = _executor_class(settings.executor)
    return kind(address=settings.address, deadline=settings.worker_deadline, restarts=settings.worker_restarts)


def make_collector(
    source: EnvSource,
    copies: int,
    policy: Policy,
    accel: Accelerator,
    rng: np.random.Generator,
    executor: Executor,
    workers: int,
) -> Collector:
    if workers > copies:
        _log.warning(f"With num_envs={copies}, only {copies} of the {workers} workers have environments to step.")
    alone = isinstance(executor, InlineExecutor) or (min(workers, copies) == 1 and executor.deadline is None)
    if not isinstance(source, Source) or (alone and not executor.remote):
        return LocalCollector(source.open(range(copies)), policy, accel, rng)
    if executor.remote or isinstance(source, WorldSource):
        return RemoteCollector(source, copies, policy, accel, rng, executor, workers, source.seed)
    native = source.factory.make_batch(source.request, source.spaces, range(copies), source.seed)
    return LocalCollector(native or ParallelVectorEnv(source, copies, executor, workers), policy, accel, rng)

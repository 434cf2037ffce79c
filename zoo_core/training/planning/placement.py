"""Decides how many threads and workers a run gets."""

import contextlib
import logging
from collections.abc import Mapping
from typing import Any

from zoo_core.api import Executor, InputError, ParallelWork
from zoo_core.envs.worlds.source import WorldSource
from zoo_core.executors.inline import InlineExecutor
from zoo_core.executors.ray import RayExecutor
from zoo_core.experience import AsyncConfig
from zoo_core.registry import references
from zoo_core.settings.plan import BodyPlan
from zoo_core.settings.run import RunSettings
from zoo_core.threads import torch_threads
from zoo_core.training.planning import worker_count
from zoo_core.training.planning.reading import blank_policy
from zoo_core.training.planning.worker_count import usable_cores

_log = logging.getLogger("zoo")

_WIDE_LAYER = 60_000
_MOST_THREADS = 8
_ONE_PROCESS = {"workers": 1, "executor": "inline", "address": None}


def place(
    settings: RunSettings, agents: Mapping[str, Mapping[str, BodyPlan]]
) -> tuple[RunSettings, dict[str, dict[str, Any]]]:
    """The run's settings with `threads`, `workers` and `executor` filled in, and those of each agent."""
    threads = settings.threads or max(_threads(next(iter(bodies.values()))) for bodies in agents.values())
    parallel = {}
    for name, bodies in agents.items():
        reason = next(filter(None, map(_what_forbids_workers, bodies.values())), None)
        if reason is None:
            parallel[name] = list(bodies.values())
        elif (settings.workers or 1) > 1 or settings.executor not in (None, "inline") or settings.address:
            _log.warning(f"{reason} runs in one process, so it gets no workers.")
    shared = _workers(settings, [body for own in parallel.values() for body in own]) if parallel else _ONE_PROCESS
    own = {name: {"threads": threads, **(shared if name in parallel else _ONE_PROCESS)} for name in agents}
    return settings.replace(threads=threads, **shared), own


def executor_class(reference: object) -> type[Executor]:
    target = references.find_target("executor", reference)
    if not (isinstance(target, type) and issubclass(target, Executor)):
        raise InputError(f"{reference!r} is not an executor class. Subclass zoo_core.api.Executor.")
    return target


def _threads(body: BodyPlan) -> int:
    with torch_threads(1):  # On a busy machine, threads make a small initialisation a hundred times slower.
        policy = blank_policy(body.algorithm, body.config, body.source)
    wide = any(parameter.numel() >= _WIDE_LAYER for parameter in policy.parameters())
    return min(usable_cores(), _MOST_THREADS) if wide else 1


def _what_forbids_workers(body: BodyPlan) -> str | None:
    if body.source.fixed_copies:
        return "An environment that cannot be copied" if body.source.fixed_copies == 1 else "A batch of one's own"
    return None if body.algorithm.spec.supports.workers else body.algorithm.spec.name


def _workers(settings: RunSettings, bodies: list[BodyPlan]) -> dict[str, Any]:
    executor, workers = settings.executor or ("ray" if settings.address else None), settings.workers
    kind = executor_class(executor or "process")
    # Each agent of a league starts its own workers, which the estimate does not allow for, so it gets none unasked.
    if workers is None and kind is not InlineExecutor and (executor or not settings.roster):
        cores = _cores(settings, kind)
        if not kind.remote and not settings.roster and _can_act_ahead(bodies[0]):
            return {"workers": _acting_workers(settings, bodies[0], cores), "executor": executor or "process"}
        workers = max(_useful_workers(settings, body, cores, kind.remote) for body in bodies)
    workers = workers or 1
    executor = executor or ("process" if workers > 1 or settings.worker_deadline else "inline")
    return {"workers": workers, "executor": executor}


def _can_act_ahead(body: BodyPlan) -> bool:
    asynchronous = isinstance(body.config, AsyncConfig) and body.config.asynchronous
    return asynchronous and not body.source.plays_itself and worker_count.same_in_workers(body.source)


def _acting_workers(settings: RunSettings, body: BodyPlan, cores: int) -> int:
    """Beside the learner, which is never one of them."""
    source, copies = body.source, (body.config.parallel_work() or _undeclared_work(body)).pieces or cores
    if not source.factory.restorable:  # a native batch has threads of its own
        return 1
    return worker_count.for_independent_work(
        source.step_seconds, settings.steps or 0, min(cores, copies), source.compiled
    )


def _useful_workers(settings: RunSettings, body: BodyPlan, cores: int, remote: bool) -> int:
    work, source, steps = body.config.parallel_work() or _undeclared_work(body), body.source, settings.steps or 0
    pieces = work.pieces or cores
    if remote:
        return min(cores, pieces)
    if work.lockstep:
        # A native batch has threads of its own, and worlds are stepped by workers that each run the policy.
        alone = not source.factory.restorable or isinstance(source, WorldSource)
        workers = 1 if alone else worker_count.for_stepping(source.step_seconds, pieces, steps, cores)
    elif settings.eval_every == 0:  # the way to say that the simulator allows one instance
        workers = 1
    else:
        workers = worker_count.for_independent_work(source.step_seconds, steps, min(cores, pieces), source.compiled)
        if body.algorithm.spec.supports.reproducible == "one-worker":  # with one, it would not be asynchronous at all
            workers = max(workers, min(cores, 2))
    return workers if workers > 1 and worker_count.same_in_workers(source) else 1


def _undeclared_work(body: BodyPlan) -> ParallelWork:
    """Plugins from before `parallel_work` rely on these two names."""
    population = getattr(body.config, "population", None)
    if population is not None or body.algorithm.spec.supports.reproducible != "always":
        return ParallelWork(population, lockstep=False)
    return ParallelWork(getattr(body.config, "num_envs", None) or 1, lockstep=True)


def _cores(settings: RunSettings, kind: type[Executor]) -> int:
    if issubclass(kind, RayExecutor):
        with contextlib.closing(kind(address=settings.address)) as executor:
            if executor.address is not None:
                return max(executor.cores(), 1)
    return usable_cores()

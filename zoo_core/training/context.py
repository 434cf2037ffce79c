"""The core's side of `Context`: what a trainer is handed."""

import contextlib
import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from zoo_core.accel import Accelerator
from zoo_core.api import (
    Collector,
    EnvSource,
    Executor,
    InputError,
    Policy,
    Published,
    VectorEnv,
    Workers,
    WorldInfo,
    require_memory,
)
from zoo_core.api.seeding import derive_seed, separate_globals
from zoo_core.envs.batched.mixed import MixedEnv, MixedSource
from zoo_core.envs.batched.parallel import ParallelVectorEnv
from zoo_core.envs.source import Source
from zoo_core.envs.worlds.info import world_info
from zoo_core.envs.worlds.source import WorldSource
from zoo_core.executors.inline import InlineExecutor
from zoo_core.executors.process import ProcessExecutor
from zoo_core.executors.ray import RayExecutor
from zoo_core.experience import AsyncCollector, AsyncConfig, LocalCollector
from zoo_core.experience.asynchronous.collector import InTurnCollector
from zoo_core.experience.asynchronous.first_come import FirstComeCollector
from zoo_core.experience.asynchronous.ordered import OrderedCollector
from zoo_core.experience.remote import RemoteCollector
from zoo_core.registry import references
from zoo_core.settings.plan import BodyPlan
from zoo_core.training.callbacks.envs import TrackedEnvs
from zoo_core.training.planning.placement import executor_class
from zoo_core.training.worker_sync import LeagueState, SyncingExecutor

_log = logging.getLogger("zoo")
_LEAST_BYTES_A_COPY = 10_000


class RunContext:
    def __init__(
        self,
        plan: BodyPlan,
        initial_weights: Mapping[str, Any] | None = None,
        envs: EnvSource | None = None,
        league: LeagueState | None = None,
        tracked: TrackedEnvs | None = None,
    ) -> None:
        settings = plan.settings
        self.spaces = plan.source.spaces
        self._envs, self._tracked = envs or plan.source, tracked
        self.envs: EnvSource = tracked.source if tracked else self._envs
        self.accel = Accelerator(enabled=settings.accel, device=settings.device)
        self.seed, self.device, self.workers = settings.seed, settings.device, settings.workers or 1
        self.steps, self.total_steps = 0, settings.steps or 0
        self.dataset = plan.dataset
        self._plan, self._initial_weights, self._league = plan, initial_weights, league
        self._closing = contextlib.ExitStack()
        self._policies = self._collectors = 0
        self.local_collectors: list[LocalCollector] = []
        self.async_collectors: list[AsyncCollector] = []

    @property
    def progress(self) -> float:
        return min(1.0, self.steps / self.total_steps)

    @functools.cached_property
    def world(self) -> WorldInfo | None:
        return world_info(self._envs.sources if isinstance(self._envs, MixedSource) else [self._plan.source])

    def rng(self, name: str) -> np.random.Generator:
        return np.random.default_rng([self.seed, derive_seed(name)])

    def new_policy(self) -> Any:
        self._policies += 1
        with separate_globals(derive_seed(self.seed, "policy", self._policies)):
            policy = self._plan.algorithm.build_policy(self._plan.config, self.spaces)
        if self._initial_weights is not None:
            _take_weights(policy, self._initial_weights, self._plan.settings.init_except or ())
        return policy.to(self.device)

    def collector(self, policy: Policy, copies: int) -> Collector:
        needed = copies * (_LEAST_BYTES_A_COPY + 4 * self.spaces.observation.nbytes)
        require_memory(needed, f"{copies:,} environment copies", "Lower `num_envs`.")
        self._collectors += 1
        rng = self.rng(f"collector {self._collectors}")
        if self.workers > copies:
            _log.warning(
                f"With num_envs={copies}, only {copies} of the {self.workers} workers have environments to step."
            )
        collector: Collector
        if isinstance(config := self._plan.config, AsyncConfig) and config.asynchronous:
            self.async_collectors.append(collector := self._make_async_collector(policy, copies, rng, config))
        else:
            collector = self._make_collector(policy, copies, rng)
        self._closing.callback(collector.close)
        if self._tracked:
            self._tracked.collectors.append(collector)
        if isinstance(collector, LocalCollector):
            self.local_collectors.append(collector)
        return collector

    def start_workers(self, builders: Sequence[Callable[[], Any]]) -> Workers:
        start = functools.partial(self._synced_executor().start, seed=derive_seed(self.seed, "workers"))
        return self._tracked.start_workers(start, builders) if self._tracked else start(builders)

    def publish(self, array: np.ndarray) -> Published:
        return self._executor.publish(array)

    def load(self, reference: Any) -> Any:
        return references.load(reference)

    def close(self) -> None:
        self._closing.close()

    @functools.cached_property
    def _executor(self) -> Executor:
        settings = self._plan.settings
        kind = executor_class(settings.executor)
        executor = kind(address=settings.address, deadline=settings.worker_deadline, restarts=settings.worker_restarts)
        if isinstance(executor, RayExecutor):
            executor.device = settings.device
        self._closing.callback(executor.close)
        return executor

    def _synced_executor(self) -> Executor:
        """Inline workers share the driver's own clocks and opponents."""
        if self._league is None or isinstance(self._executor, InlineExecutor):
            return self._executor
        return SyncingExecutor(self._executor, self._league)

    def _make_async_collector(
        self, policy: Policy, copies: int, rng: np.random.Generator, config: AsyncConfig
    ) -> AsyncCollector:
        executor, source = self._executor, self._plan.source
        in_turns = self._league is not None  # clocks and opponents change between steps
        if isinstance(executor, ProcessExecutor | RayExecutor) and not in_turns:
            kind = OrderedCollector if config.deterministic else FirstComeCollector
            return kind(self._envs, copies, policy, self.accel, rng, config, executor, self.workers, source.seed)
        if not isinstance(executor, InlineExecutor):
            where = "In a league or in self-play" if in_turns else "On an executor other than process or ray"
            _log.warning(f"{where}, workers are not asynchronous: they act only while the learner waits.")
        lag = config.rollouts_ahead if config.deterministic and not in_turns else 0
        return InTurnCollector(self._make_collector(policy, copies, rng), lag)

    def _make_collector(self, policy: Policy, copies: int, rng: np.random.Generator) -> Collector:
        envs, executor, workers = self._envs, self._executor, self.workers
        alone = isinstance(executor, InlineExecutor) or (min(workers, copies) == 1 and executor.deadline is None)
        if alone and not executor.remote:
            return LocalCollector(envs.open(range(copies)), policy, self.accel, rng)
        sources = envs.sources if isinstance(envs, MixedSource) else [self._plan.source]
        if executor.remote or any(isinstance(source, WorldSource) for source in sources):
            synced, league = self._synced_executor(), self._league
            stretch = contextlib.nullcontext if league is None else functools.partial(league.stretch, copies)
            return RemoteCollector(envs, copies, policy, self.accel, rng, synced, workers, sources[0].seed, stretch)
        with contextlib.ExitStack() as on_failure:
            parts = [on_failure.enter_context(contextlib.closing(self._in_lockstep(each, copies))) for each in sources]
            on_failure.pop_all()
        env = MixedEnv(parts, envs.clocks) if isinstance(envs, MixedSource) else parts[0]
        return LocalCollector(env, policy, self.accel, rng)

    def _in_lockstep(self, source: Source, copies: int) -> VectorEnv:
        native = source.factory.make_batch(source.request, source.spaces, range(copies), source.seed)
        return native or ParallelVectorEnv(source, copies, self._executor, self.workers)


def _take_weights(policy: Policy, weights: Mapping[str, Any], afresh: Sequence[str]) -> None:
    weights = {name: value for name, value in weights.items() if not any(fnmatchcase(name, p) for p in afresh)}
    weights |= {name: value for name, value in policy.state_dict().items() if any(fnmatchcase(name, p) for p in afresh)}
    own = {name: tuple(tensor.shape) for name, tensor in policy.state_dict().items()}
    given = {name: tuple(tensor.shape) for name, tensor in weights.items()}
    if own != given:
        name = next(name for name in {**own, **given} if own.get(name) != given.get(name))
        raise InputError(
            f"The policy of --init-from does not fit this run: its {name} is {given.get(name, 'absent')} and this "
            f"run's is {own.get(name, 'absent')}. Use the same algorithm, spaces and network settings."
        )
    policy.load_state_dict(weights)

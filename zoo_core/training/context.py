"""The core's side of `Context`: what a trainer is handed."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from zoo_core.accel import Accelerator
from zoo_core.api import Collector, EnvSource, Executor, InputError, Policy, Published, Workers, require_memory
from zoo_core.api.seeding import derive_seed, separate_globals
from zoo_core.registry import references
from zoo_core.training.planning.placement import make_collector, make_executor
from zoo_core.training.planning.plan import Plan

_LEAST_BYTES_A_COPY = 10_000


class RunContext:
    def __init__(
        self, plan: Plan, initial_weights: Mapping[str, Any] | None = None, envs: EnvSource | None = None
    ) -> None:
        settings = plan.settings
        self.spaces = plan.source.spaces
        self.envs: EnvSource = envs or plan.source
        self.accel = Accelerator(enabled=settings.accel, device=settings.device)
        self.seed, self.device, self.workers = settings.seed, settings.device, settings.workers or 1
        self.steps, self.total_steps = 0, settings.steps or 0
        self._plan, self._initial_weights = plan, initial_weights
        self._closing = contextlib.ExitStack()
        self._policies = self._collectors = 0

    @property
    def progress(self) -> float:
        return min(1.0, self.steps / self.total_steps)

    def rng(self, name: str) -> np.random.Generator:
        return np.random.default_rng([self.seed, derive_seed(name)])

    def new_policy(self) -> Any:
        self._policies += 1
        with separate_globals(derive_seed(self.seed, "policy", self._policies)):
            policy = self._plan.algorithm.build_policy(self._plan.config, self.spaces)
        if self._initial_weights is not None:
            _take_weights(policy, self._initial_weights)
        return policy.to(self.device)

    def collector(self, policy: Policy, copies: int) -> Collector:
        needed = copies * (_LEAST_BYTES_A_COPY + 4 * self.spaces.observation.nbytes)
        require_memory(needed, f"{copies:,} environment copies", "Lower `num_envs`.")
        self._collectors += 1
        rng = self.rng(f"collector {self._collectors}")
        collector = make_collector(self.envs, copies, policy, self.accel, rng, self._executor, self.workers)
        self._closing.callback(collector.close)
        return collector

    def start_workers(self, builders: Sequence[Callable[[], Any]]) -> Workers:
        return self._executor.start(builders, seed=derive_seed(self.seed, "workers"))

    def publish(self, array: np.ndarray) -> Published:
        return self._executor.publish(array)

    def load(self, reference: Any) -> Any:
        return references.load(reference)

    def close(self) -> None:
        self._closing.close()

    @functools.cached_property
    def _executor(self) -> Executor:
        executor = make_executor(self._plan.settings)
        self._closing.callback(executor.close)
        return executor


def _take_weights(policy: Policy, weights: Mapping[str, Any]) -> None:
    own = {name: tuple(tensor.shape) for name, tensor in policy.state_dict().items()}
    given = {name: tuple(tensor.shape) for name, tensor in weights.items()}
    if own != given:
        name = next(name for name in {**own, **given} if own.get(name) != given.get(name))
        raise InputError(
            f"The policy of --init-from does not fit this run: its {name} is {given.get(name, 'absent')} and this "
            f"run's is {own.get(name, 'absent')}. Use the same algorithm, spaces and network settings."
        )
    policy.load_state_dict(weights)

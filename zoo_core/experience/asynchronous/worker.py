"""An asynchronous collector's worker: some environment copies and a policy, which carry out orders one by one."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from zoo_core.accel import Accelerator
from zoo_core.api import EnvCall, EnvSource, Extra, Policy, Published
from zoo_core.experience.acting.actor import Actor
from zoo_core.experience.acting.transfer import WeightReceiver, pack

_SAVING_SHARE = 0.02
"""Unless it is to be exact, a worker spends at most this share of its time on saving its environments."""


class Place(NamedTuple):
    """Where a worker has got to, and so where a replacement or a resume carries on."""

    envs: Mapping[str, Any]
    state: np.ndarray


class Answer(NamedTuple):
    value: Any
    place: Place | None
    busy_seconds: float = 0.0
    idle_seconds: float = 0.0


class ActingWorker:
    def __init__(
        self,
        source: EnvSource,
        policy: Policy,
        fields: Mapping[str, Extra],
        accelerated: bool,
        exact: bool,
        copies: Sequence[int],
    ) -> None:
        self._env, self._weights, self._exact = source.open(copies), WeightReceiver(policy), exact
        self._actor = Actor(self._env, policy, Accelerator(enabled=accelerated), fields)
        self._next_saving = 0.0
        self._last_ended: float | None = None

    def begin(self, place: Place | None) -> Answer:
        if place is None:
            self._env.reset()
        else:
            self._env.load_state_dict(place.envs)
            self._actor.state[...] = place.state
            self._actor.state[self._env.resets] = 0
        return Answer(None, self._place())

    def collect(
        self, weights: Published | None, offsets: Sequence[int], noise: np.ndarray, rows: slice, all_rows: int
    ) -> Answer:
        """With no `weights`, it keeps those that it has."""
        began = time.perf_counter()
        if weights is not None:
            self._weights.take(weights.get(), offsets)
        if self._exact:
            self._actor.act_within(rows, all_rows)
        packed = pack(self._actor.collect(len(noise), noise))
        place = self._place() if self._exact or time.perf_counter() >= self._next_saving else None
        idle, self._last_ended = began - (self._last_ended or began), time.perf_counter()
        return Answer(packed, place, self._last_ended - began, idle)

    def dispatch(self, request: EnvCall) -> Answer:
        return Answer(self._env.dispatch(request), self._place())

    def close(self) -> None:
        self._env.close()

    def _place(self) -> Place:
        began = time.perf_counter()
        place = Place(self._env.state_dict(), self._actor.state)
        self._next_saving = began + (time.perf_counter() - began) / _SAVING_SHARE
        return place

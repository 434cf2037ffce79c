"""The driver's side of workers that act ahead: weights and orders out, rollouts back, and the loss of a worker."""

import copy
import logging
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from zoo_core.accel import Accelerator
from zoo_core.api import EnvCall, EnvSource, Policy, RunError, VectorEnv, require_memory
from zoo_core.api.layouts import extra_bytes
from zoo_core.envs.access import BEFORE_RESET, without_overwritten
from zoo_core.envs.batched.shares import split_rows
from zoo_core.executors.arrays import Broadcast
from zoo_core.executors.host import Failure
from zoo_core.executors.pipeline import Lost, Pipeline
from zoo_core.executors.pool import PoolExecutor, used_up
from zoo_core.experience.acting.transfer import (
    join_env_states,
    split_env_state,
    unpack,
    weight_offsets,
    weights_as_bytes,
)
from zoo_core.experience.asynchronous.collector import AsyncCollector
from zoo_core.experience.asynchronous.config import AsyncConfig
from zoo_core.experience.asynchronous.rollout import AsyncRollout, stamped
from zoo_core.experience.asynchronous.worker import ActingWorker, Place

_log = logging.getLogger("zoo")
WAIT_SECONDS = 0.25
HUNG_SECONDS = 60.0
"""With no deadline, a worker seems hung once it has been silent for this long, and for many of the longest rollouts."""
_HUNG_ROLLOUTS = 20


class Order(NamedTuple):
    """A request for one rollout."""

    version: int
    weights: Broadcast
    noise: np.ndarray


@dataclass
class Share:
    """One worker's copies, as the driver knows them."""

    index: int
    copies: slice
    rows: slice = field(init=False)
    place: Place | None = None
    calls: deque[Order | EnvCall | None] = field(default_factory=deque)
    """Those that are unanswered, oldest first. None stands for bringing the environments to `place`."""
    version: int | None = None
    """Of the weights that the worker has been sent."""
    retired: bool = False


class PipelinedCollector(AsyncCollector):
    """Rollouts come back with the state of their environments, from which a lost worker's replacement carries on."""

    exact: ClassVar[bool]
    """Whether every order must be carried out, with the result that one process would give."""

    def __init__(
        self,
        source: EnvSource,
        copies: int,
        policy: Policy,
        accel: Accelerator,
        rng: np.random.Generator,
        config: AsyncConfig,
        executor: PoolExecutor,
        workers: int,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self._source, self._policy, self._rng, self._config = source, policy, rng, config
        self._restarts, self._fields = executor.restarts, dict(policy.extra_fields())
        self._shares = [Share(*each) for each in enumerate(split_rows(copies, workers))]
        self._answers: list[Any] = []
        self._missed: list[EnvCall] = []
        self._spare: VectorEnv | None = None
        self._weights: tuple[int, Broadcast] | None = None
        self._offsets: list[int] = []
        self._waited = self._busy = self._idle = self._longest = 0.0
        self._lost, self._has_deadline = 0, executor.deadline is not None
        self._since: float | None = None
        # A copy, because each view of a flat parameter vector would be pickled with all of that vector.
        build = partial(ActingWorker, source, copy.deepcopy(policy).cpu(), self._fields, accel.enabled, self.exact)
        builders = [partial(build, range(copies)[share.copies]) for share in self._shares]
        self._pipeline = Pipeline(executor, builders, seed)
        try:
            self._begin_everywhere()
        except BaseException:
            self.close()
            raise
        self.rows = 0
        for share, place in zip(self._shares, self._places(), strict=True):
            share.rows, self.rows = slice(self.rows, self.rows + len(place.state)), self.rows + len(place.state)
        self._forget_rollouts()

    def collect(self, steps: int) -> AsyncRollout:
        if self._since is None:
            self._require_memory(steps)
            self._since, self._waited, self._offsets = time.perf_counter(), 0.0, weight_offsets(self._policy)
        return super().collect(steps)

    def dispatch(self, request: EnvCall) -> list[tuple[int, Any]]:
        """A worker answers after the orders that it already has."""
        asked = [(share, own) for share in self._shares if (own := _within(request, share.copies))]
        if request.kind == "map" and not any(_was_changed(share) for share, _ in asked):
            return self._ask_spare([index for _, copies in asked for index in copies], request)
        for share, copies in asked:
            self._send(share, request._replace(copies=copies))
        while awaited := [share for share, _ in asked if any(isinstance(call, EnvCall) for call in share.calls)]:
            if not self._receive(WAIT_SECONDS) and not self.exact:
                for share in filter(self._seems_hung, awaited):  # a call cannot do without it, as a batch can
                    reason = f"kept a call waiting for {self._pipeline.silence(share.index):.0f} s"
                    self._recover(share, self._pipeline.give_up(share.index, reason))
        answers, self._answers = sorted(self._answers, key=lambda answer: answer[0]), []
        for index, answer in answers:
            if isinstance(answer, Failure):
                raise answer.error(index)
        return [each for _, answer in answers for each in answer]

    def metrics(self) -> dict[str, float]:
        if self._since is not None and (now := time.perf_counter()) > self._since:
            self._note("learner_waiting", self._waited / (now - self._since))
            self._since, self._waited = now, 0.0
        if self._busy:
            self._note("workers_waiting", self._idle / (self._idle + self._busy))
            self._busy = self._idle = 0.0
        if self._since is not None and not self.exact:
            self._note("lost_rollouts", self._lost)
        return super().metrics()

    def close(self) -> None:
        try:
            self._pipeline.close()
        finally:
            if self._spare is not None:
                self._spare.close()

    @abstractmethod
    def _arrived(self, share: Share, rollout: AsyncRollout) -> None: ...

    @abstractmethod
    def _forget_rollouts(self) -> None:
        """Start with none waiting."""

    def _state(self) -> dict[str, Any]:
        envs, states = zip(*self._places(), strict=True)
        state = {"env": join_env_states(envs), "state": np.concatenate(states), "rng": self._rng.bit_generator.state}
        return state | ({"missed": list(map(tuple, self._missed))} if self._missed else {})

    def _load(self, state: Mapping[str, Any]) -> None:
        self._wait_for_all()
        self._forget_rollouts()
        self._rng.bit_generator.state, self._weights, self._missed = state["rng"], None, []
        parts = split_env_state(state["env"], [share.copies for share in self._shares])
        for share, envs in zip(self._shares, parts, strict=True):
            share.place = Place(envs, state["state"][share.rows])
        self._begin_everywhere()

    def _order(self, share: Share, noise: np.ndarray) -> None:
        """Ask for a rollout with the policy's present weights."""
        if self._weights is None or self._weights[0] != self.version:
            self._weights = self.version, self._publish()
        self._send(share, Order(*self._weights, noise))

    def _publish(self) -> Broadcast:
        return self._pipeline.broadcast(weights_as_bytes(self._policy))

    def _receive(self, timeout: float) -> bool:
        """Whether anything came."""
        began = time.perf_counter()
        events = self._pipeline.poll(timeout)
        self._waited += time.perf_counter() - began if timeout else 0
        for index, answer in events:
            share = self._shares[index]
            if isinstance(answer, Lost):
                self._recover(share, answer)
                continue
            call, failed = share.calls.popleft(), isinstance(answer, Failure)
            if isinstance(call, EnvCall):
                self._answers.append((index, answer if failed else answer.value))
            elif failed:
                raise answer.error(index)
            if not failed:
                share.place = answer.place or share.place
                self._busy, self._idle = self._busy + answer.busy_seconds, self._idle + answer.idle_seconds
                self._longest = max(self._longest, answer.busy_seconds)
            if isinstance(call, Order):
                self._arrived(share, stamped(unpack(answer.value, share.rows.start), call.version, share.rows))
        return bool(events)

    def _seems_hung(self, share: Share) -> bool:
        if self._has_deadline or not self._longest or not isinstance(share.calls[0], Order):
            return False
        return self._pipeline.silence(share.index) > max(HUNG_SECONDS, _HUNG_ROLLOUTS * self._longest)

    def _wait_for_all(self) -> None:
        while any(share.calls for share in self._shares):
            self._receive(WAIT_SECONDS)

    def _begin_everywhere(self) -> None:
        for share in self._shares:
            self._send(share, None)
        self._wait_for_all()

    def _send(self, share: Share, call: Order | EnvCall | None) -> None:
        if share.retired:
            self._miss(call)
            return
        share.calls.append(call)
        if call is None:
            self._pipeline.send(share.index, "begin", share.place, slow=True)  # it may replay a long episode
            share.version = None
        elif isinstance(call, EnvCall):
            self._pipeline.send(share.index, "dispatch", call)
        else:
            new = None if call.version == share.version else call.weights
            first, share.version = share.version is None, call.version  # and then it compiles the policy
            arguments = new and new.handle, self._offsets, call.noise, share.rows, self.rows
            self._pipeline.send(share.index, "collect", *arguments, attached=new, slow=first)

    def _recover(self, share: Share, loss: Lost) -> None:
        if not loss.replaced:
            share.retired = True
            if self.exact or share.place is None or all(each.retired for each in self._shares):
                raise RunError(used_up(share.index, loss.reason, self._restarts))
            _log.warning(f"{used_up(share.index, loss.reason, self._restarts)} The run goes on without it.")
        repeated = [call for call in share.calls if isinstance(call, EnvCall) or (self.exact and call is not None)]
        self._lost += sum(isinstance(call, Order) for call in share.calls)
        share.calls.clear()
        for call in (None, *repeated):
            self._send(share, call)

    def _miss(self, call: Order | EnvCall | None) -> None:
        """Keep a change to a retired worker's copies for a resume, in which they come back."""
        if isinstance(call, EnvCall) and call.remember:
            changes = [(BEFORE_RESET, each) for each in (*self._missed, copy.deepcopy(call))]
            self._missed = [each for _, each in without_overwritten(changes)]

    def _ask_spare(self, copies: list[int], request: EnvCall) -> list[tuple[int, Any]]:
        """Hindsight replay asks for rewards at every episode's end. Any unchanged copy knows them, without the wait."""
        if self._spare is None:
            self._spare = self._source.open([0], native=False)
            self._spare.reset()
        ((_, answer),) = self._spare.dispatch(request._replace(copies=None))
        return [(index, answer) for index in copies]

    def _places(self) -> list[Place]:
        return [share.place for share in self._shares if share.place is not None]

    def _require_memory(self, steps: int) -> None:
        count = (self._config.rollouts_ahead + 2) * steps * self.rows
        each = 2 * self._source.spaces.observation.nbytes + 8 * self._policy.state_size + extra_bytes(self._fields)
        require_memory(count * each, f"A queue of {count:,} steps", "Lower `queue_size`, `num_envs` or their length.")


def _within(request: EnvCall, copies: slice) -> tuple[int, ...]:
    own = range(copies.start, copies.stop)
    return tuple(own if request.copies is None else (index for index in request.copies if index in own))


def _was_changed(share: Share) -> bool:
    """A retired worker cannot be asked, so the spare copy answers for it."""
    saved = () if share.place is None or share.retired else share.place.envs.get("copies", ())
    return any("changes" in each for each in saved)

"""Collects whole rollouts in workers, for executors where a message a step would be too dear."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from zoo_core.accel import Accelerator
from zoo_core.api import EnvAccess, EnvCall, EnvSource, Executor, Extra, Policy, Rollout
from zoo_core.envs.batched.shares import split_rows
from zoo_core.experience.acting.actor import Actor
from zoo_core.experience.acting.rollouts import close_gaps, empty_rollout, in_order_of_ending
from zoo_core.experience.acting.transfer import (
    WeightReceiver,
    join_env_states,
    pack,
    split_env_state,
    unpack,
    weight_offsets,
    weights_as_bytes,
)


class RemoteCollector(EnvAccess):
    """A `Collector` with the results and the checkpoints of `LocalCollector`.

    Each rollout comes back with the state of its environments, so the driver can give a lost worker's replacement
    the same work, and a checkpoint needs no worker.
    """

    def __init__(
        self,
        source: EnvSource,
        copies: int,
        policy: Policy,
        accel: Accelerator,
        rng: np.random.Generator,
        executor: Executor,
        workers: int,
        seed: int = 0,
        stretch: Callable[[int], AbstractContextManager[int]] = nullcontext,
    ) -> None:
        """`stretch(steps)` gives how many of them the workers may take before they must hear of each other."""
        self._stretch = stretch
        self._spaces, self._policy, self._rng = source.spaces, policy, rng
        self._fields = dict(policy.extra_fields())
        self._copies = split_rows(copies, workers)
        # A copy, because each view of a flat parameter vector would be pickled with all of that vector.
        twin = copy.deepcopy(policy).cpu()
        build = partial(_RolloutWorker, source, twin, self._fields, accel.enabled)
        builders = [partial(build, range(share.start, share.stop)) for share in self._copies]
        self._workers = executor.start(builders, seed=seed)
        sizes, pauses, self._env_states = map(list, zip(*self._workers.map("reset"), strict=True))
        self._rows = [slice(*span) for span in pairwise(accumulate(sizes, initial=0))]
        self.rows, self._pauses = sum(sizes), any(pauses)
        self._state = np.zeros((self.rows, policy.state_size), np.float32)
        self._rollout: Rollout | None = None

    def collect(self, steps: int) -> Rollout:
        if self._rollout is None or len(self._rollout.rewards) != steps:
            self._rollout = empty_rollout(self._spaces, steps, self.rows, self._policy.state_size, self._fields)
        rollout = self._rollout
        noise = self._policy.draw_noise(self._rng, steps, self.rows)
        weights = weights_as_bytes(self._policy), weight_offsets(self._policy)
        rollout.episodes, rollout.env_steps, start = [], 0, 0
        while start < steps:
            with self._stretch(steps - start) as count:
                self._fill(rollout, slice(start, start := start + count), weights, noise)
        rollout.episodes = in_order_of_ending(rollout.episodes, rollout.resets)
        if self._pauses and not rollout.active.all():
            close_gaps(rollout)
        return rollout

    def dispatch(self, request: EnvCall) -> list[tuple[int, Any]]:
        answers = []
        for index in range(len(self._rows)):
            found, self._env_states[index] = self._ask(index, "dispatch", request)
            answers += found
        return answers

    def state_dict(self) -> dict[str, Any]:
        return {"env": join_env_states(self._env_states), "state": self._state, "rng": self._rng.bit_generator.state}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        shares = split_env_state(state["env"], self._copies)
        self._state[...], self._rng.bit_generator.state = state["state"], state["rng"]
        for index, share in enumerate(shares):
            self._workers.send(index, "load", share)
        for index in range(len(shares)):
            self._loaded(index)

    def close(self) -> None:
        self._workers.close()

    def _fill(self, rollout: Rollout, steps: slice, weights: tuple[np.ndarray, list[int]], noise: np.ndarray) -> None:
        def order(rows: slice) -> tuple[Any, ...]:
            return weights, self._state[rows], noise[steps, rows], rows, self.rows

        pieces = self._workers.map("collect", [order(rows) for rows in self._rows])
        for index, (rows, piece) in enumerate(zip(self._rows, pieces, strict=True)):
            piece = piece or self._ask(index, "collect", *order(rows))
            _merge(rollout, (steps, rows), unpack(piece.fields, rows.start))
            self._state[rows], self._env_states[index] = piece.state, piece.env_state

    def _ask(self, index: int, method: str, *args: Any) -> Any:
        """A replacement answers None, having no episodes yet. It is given the lost ones, and asked again."""
        while True:
            self._workers.send(index, method, *args)
            if (answer := self._workers.receive(index)[1]) is not None:
                return answer
            self._workers.send(index, "load", self._env_states[index])
            self._loaded(index)

    def _loaded(self, index: int) -> None:
        begun_anew, self._env_states[index] = self._workers.receive(index)[1]
        self._state[self._rows[index]][begun_anew] = 0


class _WorkerRollout(NamedTuple):
    """One worker's part of a rollout, and where it left off."""

    fields: dict[str, Any]
    state: np.ndarray
    env_state: dict[str, Any]


class _RolloutWorker:
    def __init__(
        self, source: EnvSource, policy: Policy, fields: Mapping[str, Extra], accelerated: bool, copies: Sequence[int]
    ) -> None:
        self._env, self._policy = source.open(copies), copy.deepcopy(policy)
        self._actor = Actor(self._env, self._policy, Accelerator(enabled=accelerated), fields)
        self._weights, self._started = WeightReceiver(self._policy), False

    def reset(self) -> tuple[int, bool, dict[str, Any]]:
        self._env.reset()
        self._started = True
        return self._env.rows, self._env.pauses, self._env.state_dict()

    def load(self, state: Mapping[str, Any]) -> tuple[np.ndarray, dict[str, Any]]:
        self._env.load_state_dict(state)
        self._started = True
        return self._env.resets, self._env.state_dict()

    def dispatch(self, request: EnvCall) -> tuple[list[tuple[int, Any]], dict[str, Any]] | None:
        return (self._env.dispatch(request), self._env.state_dict()) if self._started else None

    def collect(
        self, weights: tuple[np.ndarray, list[int]], state: np.ndarray, noise: np.ndarray, rows: slice, all_rows: int
    ) -> _WorkerRollout | None:
        if not self._started:
            return None
        self._weights.take(*weights)
        self._actor.act_within(rows, all_rows)
        self._actor.state[...] = state
        fields = pack(self._actor.record(len(noise), noise))
        return _WorkerRollout(fields, self._actor.state, self._env.state_dict())

    def close(self) -> None:
        self._env.close()


def _merge(rollout: Rollout, place: tuple[slice, slice], piece: Rollout) -> None:
    for name, values in vars(piece).items():
        if isinstance(values, np.ndarray):
            getattr(rollout, name)[place] = values
    for name, values in piece.extras.items():
        rollout.extras[name][place] = values
    rollout.episodes += piece.episodes
    rollout.env_steps += piece.env_steps

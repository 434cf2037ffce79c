"""Workers on this machine act for their own rows, with one exchange for a stretch of steps instead of one a step.

A worker gets the driver's own machine code and the numbers that it reads. It therefore needs no PyTorch, the driver's
guard speaks for it too, and it computes the very bits that one process would. It runs the code on a whole batch, in
which the other rows are stale.
"""

import itertools
from collections.abc import Mapping
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from zoo_core.accel.codegen import native
from zoo_core.accel.codegen.program import aligned_empty
from zoo_core.accel.codegen.target import host
from zoo_core.accel.routine import Call
from zoo_core.api import Episode, Extra, Rollout, RunError, VectorEnv
from zoo_core.envs.batched.parallel import ParallelVectorEnv
from zoo_core.envs.batched.rows import STEP_RESULTS
from zoo_core.experience.acting.bound_steps import BoundPolicy, BoundSteps
from zoo_core.experience.acting.rollouts import empty_rollout, in_order_of_ending, part_of

if TYPE_CHECKING:
    from zoo_core.accel.capture.trace import Trace

# Sending a stretch costs as much as this many exchanges of a step, and one more for so many bytes of weights.
_LEAST_STEPS, _BYTES_A_STEP = 3, 100_000
_keys = itertools.count()


class _Code(NamedTuple):
    """A program for a worker. In one pickle, the buffers of `policy` stay the very arrays of `buffers`."""

    text: str
    buffers: list[np.ndarray]
    weight_slots: list[int]
    policy: BoundPolicy
    fields: Mapping[str, Extra]
    steps: int
    noise: np.ndarray | None


class SharedSteps:
    """`BoundSteps` for a `ParallelVectorEnv`."""

    @classmethod
    def of(
        cls,
        env: VectorEnv,
        trace: "Trace",
        policy: BoundPolicy,
        rollout: Rollout,
        fields: Mapping[str, Extra],
        state: np.ndarray,
        noise: np.ndarray | None,
    ) -> "SharedSteps | None":
        """None if the steps are better taken in lockstep, or must be."""
        if not (isinstance(env, ParallelVectorEnv) and env.can_run_apart and trace.program.module.threads == 1):
            return None
        slots, buffers = trace.weight_slots(), trace.program.buffers
        steps = len(rollout.rewards)
        if steps <= _LEAST_STEPS + sum(buffers[slot].nbytes for slot in slots) / _BYTES_A_STEP:
            return None
        if not trace.keeps_rows_apart():
            return None
        sent = policy._replace(call=None)  # type: ignore[arg-type]
        return cls(
            env, _Code(trace.program.module.text, buffers, slots, sent, fields, steps, noise), policy, rollout, state
        )

    def __init__(
        self, env: ParallelVectorEnv, code: _Code, policy: BoundPolicy, rollout: Rollout, state: np.ndarray
    ) -> None:
        self._env, self._code, self._policy, self._state = env, code, policy, state
        self._rollout = part_of(rollout, ...)  # a trainer may add to the extras of the one that it is given
        self._key, self._loaded = next(_keys), set[int]()
        self._own = self._bind(env.own, env.own_rows)

    @property
    def reached(self) -> int:
        """By the driver's own share, since the workers report only at the end."""
        return self._own.reached

    def run(self, start: int, stop: int, episodes: list[Episode], until_idle: bool = False) -> int:
        if start == stop:
            return start
        env = self._env
        shown = [(array, array.copy()) for array in (env.observations, env.masks) if array is not None]
        for index in range(len(env.shares)):
            self._send(index, start, stop)
        found = env.count(_take_steps(self._own, start, stop), env.own_rows)
        for index, rows in enumerate(env.shares):
            first = start
            while first < stop and not (answer := env.receive_from(index)):
                self._loaded.discard(index)
                if answer is None:  # Its worker was lost, and with it the steps since `first`.
                    for array, before in shown:
                        array[rows] = before[rows]
                    self._cut_off(index, first)
                    for array, before in shown:
                        before[rows] = array[rows]
                    first += 1
                if first < stop:
                    self._send(index, first, stop)
            if first < stop:
                piece, self._state[rows] = answer
                for kept, array in zip(_arrays(self._rollout), _arrays(piece), strict=True):
                    kept[first:stop, rows] = array
                found += env.count(piece.episodes, rows)
        episodes += in_order_of_ending(found, self._rollout.resets[start:stop])
        return stop

    def _send(self, index: int, start: int, stop: int) -> None:
        code, rows = self._code, self._env.shares[index]
        weights = [code.buffers[slot] for slot in code.weight_slots]
        noise = None if code.noise is None else code.noise[start:stop, rows]
        order = (
            self._key,
            None if index in self._loaded else code,
            rows,
            weights,
            self._state[rows],
            noise,
            stop - start,
        )
        self._env.send_to(index, _act_in_worker, *order)
        self._loaded.add(index)

    def _cut_off(self, index: int, step: int) -> None:
        """Record the step at which a lost share's episodes end, as lockstep would have."""
        env, rows = self._env, self._env.shares[index]
        names = ("observations", "masks", "active", *STEP_RESULTS)
        share: Any = SimpleNamespace(**{name: _rows_of(getattr(env, name), rows) for name in names})
        share.step, share.active[...] = lambda actions: env.cut_off(index), True
        _take_steps(self._bind(share, rows), step, step + 1)

    def _bind(self, env: Any, rows: slice) -> BoundSteps:
        code, columns = self._code, (slice(None), rows)
        policy, rollout = self._policy.mapped(lambda array: array[rows]), part_of(self._rollout, columns)
        return BoundSteps(env, policy, rollout, code.fields, self._state[rows], _rows_of(code.noise, columns))


class _Share:
    """What a worker keeps between stretches."""

    def __init__(self, env: VectorEnv, code: _Code, rows: slice) -> None:
        copies = {id(array): _aligned(array) for array in code.buffers}
        buffers = [copies[id(array)] for array in code.buffers]
        table, loaded = np.array([each.ctypes.data for each in buffers], np.uintp), native.load(code.text, host())
        policy = code.policy.mapped(lambda array: copies.get(id(array), array)[rows])
        policy = policy._replace(call=Call(loaded.address, table, (loaded, buffers)))
        self.weights = [buffers[slot] for slot in code.weight_slots]
        self.state = np.zeros_like(policy.state)
        self.noise = None if code.noise is None else np.ascontiguousarray(code.noise[:, rows])
        self.rollout = empty_rollout(env.spaces, code.steps, env.rows, self.state.shape[1], code.fields)
        self.bound = BoundSteps(env, policy, self.rollout, code.fields, self.state, self.noise)


def _act_in_worker(
    env: VectorEnv,
    kept: dict[int, _Share],
    key: int,
    code: _Code | None,
    rows: slice,
    weights: list[np.ndarray],
    state: np.ndarray,
    noise: np.ndarray | None,
    steps: int,
) -> tuple[Rollout, np.ndarray] | bool:
    """The steps and the state that they led to, or False if it needs the code."""
    if code is not None:
        kept.clear()
        kept[key] = _Share(env, code, rows)
    if (share := kept.get(key)) is None:
        return False
    for buffer, values in zip(share.weights, weights, strict=True):
        buffer[...] = values
    share.state[...] = state
    if share.noise is not None:
        share.noise[:steps] = noise
    share.rollout.episodes = _take_steps(share.bound, 0, steps)
    return part_of(share.rollout, slice(steps)), share.state


def _take_steps(bound: BoundSteps, start: int, stop: int) -> list[Episode]:
    episodes: list[Episode] = []
    while start < stop:
        if start == (start := bound.run(start, stop, episodes)):
            raise RunError(
                "The policy failed while acting, on an index out of range or a division by zero. "
                "Run with --workers 1 to see PyTorch's own error."
            )
    return episodes


def _aligned(array: np.ndarray) -> np.ndarray:
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def _rows_of(array: np.ndarray | None, rows: Any) -> np.ndarray | None:
    return None if array is None else array[rows]


def _arrays(rollout: Rollout) -> list[np.ndarray]:
    return [each for each in (*vars(rollout).values(), *rollout.extras.values()) if isinstance(each, np.ndarray)]

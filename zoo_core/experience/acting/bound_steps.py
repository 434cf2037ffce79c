"""Steps of a rollout in which machine code acts and records, so that Python is left only the environment's step."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from zoo_core.accel.codegen.module import PACKED
from zoo_core.accel.routine import Call, Move, Routine
from zoo_core.api import Episode, Extra, Rollout, VectorEnv
from zoo_core.envs.batched.rows import STEP_RESULTS
from zoo_core.experience.acting.plain_steps import PlainSteps


class BoundPolicy(NamedTuple):
    """A compiled policy, with the rows of its buffers that belong to one vector environment."""

    call: Call
    calls_python: bool
    observations: np.ndarray
    masks: np.ndarray | None
    state: np.ndarray
    noise: np.ndarray | None
    actions: np.ndarray
    next_state: Any
    extras: Mapping[str, np.ndarray]

    def mapped(self, change: Callable[[np.ndarray], np.ndarray]) -> "BoundPolicy":
        """With `change` applied to each buffer."""
        fields = [change(each) if isinstance(each, np.ndarray) else each for each in self[:-1]]
        return BoundPolicy._make([*fields, {name: change(array) for name, array in self.extras.items()}])


@runtime_checkable
class StepsItself(Protocol):
    """A vector environment that can take many steps in one call of machine code."""

    def run_steps(self, count: int, actions: np.ndarray, act: Routine, record: Routine) -> list[Episode]:
        """Up to `count` times: call `act`, do what `step(actions)` does, and call `record`. Gives the episodes.

        Both routines work on the arrays that the environment shows, and neither needs Python. It returns at once if
        `act` gives a status other than 0, or after the step that leaves no row active. It may return early for any
        other reason too, such as to let a signal in: the caller knows the steps taken, and calls again.
        """


class BoundSteps:
    """Raises ValueError if the policy's buffers do not have the very shapes and dtypes of the rollout."""

    def __init__(
        self,
        env: VectorEnv,
        policy: BoundPolicy,
        rollout: Rollout,
        fields: Mapping[str, Extra],
        state: np.ndarray,
        noise: np.ndarray | None,
    ) -> None:
        shown: Any = env
        before: list[Move | Call] = [
            Move(env.observations, policy.observations),
            Move(env.observations, rollout.observations),
            Move(env.active, rollout.active),
            Move(state, policy.state),
        ]
        if rollout.masks is not None:
            before += [Move(shown.masks, policy.masks), Move(shown.masks, rollout.masks)]  # type: ignore[arg-type]
        if noise is not None:
            before.append(Move(noise, policy.noise))  # type: ignore[arg-type]
        # The weights are transposed in the first step of each stretch, which for one row is half the policy's work.
        packed, call = np.zeros(1, np.int64), policy.call._replace(table=policy.call.table.copy())
        call.table[PACKED] = packed.ctypes.data
        before += [call, Move(np.ones_like(packed), packed), Move(policy.actions, rollout.actions)]
        after = [
            Move(getattr(env, name), kept) for name in STEP_RESULTS if (kept := getattr(rollout, name)) is not None
        ]
        if state.size:
            before += [Move(state, rollout.states), Move(policy.next_state, rollout.successor_states)]
            before.append(Move(policy.next_state, state, env.active))
            after.append(Move(np.zeros_like(state), state, env.resets))
        for name, field in fields.items():
            move = Move((policy.extras if field.source == "policy" else env.extras)[name], rollout.extras[name])
            (before if field.source == "policy" or field.before_step else after).append(move)
        counter, steps = np.zeros(1, np.int64), len(rollout.rewards)
        self._act, self._record = Routine(before, counter, steps), Routine(after, counter, steps, advance=1)
        self._step, self._packed = counter.data, packed.data
        self._env, self._actions = env, policy.actions
        self._run_steps = env.run_steps if isinstance(env, StepsItself) and not policy.calls_python else None
        self._plain = PlainSteps.of(env, policy.actions, self._act, self._record)

    @property
    def reached(self) -> int:
        return self._step[0]

    def run(self, start: int, stop: int, episodes: list[Episode], until_idle: bool = False) -> int:
        """Fill the rollout's steps from `start` towards `stop`, adding to `episodes`; gives the step that it reached.

        It stops short where the policy fails, and with `until_idle` once no row is active.
        """
        self._step[0], self._packed[0] = start, 0
        env, actions = self._env, self._actions
        if self._run_steps is not None:
            episodes += self._run_steps(stop - start, actions, self._act, self._record)
            return self._step[0]
        if self._plain is not None:
            self._plain.run(stop - start, episodes)
            return self._step[0]
        act, step, record = self._act.run, env.step, self._record.run
        for _ in range(start, stop):
            try:
                act()
            except Exception:  # The caller takes this step in Python, which raises PyTorch's own error.
                break
            finished = step(actions)
            record()
            if finished:
                episodes += finished
                if until_idle and not env.active.any():
                    break
        return self._step[0]

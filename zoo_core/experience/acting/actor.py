"""The acting loop: in machine code wherever the policy has a trace, and in Python, with the same meaning, elsewhere."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo_core.accel import Accelerator
from zoo_core.accel.capture.structure import builder
from zoo_core.api import Extra, InputError, Policy, Rollout, VectorEnv
from zoo_core.api.layouts import from_environment
from zoo_core.experience.acting.rollouts import close_gaps, empty_rollout
from zoo_core.nets.modes import evaluation_mode, modal_layers

if TYPE_CHECKING:
    from zoo_core.accel.capture.trace import Trace
    from zoo_core.experience.acting.bound_steps import BoundSteps
    from zoo_core.experience.acting.shared_steps import SharedSteps


class Actor:
    """Runs `policy` in `env` and records the steps, with the extra `fields`. It neither resets nor closes `env`."""

    _bound: "BoundSteps | SharedSteps | None"
    _bindings: "dict[Trace, BoundSteps | SharedSteps | None]"
    _batch: tuple[np.ndarray | None, ...]

    def __init__(
        self, env: VectorEnv, policy: Policy, accel: Accelerator, fields: Mapping[str, Extra] | None = None
    ) -> None:
        self._fields, self._policy, self._modal = fields or {}, policy, modal_layers(policy)
        self.state = np.zeros((env.rows, policy.state_size), np.float32)
        """The recurrent state. Change it in place."""
        if recorded := from_environment(self._fields):
            env.record_extras(recorded)
        self.act: Any = accel.function(policy if len(recorded) == len(self._fields) else policy.forward_with_extras)
        self._rows, self._all_rows = slice(None), env.rows
        self._steps = -1
        self._steps_before = 0
        self._filling: BoundSteps | SharedSteps | int = 0
        self._noise: np.ndarray | None = None
        self.move_to(env)

    def move_to(self, env: VectorEnv) -> None:
        """Go on in another environment with the same rows, such as a wrapper of this one."""
        self.env = env
        self._can_bind = getattr(type(env), "fixed_arrays", False) and hasattr(self.act, "compile")
        self._unbind()

    @property
    def steps_taken(self) -> int:
        filling = self._filling
        return self._steps_before + (filling if isinstance(filling, int) else filling.reached)

    def make_room(self, steps: int) -> None:
        if steps != self._steps:
            self._rollout = empty_rollout(self.env.spaces, steps, self.env.rows, self.state.shape[1], self._fields)
            self._arrays, self._extras = dict(vars(self._rollout)), dict(self._rollout.extras)
            self._steps = steps
            self._unbind()

    def act_within(self, rows: slice, all_rows: int) -> None:
        """Act as these rows of a larger batch, since a result can depend on the batch's size and on a row's place."""
        if (rows, all_rows) != (self._rows, self._all_rows):
            self._rows, self._all_rows = rows, all_rows
            self._unbind()

    def collect(self, steps: int, noise: np.ndarray | None) -> Rollout:
        """The next steps, one for each slice of `noise`. The next call reuses the arrays."""
        rollout = self.record(steps, noise)
        if self.env.pauses and not rollout.active.all():
            close_gaps(rollout)
        return rollout

    def record(self, steps: int, noise: np.ndarray | None) -> Rollout:
        """As `collect`, but the steps of a row that pauses stay where they were in time."""
        env, rollout = self.env, self._begin(steps, noise)
        self._fill(rollout, steps, until_idle=False)
        rollout.env_steps = steps * env.copies
        for name in self._fields:
            rollout.extras[name][~rollout.active] = 0
        return rollout

    def play(self, steps: int, noise: np.ndarray | None, most: int) -> tuple[Rollout, int]:
        """After `env.play`, go on for up to `most` of `steps` steps, while any row is active.

        Gives a rollout of `steps` steps and the number of them that were taken. The others hold old values.
        """
        rollout = self._begin(steps, noise)
        return rollout, self._fill(rollout, min(steps, most), until_idle=True)

    def _begin(self, steps: int, noise: np.ndarray | None) -> Rollout:
        self.make_room(steps)
        rollout, kept = self._rollout, self._noise
        # Machine code writes the arrays that it was bound to, whatever a trainer has since put in their place.
        vars(rollout).update(self._arrays)
        if self._extras:
            rollout.extras.update(self._extras)
        rollout.episodes = []
        if noise is not None and kept is not None and noise.shape == kept.shape and noise.dtype == kept.dtype:
            kept[...] = noise
        elif noise is not kept:
            self._noise = None if noise is None else np.array(np.asarray(noise), order="C")
            self._unbind()
        return rollout

    def _fill(self, rollout: Rollout, steps: int, until_idle: bool) -> int:
        if self._modal and any(layer.training for layer in self._modal):
            with evaluation_mode(self._policy):
                return self._fill(rollout, steps, until_idle)
        step = 0
        while step < steps and (not until_idle or np.count_nonzero(self.env.active)):
            start = step
            if self._bound is not None and (trace := self._trace).guard.holds():
                unchecked = trace.calls_before_check()
                self._filling = self._bound
                step = self._bound.run(start, min(steps, start + unchecked), rollout.episodes, until_idle)
                trace.calls += step - start
            if step == start:
                self._filling = step
                self._step_in_python(rollout, step)
                step += 1
        self._filling = 0
        self._steps_before += step
        return step

    def _step_in_python(self, rollout: Rollout, t: int) -> None:
        env, state = self.env, self.state
        arguments = self._padded(env.observations, env.masks, state, None if self._noise is None else self._noise[t])
        result = self.act(*arguments)
        if t == 0 and self._can_bind:
            self._bind(arguments, result)
        actions, next_state, outputs = self._own_rows(result)
        rollout.observations[t], rollout.active[t] = env.observations, env.active
        if rollout.masks is not None:
            rollout.masks[t] = env.masks
        for name, field in self._fields.items():
            if field.source == "policy":
                _store_output(name, outputs.get(name), rollout.extras[name][t])
            elif field.before_step:
                rollout.extras[name][t] = env.extras[name]
        rollout.episodes += env.step(actions)
        rollout.actions[t], rollout.rewards[t], rollout.successors[t] = actions, env.rewards, env.successors
        rollout.terminated[t], rollout.truncated[t], rollout.resets[t] = env.terminated, env.truncated, env.resets
        if rollout.successor_masks is not None:
            rollout.successor_masks[t] = env.successor_masks
        for name, field in self._fields.items():
            if field.source != "policy" and not field.before_step:
                rollout.extras[name][t] = env.extras[name]
        if state.size:
            rollout.states[t], rollout.successor_states[t] = state, next_state
            np.copyto(state, next_state, where=rollout.active[t, :, None])
            state[env.resets] = 0

    def _padded(self, *inputs: np.ndarray | None) -> tuple[np.ndarray | None, ...]:
        if self._all_rows == self.env.rows:
            return inputs
        if not self._batch:
            self._batch = tuple(None if own is None else np.repeat(own[:1], self._all_rows, axis=0) for own in inputs)
        for whole, own in zip(self._batch, inputs, strict=True):
            if whole is not None:
                whole[self._rows] = own
        return self._batch

    def _own_rows(self, result: Any) -> tuple[Any, Any, dict[str, Any]]:
        actions, state, *outputs = result
        named, rows = dict(*outputs), self._rows
        if self._all_rows == self.env.rows:
            return actions, state, named
        return actions[rows], state[rows], {name: array[rows] for name, array in named.items()}

    def _bind(self, arguments: tuple[np.ndarray | None, ...], result: Any) -> None:
        """Tie the trace that has just given `result`, if there is one, to the environment and the rollout."""
        from zoo_core.accel.routine import Call  # The eager path never loads the compiler.
        from zoo_core.experience.acting.bound_steps import BoundPolicy, BoundSteps
        from zoo_core.experience.acting.shared_steps import SharedSteps

        self._bound = None
        if self.act.guard_for(*arguments) is None:
            return
        self._trace: Trace = self.act.compile(*arguments)
        if (trace := self._trace) not in self._bindings:
            whole = self._all_rows == self.env.rows
            program, inputs = (
                trace.program,
                builder(arguments)(each if whole else each[self._rows] for each in trace.inputs),
            )
            outputs = self._own_rows(builder(result)(iter(trace.results)))
            call = Call(program.address, program.table, program)
            policy = BoundPolicy._make([call, bool(program.pytorch_calls), *inputs, *outputs])
            arrays = policy, self._rollout, self._fields, self.state, self._noise
            try:
                bound = SharedSteps.of(self.env, trace, *arrays) or BoundSteps(self.env, *arrays)
            except (ValueError, KeyError):  # Its results need a cast, or are wrong, which Python will say.
                bound = None
            self._bindings[trace] = bound
        self._bound = self._bindings[trace]

    def _unbind(self) -> None:
        self._bound, self._bindings, self._batch = None, {}, ()


def _store_output(name: str, value: Any, target: np.ndarray) -> None:
    if value is None or value.shape != target.shape or not np.can_cast(value.dtype, target.dtype, "same_kind"):
        given = "nothing" if value is None else f"{value.dtype} of shape {value.shape}"
        raise InputError(
            f"For the extra field {name!r}, forward_with_extras() gave {given}. With {len(target)} rows, it must "
            f"give {target.dtype} of shape {target.shape}, as extra_fields() declares."
        )
    target[...] = value

"""Runs a policy in a vector environment and records what happens."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from zoo_core.accel import Accelerator
from zoo_core.api import (
    EnvAccess,
    EnvCall,
    Extra,
    InputError,
    Policy,
    Rollout,
    Spaces,
    Stateful,
    VectorEnv,
    require_memory,
)
from zoo_core.api.layouts import extra_arrays, extra_bytes, from_environment


class LocalCollector(Stateful, EnvAccess):
    """A `Collector` that acts in this process. It resets `env`, and closes it when it is closed itself."""

    saved = ("env", "state", "rng")

    def __init__(self, env: VectorEnv, policy: Policy, accel: Accelerator, rng: np.random.Generator) -> None:
        self.env, self.policy, self.rng = env, policy, rng
        self.rows = env.rows
        self.state = np.zeros((env.rows, policy.state_size), np.float32)
        self._fields = dict(policy.extra_fields())
        self._act = prepare_to_collect(env, policy, self._fields, accel)
        self._rollout: Rollout | None = None
        env.reset()

    def collect(self, steps: int) -> Rollout:
        if self._rollout is None or len(self._rollout.rewards) != steps:
            self._rollout = empty_rollout(self.env.spaces, steps, self.rows, self.policy.state_size, self._fields)
        noise = self.policy.draw_noise(self.rng, steps, self.rows)
        self.state = fill_rollout(self._rollout, self.env, self._act, self.state, noise, self._fields)
        return self._rollout

    def dispatch(self, request: EnvCall) -> list[tuple[int, Any]]:
        return self.env.dispatch(request)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.state[self.env.resets] = 0

    def close(self) -> None:
        self.env.close()


def prepare_to_collect(
    env: VectorEnv, policy: Policy, fields: Mapping[str, Extra], accel: Accelerator
) -> Callable[..., Any]:
    """Have `env` record its share of the fields; gives the function that acts, and gives the policy's share."""
    if recorded := from_environment(fields):
        env.record_extras(recorded)
    return accel.function(policy if len(recorded) == len(fields) else policy.forward_with_extras)


def empty_rollout(
    spaces: Spaces, steps: int, rows: int, state_size: int, fields: Mapping[str, Extra] | None = None
) -> Rollout:
    observation, action, fields = spaces.observation, spaces.action, fields or {}
    # Twice over, since a trainer usually shuffles a copy.
    needed = 2 * steps * rows * (2 * observation.nbytes + 8 * action.width + 2 * action.options + 8 * state_size + 16)
    needed += 2 * steps * rows * extra_bytes(fields)
    require_memory(needed, f"A rollout of {steps:,} steps in {rows:,} copies", "Lower `rollout_steps` or `num_envs`.")

    def array(dtype: Any, *shape: int) -> np.ndarray:
        return np.zeros((steps, rows, *shape), dtype)

    return Rollout(
        observations=array(observation.dtype, *observation.shape),
        masks=array(bool, action.options) if action.masked else None,
        active=array(bool),
        actions=array(action.dtype, action.width),
        rewards=array(np.float32),
        successors=array(observation.dtype, *observation.shape),
        successor_masks=array(bool, action.options) if action.masked else None,
        terminated=array(bool),
        truncated=array(bool),
        resets=array(bool),
        states=array(np.float32, state_size),
        successor_states=array(np.float32, state_size),
        episodes=[],
        env_steps=0,
        extras=extra_arrays(fields, steps, rows),
    )


def fill_rollout(
    rollout: Rollout,
    env: VectorEnv,
    act: Callable[..., Any],
    state: np.ndarray,
    noise: np.ndarray,
    fields: Mapping[str, Extra],
) -> np.ndarray:
    """Take a step for each slice of `noise`; gives the recurrent state to go on from."""
    rollout.episodes, rollout.env_steps = [], len(noise) * env.copies
    recurrent = state.size > 0
    for t, step_noise in enumerate(noise):
        rollout.observations[t] = env.observations
        rollout.active[t] = env.active
        if rollout.masks is not None:
            rollout.masks[t] = env.masks
        if fields:
            actions, next_state, *outputs = act(env.observations, env.masks, state, step_noise)
            _record_before_step(rollout, t, fields, env, *outputs)
            rollout.episodes += env.step(actions)
            _record_after_step(rollout, t, fields, env)
        else:
            actions, next_state = act(env.observations, env.masks, state, step_noise)
            rollout.episodes += env.step(actions)
        rollout.actions[t] = actions
        rollout.rewards[t] = env.rewards
        rollout.successors[t] = env.successors
        rollout.terminated[t] = env.terminated
        rollout.truncated[t] = env.truncated
        rollout.resets[t] = env.resets
        if rollout.successor_masks is not None:
            rollout.successor_masks[t] = env.successor_masks
        if recurrent:
            rollout.states[t], rollout.successor_states[t] = state, next_state
            state = np.where(
                env.resets[:, None], np.float32(0), np.where(rollout.active[t, :, None], next_state, state)
            )
    for name in fields:
        rollout.extras[name][~rollout.active] = 0
    if env.pauses and not rollout.active.all():
        _close_gaps(rollout)
    return state


def _record_before_step(
    rollout: Rollout, t: int, fields: Mapping[str, Extra], env: VectorEnv, outputs: Mapping[str, Any] | None = None
) -> None:
    for name, field in fields.items():
        if field.source == "policy":
            target, value = rollout.extras[name][t], (outputs or {}).get(name)
            if value is None or value.shape != target.shape or not np.can_cast(value.dtype, target.dtype, "same_kind"):
                given = "nothing" if value is None else f"{value.dtype} of shape {value.shape}"
                raise InputError(
                    f"For the extra field {name!r}, forward_with_extras() gave {given}. With {env.rows} rows, it must "
                    f"give {target.dtype} of shape {target.shape}, as extra_fields() declares."
                )
            target[...] = value
        elif field.before_step:
            rollout.extras[name][t] = env.extras[name]


def _record_after_step(rollout: Rollout, t: int, fields: Mapping[str, Extra], env: VectorEnv) -> None:
    for name, field in fields.items():
        if field.source != "policy" and not field.before_step:
            rollout.extras[name][t] = env.extras[name]


def _close_gaps(rollout: Rollout) -> None:
    """Move each row's active steps to the front, so that consecutive steps of an episode are neighbours."""
    order, rows = np.argsort(~rollout.active, axis=0, kind="stable"), np.arange(rollout.active.shape[1])
    for array in (*vars(rollout).values(), *rollout.extras.values()):
        if isinstance(array, np.ndarray):
            array[...] = array[order, rows]
    rollout.truncated[:-1] |= rollout.active[:-1] & ~rollout.active[1:] & ~rollout.terminated[:-1]

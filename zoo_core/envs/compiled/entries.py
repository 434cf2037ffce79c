"""An environment's `reset` and `step` as machine code that takes only the address of its `Memory`."""

import contextlib
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
from numba import types

from zoo_core.api import RunError
from zoo_core.caching import njit, store
from zoo_core.caching.fingerprints import NoFingerprint, describe
from zoo_core.envs.compiled.env_type import EnvType, env_at
from zoo_core.envs.compiled.intrinsics import INNER, OUTCOME, intrinsic
from zoo_core.envs.compiled.user_code import UserCode, explain, refusal


class Misfit(Exception):
    """Its text says what the environment gave."""


class Functions(NamedTuple):
    reset: Callable[..., Any]
    step: Callable[..., Any]
    action_mask: Callable[..., Any] | None


class Entries:
    """`reset(address)` and `step(address)` give an `OUTCOME`, and leave the observation and the mask in the memory."""

    def __init__(self, functions: Functions, kind: EnvType, shape: tuple[int, ...], dtype: np.dtype, key: str) -> None:
        self._code = code = UserCode(key[:12])
        allowed = code.compiled(functions.action_mask) if functions.action_mask else _allow_all
        kernels = _kernels(code.compiled(functions.reset), code.compiled(functions.step), allowed, kind, shape, dtype)
        try:
            self.reset, self.step = (kernel.compile(OUTCOME(types.int64)) for kernel in kernels)
        except Exception as error:
            raise explain(error) from error
        self._compiled = [kernel.overloads[types.int64,] for kernel in kernels]
        self.addresses = [each.library.get_pointer_to_function(each.fndesc.llvm_func_name) for each in self._compiled]

    def failure(self, error: Exception, who: str = "The environment") -> Exception:
        """What to raise for an error that has just come out of machine code."""
        if isinstance(error, Misfit):
            return RunError(f"{who} gave {error}. Mend the environment.")
        if line := self._code.last_line():
            return RunError(f"{who} raised {type(error).__name__} at {line}{f': {error}' if str(error) else ''}.")
        return error


_made: dict[Hashable, Entries] = {}


def entries_for(functions: Functions, kind: EnvType, shape: tuple[int, ...], dtype: np.dtype) -> Entries:
    """Copies share their code. `shape` and `dtype` are those of an observation."""
    described: Any = functions  # which prints as their addresses
    with contextlib.suppress(NoFingerprint):
        described = describe(functions, [])
    key = store.key_of(described, kind.name, shape, dtype)
    if (name := (key, described is functions and functions)) not in _made:
        _made[name] = Entries(functions, kind, shape, dtype, key)
    return _made[name]


def _kernels(reset: Any, step: Any, allowed: Any, kind: EnvType, shape: tuple[int, ...], dtype: np.dtype) -> list[Any]:
    cast, is_whole = dtype.type, dtype.kind != "f"
    wrong_shape = f"an observation whose shape is not {shape}"
    wrong_value = f"an observation with a value that {dtype} cannot hold"
    wrong_mask = f"an action mask that does not have {kind.fields['_mask'].shape[0]} flags"

    @njit(cache=False, **INNER)
    def show(env: Any, observation: Any) -> None:
        values, flags = np.asarray(_numbers(observation)), np.asarray(_numbers(allowed(env)))
        if values.shape != shape:
            raise Misfit(wrong_shape)
        if flags.size != env._mask.size:
            raise Misfit(wrong_mask)
        for n, value in enumerate(values.flat):
            env._observation[n] = cast(value)
            if is_whole and env._observation[n] != value:
                raise Misfit(wrong_value)
        for n, flag in enumerate(flags.flat):
            env._mask[n] = flag != 0

    @njit()
    def reset_at(address: int) -> tuple[float, bool, bool]:
        env = env_at(address, kind)
        for n in range(env._state.size):
            env._state[n] = env._initial[n]
        env._elapsed = 0
        show(env, reset(env))
        return 0.0, False, False

    take_action = _take_array if kind.fields["_action"].shape else _take_number

    @njit()
    def step_at(address: int) -> tuple[float, bool, bool]:
        env = env_at(address, kind)
        result = (*_step_result(step(env, take_action(env))), False)
        show(env, result[0])
        env._elapsed += 1
        return float(result[1]), bool(result[2]), bool(result[3]) or env._elapsed >= env._limit

    return [reset_at, step_at]


@njit(cache=False, inline="always")
def _allow_all(env: Any) -> np.ndarray:
    return env._mask


@njit(cache=False, inline="always")
def _take_number(env: Any) -> Any:
    env._action = env._given[0]
    return env._action


@njit(cache=False, inline="always")
def _take_array(env: Any) -> np.ndarray:
    for n in range(env._given.size):
        env._action.flat[n] = env._given[n]
    return env._action


def _unchanged(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    context.nrt.incref(builder, signature.return_type, args[0])
    return args[0]


@intrinsic
def _numbers(typing: Any, value: Any) -> Any:
    items: Any = value if isinstance(value, types.BaseTuple) else [getattr(value, "dtype", value)]
    if not all(isinstance(item, types.Number | types.Boolean) for item in items):
        raise refusal(
            f"The environment gives {value} as an observation or a mask. Give a number, an array or a tuple of "
            "numbers; `reset` returns the observation alone."
        )
    return value(value), _unchanged


@intrinsic
def _step_result(typing: Any, result: Any) -> Any:
    shaped = isinstance(result, types.BaseTuple) and len(result) in (3, 4)
    if not shaped or not all(isinstance(item, types.Number | types.Boolean) for item in result.types[1:]):
        raise refusal(
            f"The environment's `step` returns {result}. Return (observation, reward, terminated), and `truncated` "
            "after those if you need it; the last three are single numbers or flags."
        )
    return result(result), _unchanged

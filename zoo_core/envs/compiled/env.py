"""The public way to write an environment that compiles."""

import ctypes
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from zoo_core.api import InputError, unknown
from zoo_core.envs.compiled.entries import Entries, Functions, entries_for
from zoo_core.envs.compiled.env_type import EnvType
from zoo_core.envs.compiled.memory import Memory
from zoo_core.envs.spaces import choices_of
from zoo_core.envs.wrappers import MASK

NO_LIMIT = 2**62
_SPACES = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def generator_address(generator: np.random.Generator) -> int:
    """That of its `bitgen_t`."""
    return _capsule_pointer(generator.bit_generator.capsule, b"BitGenerator")


class CompiledEnv(gymnasium.Env):
    """A Gymnasium environment made of plain functions, which numba compiles.

    `reset(env)` gives the observation, `step(env, action)` gives `(observation, reward, terminated)` and optionally
    `truncated`, and `action_mask(env)` gives the allowed actions. They reach `env.np_random` and each name in `state`
    and `parameters`, which are attributes in Python too. Each episode begins with the values in `state`. `parameters`
    are numbers and arrays that the functions only read. `info` names the numbers to report with each step.
    """

    def __init__(
        self,
        reset: Callable[..., Any],
        step: Callable[..., Any],
        *,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        state: Mapping[str, Any],
        parameters: Mapping[str, Any] | None = None,
        action_mask: Callable[..., Any] | None = None,
        info: Sequence[str] = (),
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        self.observation_space, self.action_space, self.render_mode = observation_space, action_space, render_mode
        self._functions, self._info = Functions(reset, step, action_mask), (info,) if isinstance(info, str) else info
        self._declared = dict(state), dict(parameters or {})
        self._max_episode_steps, self._started = max_episode_steps, False
        self._before_options: dict[str, Any] = {}
        self._check_declaration()
        self._build()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """`options` give other values to parameters, for this episode."""
        super().reset(seed=seed)
        if not self._started:
            self._memory["_generator"] = generator_address(self.np_random)
        if options or self._before_options:
            self._take_options(options or {})
        self._run(self._entries.reset)
        self._started = True
        return self._observe()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self._started:
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        if self._options is None and np.size(action) == self._given.size:
            self._given[:] = np.ravel(action)
        elif (
            self._options is not None
            and np.size(action) == 1
            and (choice := np.asarray(action).item()) in self._options
        ):
            self._given[0] = choice
        else:
            raise InputError(f"The action {action!r} is not in {self.action_space}. Give one that is.")
        reward, terminated, truncated = self._run(self._entries.step)
        observation, info = self._observe()
        return observation, reward, terminated, truncated, info

    def state_dict(self) -> dict[str, Any]:
        """All that an episode changes, but for `np_random`."""
        return {name: self._memory.views[name].copy() for name in (*self._memory.state_names, "_elapsed")}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name in (*self._memory.state_names, "_elapsed"):
            self._memory[name] = state[name]

    def __getattr__(self, name: str) -> Any:
        if (memory := vars(self).get("_memory")) is None or name not in memory.fields:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return memory[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if (memory := vars(self).get("_memory")) is not None and name in memory.fields:
            memory[name] = value
            return
        super().__setattr__(name, value)
        if name == "_np_random" and memory is not None:  # Machine code must never be left with a freed generator.
            memory.views["_generator"][()] = generator_address(self.np_random)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._declared[0], *self._declared[1]]

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, Any]]:
        own = {name: value for name, value in vars(self).items() if name not in ("_memory", "_entries", "_given")}
        return own, self.state_dict() | {name: self._memory[name] for name in self._declared[1]}

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
        vars(self).update(state[0])
        self._build()
        for name, value in state[1].items():
            self._memory[name] = value
        self._memory["_generator"] = generator_address(self.np_random)

    def _build(self) -> None:
        seen, taken = self.observation_space, self.action_space
        assert seen.shape is not None
        assert taken.shape is not None
        discrete = isinstance(taken, spaces.Discrete)
        own = {
            "_generator": 0,
            "_elapsed": 0,
            "_limit": self._max_episode_steps or NO_LIMIT,
            "_given": np.zeros(math.prod(taken.shape)),
            "_action": np.zeros(taken.shape, np.int64 if discrete else taken.dtype),
            "_observation": np.zeros(math.prod(seen.shape)),
            "_mask": np.zeros(choices_of(taken)[1].sum() if self._functions.action_mask else 0, bool),
        }
        memory = Memory(*self._declared, own)
        for name in self._info:
            if name not in self._declared[0] | self._declared[1] or memory.fields[name].shape:
                numbers = [each for each, field in memory.fields.items() if not field.shape and each[0] != "_"]
                raise unknown("number for `info`:", name, numbers, "Declare it in `state`, as a single number.")
        self._options = range(taken.start, taken.start + taken.n) if isinstance(taken, spaces.Discrete) else None
        self._given = memory.views["_given"]
        self._entries: Entries = entries_for(self._functions, EnvType(memory.fields), seen.shape, np.dtype(seen.dtype))
        self._memory = memory

    def _run(self, entry: Callable[[int], Any]) -> Any:
        try:
            return entry(self._memory.address)
        except Exception as error:
            raise self._entries.failure(error) from None

    def _observe(self) -> tuple[Any, dict[str, Any]]:
        views, space = self._memory.views, self.observation_space
        observation = views["_observation"].astype(space.dtype).reshape(space.shape)[()]
        info = {name: views[name].item() for name in self._info}
        if self._functions.action_mask:
            info[MASK] = views["_mask"].astype(np.int8)
        if self.render_mode == "human":
            self.render()
        return observation, info

    def _take_options(self, options: Mapping[str, Any]) -> None:
        while self._before_options:
            setattr(self, *self._before_options.popitem())
        for name, value in options.items():
            if name not in self._declared[1]:
                raise unknown("option of reset()", name, self._declared[1], "Declare it in `parameters`.")
            self._before_options[name], self._memory[name] = self._memory[name], value

    def _check_declaration(self) -> None:
        for space in (self.observation_space, self.action_space):
            if not isinstance(space, _SPACES):
                raise InputError(
                    f"A compiled environment cannot have the space {space}. Use one Box, Discrete, MultiDiscrete or "
                    "MultiBinary, with the parts laid end to end."
                )
        for (name, function), arguments in zip(self._functions._asdict().items(), (1, 2, 1), strict=True):
            if name != "action_mask" or function is not None:
                _check_function(name, getattr(function, "py_func", function), arguments)
        if self._functions.action_mask and np.issubdtype(self.action_space.dtype, np.floating):
            raise InputError("An `action_mask` needs discrete actions. Leave it out, or use a Discrete action space.")
        state, parameters = self._declared
        for name in [*state, *parameters]:
            if not str(name).isidentifier() or name[0] == "_" or hasattr(type(self), name) or name in vars(self):
                raise InputError(
                    f"{name!r} cannot name a part of a compiled environment. Use a Python name that does not begin "
                    "with an underscore and is not already an attribute of the environment."
                )
            if name in state and name in parameters:
                raise InputError(f"{name!r} is in both `state` and `parameters`. If it changes, it is state.")
        limit = self._max_episode_steps
        if limit is not None and not (isinstance(limit, int | np.integer) and 0 < limit <= NO_LIMIT):
            raise InputError(f"`max_episode_steps` is {limit!r}. Give a whole number above 0, or None for no limit.")


def _check_function(name: str, function: Any, arguments: int) -> None:
    form = f"def {name}({', '.join(('env', 'action')[:arguments])})"
    if not isinstance(function, FunctionType):
        raise InputError(f"`{name}` is a {type(function).__name__}. Give a plain function, outside any class: {form}.")
    try:
        inspect.signature(function).bind(*range(arguments))
    except TypeError:
        raise InputError(f"`{name}` takes the arguments {inspect.signature(function)}. Write it as {form}.") from None

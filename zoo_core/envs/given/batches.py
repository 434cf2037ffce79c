"""Gymnasium's `VectorEnv`, in each autoreset mode, and Stable-Baselines3's `VecEnv` behind one interface."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array

from zoo_core.api import InputError
from zoo_core.envs.actions import ActionCodec
from zoo_core.envs.result_checks import Misfit, ResultCheck
from zoo_core.envs.wrappers import MASK, without_mask

_METHOD = "action_masks"
_STEP = "(observations, rewards, terminations, truncations, infos)"


class Final(NamedTuple):
    """How an episode ended, in a row that has already begun its next one."""

    observation: Any
    mask: Any
    """None unless it came with the observation or the info, since `action_masks()` can be asked only too late."""


class BatchStep(NamedTuple):
    observations: Any
    masks: Any
    """One for each row, or None."""
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    finals: Mapping[int, Final]
    info_of: Callable[[int], Mapping[str, Any]]


class Batch(gymnasium.Env):
    """It is a Gymnasium environment only so that a factory can give it. Its spaces are those of one row."""

    resets_late = False
    """Whether a row spends the step after its episode on resetting, and ignores that action."""

    def __init__(self, inner: Any, observation_space: gymnasium.Space, action_space: gymnasium.Space) -> None:
        self.inner, self.size, self.action_space = inner, int(inner.num_envs), action_space
        self._masks_inside = isinstance(observation_space, gymnasium.spaces.Dict) and MASK in observation_space.spaces
        self.observation_space = observation_space
        if self._masks_inside:
            self.observation_space = without_mask(dict(observation_space.spaces), gymnasium.spaces.Dict)  # type: ignore
        self._check = ResultCheck(batch_space(observation_space, self.size))
        self._check_one = ResultCheck(observation_space)
        self._ask_masks: Callable[[], Any] | None = None
        self.borrowed = False
        singles = [id(env.unwrapped) for env in getattr(inner.unwrapped, "envs", ()) if isinstance(env, gymnasium.Env)]
        if len(set(singles)) < len(singles):
            raise InputError(
                "Several rows of the batch step one and the same environment. Make a new one in each of its functions."
            )

    def begin(self, seeds: Sequence[int], options: Mapping[str, Any] | None = None) -> tuple[Any, Any]:
        """The observations and masks. There is a seed for each row, though most batches take only the first."""
        raise NotImplementedError

    def advance(self, actions: Any) -> BatchStep:
        raise NotImplementedError

    def layers(self) -> Iterator[Any]:
        """Its wrappers from the outside in, itself, and those of its first environment if that is in reach."""
        layer = self.inner
        while layer is not None:
            yield layer
            own = vars(layer)
            layer = next((own[key] for key in ("venv", "env") if key in own), (own.get("envs") or [None])[0])

    def close(self) -> None:
        if not self.borrowed:
            self.inner.close()

    def batched(self, codec: ActionCodec, actions: np.ndarray) -> Any:
        space = self.action_space
        if isinstance(space, gymnasium.spaces.Dict | gymnasium.spaces.Tuple):
            return concatenate(space, codec.decode(actions), create_empty_array(space, self.size))  # type: ignore
        return codec.leaves[0].decode(actions)

    def _shown(self, observations: Any, masks: Any) -> tuple[Any, Any]:
        self._check.reset((observations, {}))
        if self._masks_inside:
            return without_mask(observations), observations[MASK]
        return observations, self._ask_masks() if masks is None and self._ask_masks else masks

    def _final(self, observation: Any, mask: Any = None) -> Final:
        self._check_one.reset((observation, {}))
        return Final(without_mask(observation), observation[MASK]) if self._masks_inside else Final(observation, mask)

    def _column(self, name: str, values: Any, flags: bool = False) -> np.ndarray:
        column = np.asarray(values)
        if column.size != self.size or column.dtype.kind not in "biuf":
            raise Misfit(
                f"{column.dtype} of shape {column.shape} for `{name}`", f"Return {self.size} values, one a row."
            )
        if flags and column.dtype != bool and not np.isin(column, (0, 1)).all():
            raise Misfit(f"values other than True and False for `{name}`", "Check the order of what step() returns.")
        return column.reshape(self.size).astype(bool if flags else np.float64)


class GymnasiumBatch(Batch):
    def __init__(self, inner: gymnasium.vector.VectorEnv) -> None:
        for name in ("num_envs", "single_observation_space", "single_action_space"):
            if getattr(inner, name, None) is None:
                raise InputError(f"The VectorEnv has no {name}. Set it in its __init__.")
        super().__init__(inner, inner.single_observation_space, inner.single_action_space)
        base: Any = inner.unwrapped
        # The attribute first: SyncVectorEnv's metadata can be a dict that all batches of one class share.
        declared = getattr(base, "autoreset_mode", None) or inner.metadata.get("autoreset_mode")
        self._declared, self._mode = declared is not None, _mode_of(declared)
        self.resets_late = self._mode is AutoresetMode.NEXT_STEP
        self._of_singles = isinstance(base, SyncVectorEnv | AsyncVectorEnv)
        self._ended = np.zeros(self.size, bool)
        if callable(getattr(base, _METHOD, None)):
            self._ask_masks = base.action_masks
        elif self._of_singles and all(base.call("has_wrapper_attr", _METHOD)):
            self._ask_masks = lambda: base.call(_METHOD)

    def begin(self, seeds: Sequence[int], options: Mapping[str, Any] | None = None) -> tuple[Any, Any]:
        extra = {} if options is None else {"options": dict(options)}
        result = self.inner.reset(seed=list(seeds) if self._of_singles else seeds[0], **extra)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise Misfit("no (observations, infos) from reset()", "Return both.")
        self._ended[:] = False
        return self._shown(result[0], (result[1] or {}).get(MASK))

    def advance(self, actions: Any) -> BatchStep:
        result = self.inner.step(actions)
        if not (isinstance(result, tuple) and len(result) == 5 and isinstance(result[4] or {}, Mapping)):
            raise Misfit(f"no {_STEP} from step()", "Return those five, with the infos in one dict.")
        observations, infos = result[0], result[4] or {}
        rewards = self._column("rewards", result[1])
        terminated, truncated = (
            self._column(*pair, True) for pair in (("terminations", result[2]), ("truncations", result[3]))
        )
        ended, masks, finals = terminated | truncated, infos.get(MASK), {}
        if self.resets_late:
            self._check_late_reset(rewards, ended, infos)
        elif self._mode is AutoresetMode.SAME_STEP:
            finals = {
                row: self._final_of(row, observations, infos, terminated) for row in np.flatnonzero(ended).tolist()
            }
        elif ended.any():
            self._check.reset((observations, {}))
            for row in np.flatnonzero(ended).tolist():
                mask = None if masks is None else deepcopy(row_of(masks, row))
                finals[row] = self._final(row_of(observations, row, copy=True), mask)
            observations, fresh = self.inner.reset(options={"reset_mask": ended.copy()})
            if masks is not None and MASK in fresh:
                masks = [(fresh[MASK] if over else masks)[row] for row, over in enumerate(ended)]
        last = infos.get("final_info", infos)
        return BatchStep(
            *self._shown(observations, masks), rewards, terminated, truncated, finals, lambda row: _info_of(last, row)
        )

    def _final_of(self, row: int, observations: Any, infos: Mapping[str, Any], terminated: np.ndarray) -> Final:
        finals = infos.get("final_obs", infos.get("final_observation"))
        if finals is not None and (final := row_of(finals, row)) is not None:
            mask = _info_of(infos.get("final_info", {}), row).get(MASK) if MASK in infos else None
            return self._final(final, mask)
        if terminated[row]:  # nothing is learnt from what follows a real ending
            return self._final(row_of(observations, row))
        raise Misfit("no infos['final_obs'] for a truncated episode", "Give it: values are bootstrapped from it.")

    def _check_late_reset(self, rewards: np.ndarray, ended: np.ndarray, infos: Mapping[str, Any]) -> None:
        resetting, self._ended = self._ended, ended
        paid = not self._declared and rewards[resetting].any()
        if paid or (resetting & ended).any() or "final_obs" in infos or "final_observation" in infos:
            raise Misfit(
                "a step that does not fit next-step autoreset, which is Gymnasium's default",
                'Say when it resets, as in metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}.',
            )


class SB3Batch(Batch):
    def __init__(self, inner: Any) -> None:
        super().__init__(inner, inner.observation_space, inner.action_space)
        with contextlib.suppress(NotImplementedError):  # a hand-written one may have no single environments to ask
            if callable(getattr(type(inner.unwrapped), _METHOD, None)):
                self._ask_masks = inner.unwrapped.action_masks
            elif any("envs" in vars(layer) or "remotes" in vars(layer) for layer in self.layers()) and inner.has_attr(
                _METHOD
            ):
                self._ask_masks = lambda: inner.env_method(_METHOD)

    def begin(self, seeds: Sequence[int], options: Mapping[str, Any] | None = None) -> tuple[Any, Any]:
        self.inner.seed(seeds[0])
        if options is not None:
            self.inner.set_options(dict(options))
        observations = self.inner.reset()
        return self._shown(observations, _masks_in(self._reset_infos()))

    def advance(self, actions: Any) -> BatchStep:
        result = self.inner.step(actions)
        if not (isinstance(result, tuple) and len(result) == 4 and len(result[3]) == self.size):
            raise Misfit("no (observations, rewards, dones, infos) from step()", "Return those, with an info a row.")
        observations, infos = result[0], result[3]
        rewards, ended = self._column("rewards", result[1]), self._column("dones", result[2], True)
        truncated, finals, shown = np.zeros(self.size, bool), {}, list(infos)
        for row in np.flatnonzero(ended).tolist():
            truncated[row] = infos[row].get("TimeLimit.truncated", False)
            if (final := infos[row].get("terminal_observation")) is None and truncated[row]:
                raise Misfit(
                    "no terminal_observation for a truncated episode", "Give it: values are bootstrapped from it."
                )
            finals[row] = self._final(row_of(observations, row) if final is None else final, infos[row].get(MASK))
            shown[row] = self._reset_infos()[row]
        return BatchStep(
            *self._shown(observations, _masks_in(shown)),
            rewards,
            ended & ~truncated,
            truncated,
            finals,
            infos.__getitem__,
        )

    def _reset_infos(self) -> Sequence[Mapping[str, Any]]:
        return getattr(self.inner.unwrapped, "reset_infos", None) or [{}] * self.size


def as_batch(made: Any) -> Batch | None:
    """None if it is neither library's. Stable-Baselines3 is told by name, so that it need not be installed."""
    if isinstance(made, gymnasium.vector.VectorEnv):
        return GymnasiumBatch(made)
    return SB3Batch(made) if is_vec_env(made) else None


def is_vec_env(made: Any) -> bool:
    return any(
        base.__name__ == "VecEnv" and base.__module__.startswith("stable_baselines3") for base in type(made).__mro__
    )


def row_of(values: Any, row: int, copy: bool = False) -> Any:
    if isinstance(values, Mapping):
        return {key: row_of(item, row, copy) for key, item in values.items()}
    if isinstance(values, tuple):
        return tuple(row_of(item, row, copy) for item in values)
    return np.array(values[row]) if copy else values[row]


def _mode_of(declared: Any) -> AutoresetMode:
    try:
        return AutoresetMode(declared or AutoresetMode.NEXT_STEP)
    except ValueError:
        raise InputError(f"The autoreset_mode {declared!r} is unknown. Use a gymnasium.vector.AutoresetMode.") from None


def _masks_in(infos: Sequence[Mapping[str, Any]]) -> Any:
    return [info.get(MASK) for info in infos] if MASK in infos[0] or MASK in infos[-1] else None


def _info_of(infos: Any, row: int) -> Mapping[str, Any]:
    if not isinstance(infos, Mapping):
        return infos[row] or {}
    given = {
        key: values
        for key, values in infos.items()
        if np.ndim(values) and infos.get(f"_{key}", [True] * (row + 1))[row]
    }
    return {key: values[row] for key, values in given.items()}

"""Trains in EnvPool's C++ versions of Gymnasium's environments. Evaluation stays in Gymnasium's own."""

import contextlib
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import gymnasium
import numpy as np

from zoo_core.api import EnvRequest, Episode, InputError, RunError, Spaces, VectorEnv
from zoo_core.api.errors import import_extra
from zoo_core.api.seeding import derive_seed
from zoo_core.envs.actions import ActionCodec
from zoo_core.envs.batched.native import NativeVectorEnv
from zoo_core.envs.gymnasium_factory import GymnasiumFactory
from zoo_core.envs.observations import ObservationCodec
from zoo_core.preprocessors.basic import Unchanged


class EnvPoolFactory(GymnasiumFactory):
    restorable: ClassVar[bool] = False

    def make(self, env: str | Callable[..., Any], args: Mapping[str, Any]) -> gymnasium.Env:
        if not isinstance(env, str) or env not in _envpool().list_all_envs() or env not in gymnasium.registry:
            name = env if isinstance(env, str) else "a Python environment"
            raise _refusal(f"run {name}: it needs an id that both it and Gymnasium have, such as LunarLander-v3")
        return super().make(env, args)

    def make_batch(self, request: EnvRequest, spaces: Spaces, indices: Sequence[int], seed: int) -> VectorEnv | None:
        if not request.training:
            return None
        if chain := [type(step).__name__ for step in request.preprocessors or () if not isinstance(step, Unchanged)]:
            raise _refusal(f"apply preprocessors ({', '.join(chain)})", "Pass --preprocess none")
        with contextlib.closing(self.make(request.env, request.args)) as twin:
            return EnvPoolVectorEnv(request, twin, indices, seed)


class EnvPoolVectorEnv(NativeVectorEnv):
    def __init__(self, request: EnvRequest, twin: gymnasium.Env, indices: Sequence[int], seed: int) -> None:
        self._observation_codec = ObservationCodec(twin.observation_space, read_as=request.read_as)
        self._action_codec = ActionCodec(twin.action_space)
        super().__init__(Spaces(self._observation_codec.layout, self._action_codec.layout), indices, seed)
        self._request = request
        self._args = dict(request.args)
        if twin.spec is not None and twin.spec.max_episode_steps:
            self._args["max_episode_steps"] = twin.spec.max_episode_steps
        self._flat = isinstance(twin.observation_space, gymnasium.spaces.Box) and self.observations.ndim == 2
        self._flat &= self.spaces.observation.is_flat and len(twin.observation_space.shape or ()) == 1
        self._pool = self._new_pool()
        for role in ("observation", "action"):
            ours, theirs = getattr(twin, f"{role}_space"), getattr(self._pool, f"{role}_space")
            if ours.shape is not None and (ours.shape, type(ours)) != (theirs.shape, type(theirs)):
                raise _refusal(f"stand in for {request.env}: its {role} space is {theirs}, and Gymnasium's is {ours}")

    def reset(self) -> None:
        observations, info = self._pool.reset()
        if missing := [key for key in self._request.info_keys if key not in info]:
            raise _refusal(f"report the info values {missing} of {self._request.env}", "Drop them from --log-info")
        self._write(self.observations, info["env_id"], observations)
        self._begin_episodes()

    def step(self, actions: np.ndarray) -> list[Episode]:
        decoded = self._action_codec.leaves[0].decode(actions)
        observations, rewards, terminated, truncated, info = self._pool.step(decoded)
        rows = info["env_id"]
        self._write(self.successors, rows, observations)
        self.observations[...] = self.successors
        self.rewards[rows], self.terminated[rows], self.truncated[rows] = rewards, terminated, truncated
        np.logical_or(self.terminated, self.truncated, out=self.resets)
        self._scores += self.rewards
        self._lengths += 1
        self._steps += 1
        if not np.isfinite(np.vdot(observations, observations) + self._scores.sum()):
            self._check_finite()
        return self._finish(info) if self.resets.any() else []

    def close(self) -> None:
        self._pool.close()

    def _reseed(self) -> None:
        self._pool.close()
        self._pool = self._new_pool()

    def _new_pool(self) -> Any:
        seeds = [derive_seed(self._seed, index, "envpool", self._steps) for index in self._indices]
        try:
            pool = _envpool().make_gymnasium(self._request.env, num_envs=self.rows, seed=seeds, **self._args)
        except (TypeError, ValueError) as error:
            what = f"make {self._request.env} with the arguments {dict(self._request.args)}"
            raise _refusal(what, "Drop those that it lacks") from error
        with warnings.catch_warnings(action="ignore"):  # spaces are built on first use, with a warning about precision
            _ = pool.observation_space, pool.action_space
        return pool

    def _write(self, batch: np.ndarray, rows: np.ndarray, observations: np.ndarray) -> None:
        if self._flat:
            batch[rows] = observations
            return
        write = self._observation_codec.writer(batch)
        for row, observation in zip(rows, observations, strict=True):
            write(row, observation)

    def _finish(self, info: Mapping[str, Any]) -> list[Episode]:
        """EnvPool would reset on the next step and ignore that step's action, so reset now."""
        ended, places = np.flatnonzero(self.resets), np.argsort(info["env_id"])
        episodes = [
            self._end_episode(row, {key: float(np.mean(info[key][places[row]])) for key in self._request.info_keys})
            for row in ended.tolist()
        ]
        observations, fresh = self._pool.reset(ended.astype(np.int32))
        self._write(self.observations, fresh["env_id"], observations)
        return episodes

    def _check_finite(self) -> None:
        for row, index in enumerate(self._indices):
            for what, values in (("a reward", self.rewards), ("an observation", self.successors)):
                if not np.isfinite(values[row]).all():
                    raise RunError(
                        f"Environment copy {index}, at step {self._lengths[row]} of its episode, gave {what} that is "
                        "NaN or infinite. Check the environment's arguments, or lower the learning rate."
                    )


def _envpool() -> Any:
    return import_extra("envpool", extra="envpool", purpose="--env-factory envpool")


def _refusal(what: str, remedy: str = "") -> InputError:
    ending = f"{remedy}, or leave" if remedy else "Leave"
    return InputError(f"EnvPool cannot {what}. {ending} out --env-factory envpool.")

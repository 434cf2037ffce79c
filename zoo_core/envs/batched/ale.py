"""Trains Atari games in ale-py's own vector class, which skips frames and shrinks them in C++ threads."""

from collections.abc import Sequence
from typing import Any, ClassVar

import gymnasium
import numpy as np
import torch

from zoo_core.api import EnvRequest, Episode, InputError, RunError, Spaces, VectorEnv
from zoo_core.api.seeding import derive_seed
from zoo_core.envs.batched.native import NativeVectorEnv
from zoo_core.envs.gymnasium_factory import GymnasiumFactory, resolve
from zoo_core.preprocessors.actions import ActionSubset
from zoo_core.preprocessors.atari import Atari, PointEpisodes
from zoo_core.preprocessors.atari_console import lost_a_life

_PASSED_ON = ("game", "repeat_action_probability", "full_action_space", "max_num_frames_per_episode")
_REPLACED = ("frameskip", "obs_type")  # the atari preprocessor overrides these on either path


class AleFactory(GymnasiumFactory):
    restorable: ClassVar[bool] = False

    def make_batch(self, request: EnvRequest, spaces: Spaces, indices: Sequence[int], seed: int) -> VectorEnv | None:
        if not request.training:
            return None
        if obstacle := _obstacle(request):
            raise InputError(f"ale-py's vector class cannot {obstacle}. Use --env-factory gymnasium.")
        if not spaces.observation.has_images or spaces.observation.dtype != "uint8":
            return None  # `read_as` asks for another layout than its frames have
        return AleVectorEnv(request, spaces, indices, seed)


def suits(request: EnvRequest) -> bool:
    return _obstacle(request) is None


def _obstacle(request: EnvRequest) -> str | None:
    chain = [type(step) for step in request.preprocessors or ()]
    if chain[:1] != [Atari] or not set(chain[1:]) <= {PointEpisodes, ActionSubset}:
        return "apply any chain but atari, then point-episodes or action-subset"
    spec = _registration(request)
    if spec is None or spec.entry_point != "ale_py.env:AtariEnv" or spec.max_episode_steps or spec.additional_wrappers:
        return "run anything but a plain id of ale-py, such as ALE/Pong-v5"
    if others := sorted({*spec.kwargs, *request.args} - {*_PASSED_ON, *_REPLACED}):
        return f"take the arguments {others}"
    if None in ({**spec.kwargs, **request.args}.get(name) for name in _PASSED_ON):
        return f"run without all of {list(_PASSED_ON)}"
    return f"report the info values {list(request.info_keys)}" if request.info_keys else None


def _registration(request: EnvRequest) -> Any:
    env_id = resolve(request.env)
    return gymnasium.spec(env_id) if isinstance(env_id, str) else None


class AleVectorEnv(NativeVectorEnv):
    """Stacks, clipping and lost lives are done here, as the vector class would pad with zeros and spoil the scores."""

    def __init__(self, request: EnvRequest, spaces: Spaces, indices: Sequence[int], seed: int) -> None:
        from ale_py.vector_env import AtariVectorEnv

        chain: Any = request.preprocessors
        super().__init__(spaces, indices, seed)
        self._atari = chain[0]
        args = {**_registration(request).kwargs, **request.args}
        self._games = AtariVectorEnv(
            **{name: args[name] for name in _PASSED_ON},
            num_envs=self.rows,
            num_threads=min(self.rows, torch.get_num_threads()),  # they take turns with the network's threads
            autoreset_mode=gymnasium.vector.AutoresetMode.SAME_STEP,
            img_height=self._atari.size,
            img_width=self._atari.size,
            stack_num=1,
            frameskip=self._atari.frame_skip,
            maxpool=self._atari.frame_skip > 1,
            noop_max=self._atari.noop_max,
            use_fire_reset=self._atari.fire,
            reward_clipping=False,
        )
        self._kept = np.arange(len(self._games.ale.get_action_set()))
        for step in chain:
            if isinstance(step, ActionSubset):
                self._kept = self._kept[list(step.actions)]
        self._points_end = any(isinstance(step, PointEpisodes) for step in chain)
        self._lives = np.zeros(self.rows, np.int32)

    def reset(self) -> None:
        seeds = [derive_seed(self._seed, index, "ale", self._steps) for index in self._indices]
        frames, info = self._games.reset(seed=np.array(seeds))
        self.observations[...], self._lives = frames, info["lives"]
        self._begin_episodes()

    def step(self, actions: np.ndarray) -> list[Episode]:
        chosen = actions[:, 0]
        if chosen.min() < 0 or chosen.max() >= len(self._kept):  # the vector class would hang
            raise RunError(f"The actions {chosen.tolist()} are not all from 0 to {len(self._kept) - 1}.")
        frames, rewards, over, cut_off, info = self._games.step(self._kept[chosen])
        self._steps += 1
        self._scores += rewards
        self._lengths += 1
        self.rewards[:] = np.sign(rewards) if self._atari.clip_rewards else rewards
        self.resets[:] = over | cut_off
        self.terminated[:] = over
        if self._atari.life_loss:  # the lives of a game that has ended are already those of the next
            self.terminated |= lost_a_life(self._lives, info["lives"]) & ~self.resets
        if self._points_end:
            self.terminated |= rewards != 0
        self.truncated[:] = cut_off & ~self.terminated
        self._lives = info["lives"]
        self.successors[:, :-1], self.successors[:, -1:] = self.observations[:, 1:], frames
        self.observations[...] = self.successors
        episodes = []
        for row in np.flatnonzero(self.resets).tolist():
            self.successors[row, -1], self.observations[row] = info["final_obs"][row, 0], frames[row]
            episodes.append(self._end_episode(row, {}))
        return episodes

    def close(self) -> None:
        self._games.close()

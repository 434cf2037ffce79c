"""A saved policy, ready to drive a Gymnasium environment."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from zoo_core.accel import Accelerator
from zoo_core.api import InputError
from zoo_core.envs.wrappers import MASK, prepare, without_mask
from zoo_core.inference.saved_policy import SavedPolicy, open_policy


class Agent:
    """What `load_policy` gives. `policy` is the batched PyTorch module inside."""

    def __init__(self, _saved: SavedPolicy) -> None:
        self._saved, self.policy, self.preprocess = _saved, _saved.policy, _saved.preprocess
        self._observation_codec, self._action_codec = _saved.observation_codec, _saved.action_codec
        layout = self._observation_codec.layout
        self._act = Accelerator().function(self.policy.eval())
        self._batch = np.zeros((1, *layout.shape), layout.dtype)
        self._write = self._observation_codec.writer(self._batch)
        self._rng = np.random.default_rng(0)
        self.reset()

    def wrap(self, env: gymnasium.Env) -> gymnasium.Env:
        """A raw environment behind the policy's preprocessors. Resetting it also clears this agent's memory."""
        env, _ = prepare(env, self._saved.chain, training=False)
        self._saved.check_spaces(env.observation_space, env.action_space)
        return _ResetAgent(env, self.reset)

    def reset(self) -> None:
        """Forget the episode so far."""
        self._state = np.zeros((1, self.policy.state_size), np.float32)

    def act(self, observation: Any, info: Mapping[str, Any] | None = None, *, deterministic: bool = True) -> Any:
        """The action for an observation of the wrapped environment. `info` carries the action mask, if there is one."""
        masks = None
        if self._action_codec.layout.masked:
            if isinstance(observation, dict) and MASK in observation:  # as a PettingZoo game gives it
                observation, info = without_mask(observation), observation
            if info is None or MASK not in info:
                raise InputError(f"This policy was trained with action masks. Pass the info that holds {MASK!r}.")
            masks = self._action_codec.encode_mask(info[MASK])[None]
        try:
            self._write(0, observation)
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise InputError(
                f"The observation is not of {self._observation_codec.space} ({error}). Step agent.wrap(env) instead."
            ) from error
        noise = None if deterministic else self.policy.draw_noise(self._rng, 1, 1)[0]
        actions, self._state = self._act(self._batch, masks, self._state, noise)
        return self._action_codec.decode(actions)[0]


class _ResetAgent(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, forget: Callable[[], None]) -> None:
        super().__init__(env)
        self._forget = forget

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._forget()
        return self.env.reset(seed=seed, options=options)


def load_policy(path: str | Path, *, env: Any = None, trust_code: bool = False, **pieces: Any) -> Agent:
    """Open a policy file or a run's folder, here or at a URL.

    A file on its own, or one from a URL, imports only installed plugins. Pass local pieces again (`encoder=`,
    `algorithm=`, `preprocess=`), or set `trust_code` to import those that it names. For a policy that learnt in
    several environments, `env` says which one it is to act in.
    """
    file = open_policy(path)
    return Agent(SavedPolicy(file.for_env(env), file.trusted or trust_code, pieces))

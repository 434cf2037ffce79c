"""A saved policy, ready to drive a Gymnasium environment and to be asked why."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch

from zoo_core.accel import Accelerator
from zoo_core.api import InputError
from zoo_core.envs.wrappers import MASK, prepare
from zoo_core.inference.inputs import Inputs, encode_actions, encode_inputs
from zoo_core.inference.saved_policy import SavedPolicy, open_policy
from zoo_core.preprocessors.basic import RewardClip, RewardScale
from zoo_core.settings.flags import in_python_terms
from zoo_core.storage.outputs import output_file
from zoo_core.storage.policy_file import policy_bytes

_log = logging.getLogger("zoo")
Info = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None


class Agent:
    """A saved policy that is ready to act, as `load_policy` returns it. Its attribute `policy` is the PyTorch module.

    Each method takes one observation from the environment that `wrap` returns, or a batch of them. A batch is a list,
    or arrays with a leading axis as a vector environment gives. Only `act` advances a recurrent policy's memory, so
    call the other methods on an observation before you act on it.
    """

    def __init__(self, _saved: SavedPolicy) -> None:
        self._saved, self.policy, self.preprocess = _saved, _saved.policy, _saved.preprocess
        self._observation_codec, self._action_codec = _saved.observation_codec, _saved.action_codec
        self._act = Accelerator().function(self.policy.eval())
        self._rng = np.random.default_rng(0)
        self.reset()

    def __repr__(self) -> str:
        saved, codecs = self._saved.description, (self._observation_codec, self._action_codec)
        return (
            f"<Agent: {self._name} after {saved.get('steps', 0):,} steps, from {codecs[0].space} to {codecs[1].space}>"
        )

    def wrap(self, env: gymnasium.Env) -> gymnasium.Env:
        """Wrap a raw environment in the policy's preprocessors. Resetting the result also clears the agent's memory."""
        if hasattr(env, "possible_agents") and not isinstance(env, gymnasium.Env):
            raise InputError(
                "wrap() takes a Gymnasium environment, and this one has many agents. Step it yourself and give act() "
                "each agent's observation, or let zoo_core.evaluate play it."
            )
        env, _ = prepare(env, self._saved.chain, training=False)
        self._saved.check_spaces(env.observation_space, env.action_space)
        return _ResetAgent(env, self.reset)

    def reset(self, rows: Any = None) -> None:
        """Clear a recurrent policy's memory. With `rows`, as indices or flags, clear only those rows of a batch."""
        if rows is None:
            self._state: np.ndarray | None = None
        elif self._state is not None and self.policy.state_size:
            self._state[rows] = 0

    def act(self, observation: Any, info: Info = None, *, deterministic: bool = True, batch: bool = False) -> Any:
        """Return the action for an observation, or the actions for a batch. `info` carries any action mask.

        With `deterministic=False` the action is sampled. A batch of just one observation gets a single action, unless
        `batch` is set.
        """
        inputs = self._encode(observation, info, needs_mask=True)
        rows = len(inputs.observations)
        noise = None if deterministic else self.policy.draw_noise(self._rng, 1, rows)[0]
        arguments = inputs.observations, inputs.masks, self._state_of(rows), noise
        # Batches come in any size, and each size would be compiled anew.
        actions, self._state = self._act(*arguments) if rows == 1 else _call(self.policy, *arguments)
        decoded = self._action_codec.decode(actions)
        if rows == 1 and not batch:
            return decoded[0]
        return decoded if isinstance(decoded[0], dict | tuple) else np.array(decoded)

    def probabilities(self, observation: Any, info: Info = None) -> np.ndarray:
        """Return the chance that sampling takes each discrete action, in the order of an action mask."""
        if not self._action_codec.layout.choices:
            raise InputError(
                "These actions are real numbers, which have no list of probabilities. Sample them with "
                "act(observation, deterministic=False)."
            )
        inputs = self._encode(observation, info, needs_mask=True)
        return _unbatched(self._ask("inspect_probabilities", "probabilities", inputs), inputs)

    def value(self, observation: Any, info: Info = None) -> Any:
        """Return the discounted return that the policy expects from here, in the environment's own reward units."""
        inputs = self._encode(observation, info, needs_mask=False)
        values = self._ask("inspect_values", "value estimate", inputs) * self._reward_unit
        return values if inputs.batched else float(values[0])

    def q_values(self, observation: Any, info: Info = None, *, action: Any = None) -> Any:
        """Return the Q value of each discrete action, or of the given continuous `action`. Masked actions get -inf."""
        inputs, layout = self._encode(observation, info, needs_mask=False), self._action_codec.layout
        if (action is not None) != bool(layout.continuous):
            raise InputError(
                "These actions are real numbers, so say which to value: q_values(observation, action=...)."
                if action is None
                else "Leave out `action`: with discrete actions, q_values gives the value of each."
            )
        actions = None if action is None else encode_actions(self._action_codec, action, len(inputs.observations))
        values = self._ask("inspect_q_values", "Q values", inputs, actions) * self._reward_unit
        if action is not None:
            return values if inputs.batched else float(values[0])
        return _unbatched(values if inputs.masks is None else np.where(inputs.masks, values, -np.inf), inputs)

    def save(self, path: str | Path) -> Path:
        """Write a policy file with the weights that `policy` has now."""
        with output_file(path) as partial:
            partial.write_bytes(policy_bytes(self.policy, self._saved.description))
        return Path(path).expanduser().absolute()

    @property
    def _name(self) -> str:
        return self._saved.algorithm.spec.name

    @functools.cached_property
    def _reward_unit(self) -> float:
        """How much of the environment's reward one unit of the network's values stands for."""
        if (unit := self.policy.value_unit) is None:
            raise InputError(
                "This policy's values are in scaled rewards, and its file does not record the scale. Resume its run "
                "for a few more steps to write a file that does; a plugin's trainer must set the policy's `value_unit`."
            )
        for preprocessor in self._saved.chain:
            if isinstance(preprocessor, RewardScale):
                unit /= preprocessor.factor
            elif isinstance(preprocessor, RewardClip) or getattr(preprocessor, "clip_rewards", False):
                _log.warning("This policy learnt from clipped rewards, so its values are sums of clipped rewards.")
        return unit

    def _encode(self, observation: Any, info: Info, needs_mask: bool) -> Inputs:
        inputs = encode_inputs(self._observation_codec, self._action_codec, observation, info)
        if needs_mask and inputs.masks is None and self._action_codec.layout.masked:
            raise InputError(f"This policy was trained with action masks. Pass the info that holds {MASK!r}.")
        return inputs

    def _state_of(self, rows: int) -> np.ndarray:
        if self._state is None or not self.policy.state_size:
            return np.zeros((rows, self.policy.state_size), np.float32)
        if len(self._state) != rows:
            raise InputError(
                f"This agent remembers {len(self._state)} episodes, one for each row, and was given {rows} "
                "observations. Call reset() before changing the size of the batch."
            )
        return self._state

    def _ask(self, method: str, what: str, inputs: Inputs, *more: np.ndarray | None) -> np.ndarray:
        state = self._state_of(len(inputs.observations))
        answer = _call(getattr(self.policy, method), inputs.observations, inputs.masks, state, *more)
        if answer is None:
            raise InputError(f"This {self._name} policy has no {what}. A policy offers that by defining {method}().")
        return answer


@torch.no_grad()
def _call(function: Callable[..., Any], *arrays: np.ndarray | None) -> Any:
    result = function(*(None if array is None else torch.from_numpy(array) for array in arrays))
    if result is None:
        return None
    return tuple(item.numpy() for item in result) if isinstance(result, tuple) else result.numpy()


def _unbatched(results: np.ndarray, inputs: Inputs) -> np.ndarray:
    return results if inputs.batched else results[0]


class _ResetAgent(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, forget: Callable[[], None]) -> None:
        super().__init__(env)
        self._forget = forget

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._forget()
        return self.env.reset(seed=seed, options=options)


@in_python_terms
def load_policy(path: str | Path, *, env: Any = None, trust_code: bool = False, **pieces: Any) -> Agent:
    """Load the policy of a run's folder or of a policy file, on this machine or at a URL.

    A file on its own, or one from a URL, may import only installed plugins. If it was made with your own code, pass
    that again as `encoder=`, `algorithm=` or `preprocess=`, or set `trust_code` to import what the file names. For a
    policy that trained in several environments, `env` says which one it is to act in.
    """
    file = open_policy(path)
    return Agent(SavedPolicy(file.for_env(env), file.trusted or trust_code, pieces))

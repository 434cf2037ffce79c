"""A saved policy, ready to drive a Gymnasium environment or to be evaluated."""

import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from zoo_core.accel import Accelerator
from zoo_core.api import EnvRequest, InputError, Policy, Spaces
from zoo_core.api.seeding import derive_seed, separate_globals
from zoo_core.envs.actions import ActionCodec
from zoo_core.envs.observations import ObservationCodec
from zoo_core.envs.source import Source
from zoo_core.envs.spaces import from_data
from zoo_core.envs.wrappers import MASK, prepare
from zoo_core.preprocessors.choice import build_chain
from zoo_core.registry import references
from zoo_core.runs.algorithms import Algorithm
from zoo_core.runs.evaluation import MOST_COPIES, Evaluation, Evaluator
from zoo_core.runs.plan import open_source
from zoo_core.runs.policy_file import PolicyFile, read_policy
from zoo_core.runs.trust import check_saved


class Agent:
    """What `load_policy` gives. `policy` is the batched PyTorch module inside."""

    def __init__(self, file: PolicyFile, trusted: bool, pieces: Mapping[str, Any]) -> None:
        saved, pieces = file.description, dict(pieces)
        given = {key: pieces.pop(key) for key in ("algorithm", "preprocess") if key in pieces}
        config = {key: value for key, value in saved["config"].items() if key not in pieces}
        needed = {key: saved[key] for key in ("algorithm", "preprocess") if key not in given}
        # Of the settings, only the encoder is loaded to act; the others stay text.
        check_saved({**needed, "config": {"encoder": config.get("encoder")}}, file.path, trusted)
        algorithm = Algorithm.find({**needed, **given}["algorithm"])
        self._file, self._trusted = file, trusted
        self._chain = tuple(link.preprocessor for link in build_chain({**needed, **given}["preprocess"]))
        self._observations = ObservationCodec(from_data(saved["observation_space"]), saved["frames"])
        self._actions = ActionCodec(from_data(saved["action_space"]), saved["masked"])
        spaces = Spaces(self._observations.layout, self._actions.layout)
        with separate_globals(0):
            self.policy: Policy = algorithm.build_policy(
                algorithm.config_class.parse({**config, **pieces}, algorithm.spec.name), spaces
            )
        try:
            self.policy.load_state_dict(file.weights)
        except RuntimeError as error:
            reason = str(error).splitlines()[-1].strip()
            raise InputError(f"The weights in {file.path} do not fit: {reason} Use the encoder it had.") from error
        self._act = Accelerator().function(self.policy.eval())
        self._batch = np.zeros((1, *spaces.observation.shape), spaces.observation.dtype)
        self._write = self._observations.writer(self._batch)
        self._rng = np.random.default_rng(0)
        self.reset()

    def wrap(self, env: gymnasium.Env) -> gymnasium.Env:
        """A raw environment behind the policy's preprocessors. Resetting it also clears this agent's memory."""
        env, _ = prepare(env, self._chain, training=False)
        self._check_spaces(env.observation_space, env.action_space)
        return _ResetAgent(env, self.reset)

    def reset(self) -> None:
        """Forget the episode so far."""
        self._state = np.zeros((1, self.policy.state_size), np.float32)

    def act(self, observation: Any, info: Mapping[str, Any] | None = None, *, deterministic: bool = True) -> Any:
        """The action for an observation of the wrapped environment. `info` carries the action mask, if there is one."""
        masks = None
        if self._actions.layout.masked:
            if info is None or MASK not in info:
                raise InputError(f"This policy was trained with action masks. Pass the info that holds {MASK!r}.")
            masks = self._actions.encode_mask(info[MASK])[None]
        try:
            self._write(0, observation)
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise InputError(
                f"The observation is not of {self._observations.space} ({error}). Step agent.wrap(env), not env itself."
            ) from error
        noise = None if deterministic else self.policy.draw_noise(self._rng, 1, 1)[0]
        actions, self._state = self._act(self._batch, masks, self._state, noise)
        return self._actions.decode(actions)[0]

    def open_source(self, env: Any = None, env_args: Mapping[str, Any] | None = None) -> Source:
        """Evaluation environments: those it was trained on, or `env`."""
        saved, args = self._file.description, dict(env_args or {})
        factory = None
        if env is None or references.absolute(env) == saved["env"] or references.is_placeholder(saved["env"]):
            inherited = {key: value for key, value in saved["env_args"].items() if key not in args}
            check_saved({"env_args": inherited}, self._file.path, self._trusted)
            args = inherited | args
        if env is None:
            env, factory = saved["env"], saved["env_factory"]
            check_saved({"env": env, "env_factory": factory}, self._file.path, self._trusted)
        request = EnvRequest(env, args, self._chain, training=False, info_keys=tuple(saved["log_info"]))
        with separate_globals(0):
            source = open_source(request, factory)
        self._check_spaces(source.observations.space, source.actions.space)
        return source

    def _check_spaces(self, observations: gymnasium.Space, actions: gymnasium.Space) -> None:
        own = (self._observations.layout.parts, ActionCodec(self._actions.space).layout)
        if (ObservationCodec(observations).layout.parts, ActionCodec(actions).layout) != own:
            raise InputError(
                f"The policy is for observations {self._observations.space} and actions {self._actions.space}, but "
                f"this environment has {observations} and {actions}. Use the environment that it was trained on."
            )


class _ResetAgent(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, forget: Callable[[], None]) -> None:
        super().__init__(env)
        self._forget = forget

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._forget()
        return self.env.reset(seed=seed, options=options)


def load_policy(path: str | Path, *, trust_code: bool = False, **pieces: Any) -> Agent:
    """Open a policy file or a run's folder.

    A file on its own imports only installed plugins. Pass local pieces again (`encoder=`, `algorithm=`,
    `preprocess=`), or set `trust_code` to import those that it names.
    """
    file = read_policy(path)
    return Agent(file, file.trusted or trust_code, pieces)


def evaluate(
    path: str | Path,
    env: Any = None,
    *,
    episodes: int = 20,
    seed: int = 0,
    env_args: Mapping[str, Any] | None = None,
    deterministic: bool = True,
    max_steps: int | None = None,
    trust_code: bool = False,
    **pieces: Any,
) -> Evaluation:
    """Play episodes that had no part in training or in choosing the best policy."""
    if episodes < 1 or (max_steps is not None and max_steps < 1):
        raise InputError(
            "An evaluation needs at least one episode of at least one step. Raise --episodes or --max-steps."
        )
    agent = load_policy(path, trust_code=trust_code, **pieces)
    source, cap = agent.open_source(env, env_args), max_steps or agent._file.description["max_steps"]
    evaluator = Evaluator(source, Accelerator(), derive_seed("fresh", seed), min(episodes, MOST_COPIES), cap)
    with contextlib.closing(evaluator):
        return evaluator.run(agent.policy, episodes, deterministic)

"""A policy file made into a policy, and the environments that it fits."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from zoo_core.api import EnvRequest, InputError, Policy, Spaces
from zoo_core.api.seeding import separate_globals
from zoo_core.envs.actions import ActionCodec
from zoo_core.envs.observations import ObservationCodec
from zoo_core.envs.readings import FORMAT_1
from zoo_core.envs.source import Source
from zoo_core.envs.spaces import from_data
from zoo_core.preprocessors.choice import build_chain
from zoo_core.registry import references
from zoo_core.settings.algorithms import Algorithm
from zoo_core.settings.examining import Examiner
from zoo_core.settings.run import RunSettings, plain, read_arguments
from zoo_core.settings.urls import is_url
from zoo_core.storage.policy_file import PolicyFile, read_policy
from zoo_core.storage.remote.download import download_policy
from zoo_core.storage.trust import check_saved

_log = logging.getLogger("zoo")


class SavedPolicy:
    def __init__(self, file: PolicyFile, trusted: bool, pieces: Mapping[str, Any]) -> None:
        saved, pieces = file.description, dict(pieces)
        given: dict[str, Any] = {key: pieces.pop(key) for key in ("algorithm", "preprocess") if key in pieces}
        config = {key: value for key, value in saved["config"].items() if key not in pieces}
        needed: dict[str, Any] = {key: saved[key] for key in ("algorithm", "preprocess") if key not in given}
        # Of the settings, only the encoder is loaded to act; the others stay text.
        check_saved({**needed, "config": {"encoder": config.get("encoder")}}, file.path, trusted)
        self.algorithm = algorithm = Algorithm.find({**needed, **given}["algorithm"])
        self._file, self._trusted = file, trusted
        links = build_chain({**needed, **given}["preprocess"])
        self.chain = tuple(link.preprocessor for link in links)
        self.preprocess = tuple(link.text for link in links if link.text != "none")
        self.max_steps: int = saved["max_steps"]
        try:
            read_as = tuple(saved["config"].get("read_as") or [FORMAT_1])
            self.observation_codec = ObservationCodec(from_data(saved["observation_space"]), saved["frames"], read_as)
            self.action_codec = ActionCodec(from_data(saved["action_space"]), saved["masked"])
        except (LookupError, TypeError, ValueError, AssertionError, ArithmeticError, AttributeError) as error:
            raise InputError(f"{file.path} is damaged: its spaces cannot be read. Get a fresh copy.") from error
        spaces = Spaces(self.observation_codec.layout, self.action_codec.layout)
        with separate_globals(0):
            self.policy: Policy = algorithm.build_policy(
                algorithm.config_class.parse({**config, **pieces}, algorithm.spec.name), spaces
            )
        try:
            self.policy.load_state_dict(file.weights)
        except RuntimeError as error:
            reason = str(error).splitlines()[-1].strip()
            raise InputError(f"The weights in {file.path} do not fit: {reason} Use the encoder it had.") from error
        if isinstance(unit := saved.get("value_unit", self.policy.value_unit), int | float | None):
            self.policy.value_unit = unit
        self.description = {**saved, "algorithm": algorithm.reference, "preprocess": [link.text for link in links]}
        self.description["config"] = saved["config"] | plain(pieces)

    def open_source(self, env: Any = None, env_args: Mapping[str, Any] | None = None) -> Source:
        """Evaluation environments: those it was trained on, or `env`, which may be the name of one of them."""
        env = None if isinstance(env, str) and env == self._file.env_name else env
        saved, args = self._file.description, dict(env_args or {})
        factory = None
        inherited = {key: value for key, value in saved["env_args"].items() if key not in args}
        # The same environment is often given from another folder, or as an object.
        if env is None or references.is_placeholder(saved["env"]) or _same_name(env, saved["env"]):
            check_saved({"env_args": inherited}, self._file.path, self._trusted)
            args = read_arguments(inherited) | args
        elif inherited:
            _log.warning(f"This is another environment, so the saved arguments {', '.join(inherited)} are left out.")
        if env is None and not saved["env"]:
            raise InputError(f"{self._file.path} learnt from a dataset with no environment. Give one with --env.")
        if env is None:
            env, factory = saved["env"], saved["env_factory"]
            check_saved({"env": env, "env_factory": factory}, self._file.path, self._trusted)
        ids, most = tuple(saved["ids"]), saved.get("max_agents")
        wanted = RunSettings.parse({}).replace(env=env, env_args=args, env_factory=factory, ids=ids, max_agents=most)
        with Examiner() as examiner:
            return self.examine(wanted, examiner)

    def examine(self, settings: RunSettings, examiner: Examiner) -> Source:
        """Exactly the environment of these settings, behind the policy's preprocessors."""
        keys = tuple(self._file.description["log_info"])
        request = EnvRequest(
            settings.env, settings.env_args, self.chain, False, keys, settings.ids, settings.max_agents
        )
        request = dataclasses.replace(request, read_as=self.observation_codec.read_as)
        with separate_globals(0):
            source = examiner.open_source(request, settings.env_factory)
        self.check_spaces(source.observations.space, source.actions.space)
        return source

    def check_spaces(self, observations: gymnasium.Space, actions: gymnasium.Space) -> None:
        own = self.observation_codec.space, self.action_codec.space
        try:
            fits = _meaning(observations, actions, read_as := self.observation_codec.read_as) == _meaning(*own, read_as)
        except InputError:
            fits = False
        if not fits:
            remedy = "Use the environment that it was trained on."
            if not self._file.description["env"]:
                remedy = "It has the spaces of its dataset. If those were guessed, train again with this environment."
            raise InputError(
                f"The policy is for observations {own[0]} and actions {own[1]}, but this environment has "
                f"{observations} and {actions}. {remedy}"
            )


def _same_name(first: Any, second: Any) -> bool:
    return references.short_name(first) == references.short_name(second)


def _meaning(observations: gymnasium.Space, actions: gymnasium.Space, read_as: tuple[str, ...]) -> tuple[Any, ...]:
    """What two pairs of spaces must share for a policy to carry over. Observation bounds may differ."""
    seen, done = ObservationCodec(observations, read_as=read_as), ActionCodec(actions)
    starts = [leaf.first.tolist() if leaf.one_hot else leaf.origin for leaf in seen.leaves]
    extremes = [leaf.decode(np.array([[-1], [1]]).repeat(leaf.width, 1)).tolist() for leaf in done.leaves]
    return seen.layout.parts, starts, done.layout, extremes


def open_policy(path: str | Path) -> PolicyFile:
    return download_policy(str(path)) if is_url(path) else read_policy(path)

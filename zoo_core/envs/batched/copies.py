"""One environment copy, and how it comes back in mid-episode without being pickled."""

import copy
import logging
import re
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from zoo_core.api import InputError
from zoo_core.api.seeding import derive_seed
from zoo_core.envs.access import BEFORE_RESET, EnvHandle
from zoo_core.envs.actions import ActionCodec
from zoo_core.envs.result_checks import ResultCheck
from zoo_core.envs.wrappers import ScoreKeeper, layers

MAX_LOGGED_ACTIONS = 100_000
_KNOWN_WRAPPERS = re.compile(r"TimeLimit|OrderEnforcing|PassiveEnvChecker|Transform(Reward|Observation|Action)")
SHARED_INSTANCE = (
    "The environment's callable gives the same object each time, so all copies, and evaluation, would step that one. "
    "Make a new one on each call: pass the class, or `lambda: MyEnv()` in place of `lambda: env`."
)
_claimed: "weakref.WeakValueDictionary[int, Copy]" = weakref.WeakValueDictionary()
"""The open copies in this process, by the identity of their unwrapped environments."""


class Copy:
    """Restores by snapshot if the environment has `state_dict`, else by replaying the episode's actions."""

    def __init__(self, env: gymnasium.Env, keeper: ScoreKeeper, index: int, seed: int) -> None:
        self.env, self.keeper, self.index, self.seed = env, keeper, index, seed
        self.snapshots = hasattr(env.unwrapped, "state_dict") and hasattr(env.unwrapped, "load_state_dict")
        self.episode = -1
        self.length = 0
        self.log: list[list[float]] = []
        self.handle = EnvHandle(layer for layer in layers(env) if layer is not keeper)  # it would hide a game's `score`
        self.check = ResultCheck(env.observation_space)
        self.bare = env is keeper
        """With no wrapper above the keeper, a vector environment steps the raw one and adds up the score itself."""
        self.stepped = keeper.env if self.bare else env
        keeper.check = self.check if self.bare else ResultCheck(keeper.observation_space)

    @property
    def name(self) -> str:
        raw = self.env.unwrapped
        return getattr(raw.spec, "id", None) or type(raw).__name__

    def claim(self) -> None:
        """Refuse an environment that another open copy steps too."""
        if _claimed.setdefault(id(self.env.unwrapped), self) is not self:
            raise InputError(SHARED_INSTANCE)

    def release(self) -> None:
        if _claimed.get(id(self.env.unwrapped)) is self:
            del _claimed[id(self.env.unwrapped)]

    def close(self) -> None:
        self.release()
        self.env.close()

    @property
    def change_step(self) -> int:
        """The step at which a restore is to repeat a change made now. It matters only if the episode is replayed."""
        return BEFORE_RESET if self.snapshots or self.length > MAX_LOGGED_ACTIONS else self.length

    def next_episode(self) -> tuple[Any, Mapping[str, Any]]:
        self.episode += 1
        return self.begin(derive_seed(self.seed, self.index, self.episode))

    def begin(self, seed: int | None, options: Mapping[str, Any] | None = None) -> tuple[Any, Mapping[str, Any]]:
        self.length, self.log = 0, []
        self.handle.begin_episode()
        result = self.env.reset(seed=seed, options=None if options is None else dict(options))
        return result if self.bare else self.check.reset(result)

    def state_dict(self, codec: ActionCodec) -> dict[str, Any]:
        state = {"episode": self.episode, "length": self.length, "score": self.keeper.score, **self.handle.state_dict()}
        if self.snapshots:
            return {**state, "layers": save_layers(self.env)}
        return {**state, "actions": np.array(self.log, codec.layout.dtype).reshape(-1, codec.layout.width)}

    def unsaved_wrappers(self) -> tuple[str, ...]:
        kinds = [type(layer) for layer in layers(self.env) if self.snapshots and not hasattr(layer, "state_dict")]
        foreign = [kind.__name__ for kind in kinds if not kind.__module__.startswith("zoo_core.")]
        return tuple(name for name in foreign if not _KNOWN_WRAPPERS.fullmatch(name))

    def load_snapshot(self, state: Mapping[str, Any]) -> None:
        self._restart(state)
        self.length = state["length"]
        load_layers(self.env, state["layers"])

    def replay(self, state: Mapping[str, Any], codec: ActionCodec) -> tuple[Any, Mapping[str, Any]] | None:
        """The (observation, info) that the saved actions lead to, or None if they plainly lead elsewhere."""
        observation, info = self._restart(state)
        actions = np.array(state["actions"])
        if len(actions) != state["length"]:
            return None
        for step, action in enumerate(codec.decode(actions)):
            self.handle.redo(step)
            observation, _, terminated, truncated, info = self.env.step(action)
            if terminated or truncated:
                return None
        self.length, self.log = len(actions), actions.tolist()
        return (observation, info) if self.keeper.score == state["score"] else None

    def load_changes(self, state: Mapping[str, Any]) -> None:
        """Repeat the trainer's changes from before the saved episode, and queue the others for `handle.redo`."""
        if self.handle.load_state_dict(state):
            self.begin(0)  # an attribute may not exist until the first reset
            self.handle.redo(BEFORE_RESET)

    def _restart(self, state: Mapping[str, Any]) -> tuple[Any, Mapping[str, Any]]:
        self.load_changes(state)
        self.episode = state["episode"] - 1
        return self.next_episode()


def warn_of_lost(lost: Sequence[int], overlong: Sequence[int], limit: str) -> None:
    """The `overlong` among the `lost` copies were in episodes past the `limit` of what is logged for a replay."""
    if overlong:
        logging.getLogger("zoo").warning(
            f"Environment copies {overlong} were in episodes of over {limit}, the most that a checkpoint keeps for a "
            "replay, so they begin new episodes and this run will differ from an unbroken one. For an exact resume, "
            "give the environment state_dict() and load_state_dict()."
        )
    if indices := [index for index in lost if index not in overlong]:
        logging.getLogger("zoo").warning(
            f"Environment copies {indices} did not come back to where they were, so they begin new episodes and this "
            "run will differ from an unbroken one. For an exact resume, make episodes depend only on the reset "
            "seed and the actions, or give the environment state_dict() and load_state_dict()."
        )


def save_layers(env: gymnasium.Env) -> list[Any]:
    return [_layer_state(layer) for layer in layers(env)]


def load_layers(env: gymnasium.Env, states: Sequence[Any]) -> None:
    for layer, saved in zip(layers(env), copy.deepcopy(states), strict=True):
        _load_layer(layer, saved)


def _layer_state(layer: Any) -> Any:
    if isinstance(layer, gymnasium.wrappers.TimeLimit):
        return layer._elapsed_steps
    own = layer.state_dict() if hasattr(layer, "state_dict") else None
    if isinstance(layer, gymnasium.Wrapper):
        return own
    return {"own": own, "rng": layer.np_random.bit_generator.state}


def _load_layer(layer: Any, saved: Any) -> None:
    if isinstance(layer, gymnasium.wrappers.TimeLimit):
        layer._elapsed_steps = saved
    elif not isinstance(layer, gymnasium.Wrapper):
        layer.np_random.bit_generator.state = saved["rng"]
        layer.load_state_dict(saved["own"])
    elif saved is not None:
        layer.load_state_dict(saved)  # type: ignore[attr-defined]

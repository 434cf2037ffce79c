"""Finds the goals in encoded observations, and asks the environment how a step would have gone with another."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from gymnasium import spaces

from zoo_core.api import EnvAccess, EnvCall, EnvSource, InputError
from zoo_core.envs.observations import Leaf, ObservationCodec
from zoo_core.envs.spaces import KeyPath
from zoo_core.envs.worlds.source import WorldSource

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
_SIGNATURE = "(achieved_goal, desired_goal, info)"


class GoalField:
    """One of the two goals, as bytes of an encoded observation."""

    def __init__(self, codec: ObservationCodec, key: str) -> None:
        width = np.dtype(codec.layout.dtype).itemsize
        self._leaves = {
            leaf.path: (leaf, slice(span.start * width, span.stop * width))
            for leaf, span in zip(codec.leaves, codec.layout.spans(), strict=True)
            if leaf.path[:1] == (key,)
        }
        if not self._leaves:
            raise InputError(
                f"her=true needs Dict observations with the keys {ACHIEVED!r} and {DESIRED!r}, but these are "
                f"{codec.space}. Use an environment with goals, or leave `her` off."
            )
        self._key, self._space = key, codec.space[key]  # type: ignore[index]
        self.columns = np.concatenate([np.arange(span.start, span.stop) for _, span in self._leaves.values()])
        self.encoding = [_encoding(leaf) for leaf, _ in self._leaves.values()]

    def decode(self, observations: np.ndarray) -> list[Any]:
        """The goal of each observation, in the form that the environment gave it."""
        rows = observations.view(np.uint8)
        values = {
            path: leaf.read(np.ascontiguousarray(rows[:, span]).view(leaf.part.dtype))
            for path, (leaf, span) in self._leaves.items()
        }
        return [_nested(self._space, (self._key,), values, row) for row in range(len(rows))]


def _encoding(leaf: Leaf) -> tuple[Any, ...]:
    codes = (leaf.first.tolist(), leaf.sizes.tolist()) if leaf.one_hot else None
    return leaf.path[1:], leaf.part.shape, leaf.part.dtype, leaf.channels_last, leaf.origin, codes


def _nested(space: spaces.Space, path: KeyPath, values: Mapping[KeyPath, np.ndarray], row: int) -> Any:
    if path in values:
        return values[path][row]
    if isinstance(space, spaces.Dict):
        return {key: _nested(child, (*path, key), values, row) for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nested(child, (*path, index), values, row) for index, child in enumerate(space))
    return np.zeros(space.shape or (), space.dtype)  # an empty leaf, which is not encoded


class RecordedInfo(dict):
    def __missing__(self, key: str) -> NoReturn:
        raise InputError(
            f"To judge a goal the environment reads info[{key!r}], which her=true does not keep. "
            f"Add --set her_info={','.join([*self, str(key)])}."
        )


class GoalJudge:
    """Asks the copy in which a step was taken, so that wrappers and `set_attr` count."""

    def __init__(self, source: EnvSource, envs: EnvAccess) -> None:
        only, *others = getattr(source, "sources", [source])
        if others or isinstance(only, WorldSource):
            raise InputError("her=true works only for a single agent in one environment. Leave `her` off for this run.")
        codec: ObservationCodec = only.observations
        self.achieved, self.desired = GoalField(codec, ACHIEVED), GoalField(codec, DESIRED)
        if codec.frames > 1:
            raise InputError(
                "her=true cannot replay other goals in stacked frames, since the goals are stacked too. Remove "
                "frame-stack, or keep the history under another key of the environment's own observation."
            )
        if self.achieved.encoding != self.desired.encoding:
            raise InputError(
                f"her=true puts {ACHIEVED} in the place of {DESIRED}, but they are read differently "
                f"({codec.describe()}). Give them the same space, or the same reading in `read_as`."
            )
        self._envs, self._warned = envs, set[str]()
        self._outcomes(0, [], [], [])

    def with_achieved_goals(self, observations: np.ndarray) -> np.ndarray:
        """Copies of the observations that desire what they have achieved."""
        rows = observations.view(np.uint8).copy()
        rows[:, self.desired.columns] = rows[:, self.achieved.columns]
        return rows.view(observations.dtype)

    def judge(
        self,
        copy: int,
        successors: np.ndarray,
        rewards: np.ndarray,
        terminated: np.ndarray,
        info: Mapping[str, np.ndarray],
        steps: np.ndarray,
        goals: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """In one episode, the reward and the ending of each of `steps` if its goal is what that of `goals` achieved.

        The real goals are judged too, to see that the environment's answers agree with what it did.
        """
        count, achieved = len(successors), self.achieved.decode(successors)
        infos = [RecordedInfo({key: values[step] for key, values in info.items()}) for step in range(count)]
        asked = [*range(count), *steps.tolist()]
        desired = self.desired.decode(successors) + [achieved[goal] for goal in goals.tolist()]
        found, ends = self._outcomes(copy, [achieved[n] for n in asked], desired, [infos[n] for n in asked])
        self._compare("compute_reward", found[:count], rewards, ~np.isclose(found[:count], rewards, 1e-3, 1e-4))
        if ends is None:
            return found[count:], terminated[steps]
        self._compare("compute_terminated", ends[:count], terminated, ends[:count] & ~terminated)
        # An ending that the goal does not explain, such as a crash, would have come with any goal.
        return found[count:], ends[count:] | (terminated & ~ends[:count])[steps]

    def _outcomes(self, copy: int, *arguments: Sequence[Any]) -> tuple[np.ndarray, np.ndarray | None]:
        rewards = self._ask("compute_reward", copy, arguments)
        if rewards is None:
            raise InputError(
                f"her=true needs the environment's compute_reward{_SIGNATURE}, to reward other goals, and it has none. "
                "Add that method, or leave `her` off."
            )
        ends = self._ask("compute_terminated", copy, arguments)
        if ends is None:
            self._warn(
                "endings",
                f"The environment has no compute_terminated{_SIGNATURE}, so her=true cannot recompute endings and "
                "keeps the real ones. If reaching the goal ends an episode, add that method.",
            )
        return rewards, None if ends is None else ends != 0

    def _ask(self, name: str, copy: int, arguments: tuple[Sequence[Any], ...]) -> np.ndarray | None:
        # One step a call: given a batch, Gymnasium-Robotics' own compute_terminated answers once for all of it.
        ((_, answers),) = self._envs.dispatch(EnvCall("map", name, arguments, {}, False, (copy,)))
        if answers is None:
            return None
        try:
            numbers = np.array(answers, np.float32).reshape(len(answers))
        except (TypeError, ValueError):
            numbers = np.array([np.nan])
        if not np.isfinite(numbers).all():
            raise InputError(
                f"her=true needs one finite number from {name}{_SIGNATURE} for each step, and got {answers[:3]}... "
                "Correct that method, and use no preprocessor that changes the goals."
            )
        return numbers

    def _compare(self, name: str, found: np.ndarray, real: np.ndarray, wrong: np.ndarray) -> None:
        if not wrong.any():
            return
        first = wrong.argmax()
        message = (
            f"For the real goal, the environment's {name} gives {found[first]:g} where its step gave {real[first]:g}, "
            f"and they differ in {wrong.sum()} of an episode's {len(wrong)} steps. For her=true they must agree. "
            f"Give a wrapper that changes rewards or goals its own {name}, and name in `her_info` any info keys "
            "that it reads."
        )
        if wrong.sum() > max(2, len(wrong) / 2):  # a few can come from rounding a goal to float32
            raise InputError(message)
        self._warn(name, message)

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            logging.getLogger("zoo").warning(message)

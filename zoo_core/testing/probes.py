"""Tiny environments that each ask a learner one question, and are judged by its behaviour alone.

Most begin with one of four cues and a choice between two sides. The right side differs from cue to cue, so that an
untrained policy is unlikely to pass. Training stops once a probe is solved, so the rewards must turn a faulty learner
to the wrong side early, and not only in the end.

A real action chooses a side by its sign. That gives no slope to follow, and a tanh actor that is lured to the wrong
bound at first never comes back. So in training the chance of a side rises smoothly with the action, and an action
beyond `_ENOUGH` has a cost, which is the same on both sides.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

GAMMA = 0.9
"""The discount that learners are given. The time-limit probe needs one that shows within a few steps."""
_RIGHT_SIDES = (0, 1, 1, 0)
_ENOUGH, _COST, _SUREST = 0.5, 8.0, 0.9
_SIGHTS = 10
_FIRST_PLACE = len(_RIGHT_SIDES)
_TWO_SIDES: Mapping[str, spaces.Space] = {
    "discrete": spaces.Discrete(2),
    "continuous": spaces.Box(-1, 1, (1,)),
    "composite": spaces.MultiDiscrete([2, 2]),
}


class Move(NamedTuple):
    reward: float
    sight: int = _SIGHTS - 1
    terminated: bool = True
    truncated: bool = False


def _onwards(place: int, reward: float = 0.0, truncated: bool = False) -> Move:
    return Move(reward, _FIRST_PLACE + place, False, truncated)


class Probe(gymnasium.Env):
    """In an exam the cues come in turn, and each must earn `passing`. It is solved after `exams` such in a row."""

    rule: ClassVar[str]
    cause: ClassVar[str]
    cues: ClassVar[int] = len(_RIGHT_SIDES)
    passing: ClassVar[float] = 1.0
    exams: ClassVar[int] = 3

    def __init__(self, actions: str = "discrete", mirrored: bool = False, exam: bool = False) -> None:
        self.observation_space = spaces.Box(0, 1, (_SIGHTS,))
        self.action_space = _TWO_SIDES[actions]
        self.mirrored, self.exam, self.cue = mirrored, exam, -1

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        self.cue = (self.cue + 1) % self.cues if self.exam else int(self.np_random.integers(self.cues))
        self.time, self.right, self.cost = 0, False, 0.0
        return _show(self.first_observation()), self.info()

    def step(self, action: Any) -> Any:
        move = self.move(action)
        reward, self.cost, self.time = move.reward - self.cost, 0.0, self.time + 1
        return _show(move.sight), reward, move.terminated, move.truncated, self.info()

    def first_observation(self) -> int:
        return self.cue

    def info(self) -> dict[str, Any]:
        return {}

    def move(self, action: Any) -> Move:
        if self.time == 0:
            self.right = self.is_right(action)
        return self.after_choice()

    def after_choice(self) -> Move:
        return Move(float(self.right))

    def is_right(self, action: Any) -> bool:
        lean = float(np.ravel(action)[0])
        if isinstance(self.action_space, spaces.Box) and not self.exam:
            self.cost = _COST * max(0.0, abs(lean) - _ENOUGH) ** 2
            lean = np.clip(lean / _ENOUGH, -1, 1) * _SUREST - self.np_random.uniform(-1, 1)
        return bool(lean > 0) == (_RIGHT_SIDES[self.cue] != self.mirrored)


class Bandit(Probe):
    rule = "Of two actions, the policy comes to take the one that pays."
    cause = (
        "The update has the wrong sign, or never reaches the policy: look at the sign of the loss, the optimiser's "
        "parameters, and whether policy() gives the trained network."
    )
    cues = 1


class ContextualBandit(Probe):
    rule = "The policy comes to choose by what it observes."
    cause = "Observations and actions are out of line by a step or a row, or the network ignores its input."


class DelayedReward(Probe):
    rule = "The policy gives up 0.2 now for 1 two steps later."
    cause = "Credit does not flow back: returns are summed the wrong way in time, or targets do not bootstrap."

    def after_choice(self) -> Move:
        if self.time == 2:
            return Move(float(self.right))
        return _onwards(2 * self.right + self.time, 0.2 if self.time == 0 and not self.right else 0.0)


class EpisodeBoundary(Probe):
    """The short episode pays less in all but more for each step, so it wins if value leaks in from the next one.

    It ends on the sight from which the long one is paid, so it also wins if the last observation's value leaks in. That
    value takes a while to learn, hence the longer run of exams.
    """

    rule = "The policy prefers an episode that pays 1 in three steps to one that pays 0.65 in one step."
    cause = "Value leaks across the end of an episode: a return or a target carries on past `terminated`."
    exams = 10

    def after_choice(self) -> Move:
        if not self.right:
            return Move(0.65, _FIRST_PLACE + 1)
        return Move(1.0) if self.time == 2 else _onwards(self.time)


class TimeLimit(Probe):
    """Cash 0.98 now, or walk four steps to a spring that pays 1 for ever, but is cut off after its first payment.

    Bootstrapping values the walk at 6.6 and the plain sum of an episode at 1: both walk. Only a learner that discounts
    and takes the cut-off for an ending values it at 0.66. Some episodes begin at the spring, so that its value is
    learnt even while the policy takes the cash.
    """

    rule = "The policy walks to a reward that would go on for ever, although a time limit cuts it off."
    cause = (
        "Truncation is taken as termination. At `truncated`, bootstrap from the value of `successors`. "
        "A learner with no value to bootstrap from should set gamma = 1 in its `check` preset."
    )
    walk = 4

    def first_observation(self) -> int:
        if not self.exam and self.np_random.random() < 0.5:
            self.time, self.right = self.walk, True
            return _FIRST_PLACE + self.walk - 1
        return self.cue

    def after_choice(self) -> Move:
        if not self.right:
            return Move(0.98)
        if self.time < self.walk:
            return _onwards(self.time)
        return _onwards(self.walk - 1, 1.0, truncated=True)


class ContinuousTarget(Probe):
    rule = "For each of two cues, a real-valued action between -1 and 3 comes within 0.3 of its target, 0 or 2."
    cause = "Actions are scaled twice (the core scales them from [-1, 1]), or their log-density or gradient is wrong."
    cues = 2
    passing = 0.85

    def __init__(self, actions: str = "continuous", mirrored: bool = False, exam: bool = False) -> None:
        super().__init__(actions, mirrored, exam)
        self.action_space = spaces.Box(-1, 3, (1,))

    def move(self, action: Any) -> Move:
        return Move(1 - abs(float(action[0]) - 2 * self.cue) / 2)


class UnboundedActions(Probe):
    rule = "With no bounds on a real action, the policy comes within 0.8 of a target at 2, or at -2."
    cause = "The policy squashes or clips its actions into [-1, 1]. Declare `Supports(unbounded_actions=False)`."
    cues = 1
    passing = 0.6

    def __init__(self, actions: str = "continuous", mirrored: bool = False, exam: bool = False) -> None:
        super().__init__(actions, mirrored, exam)
        self.action_space = spaces.Box(-np.inf, np.inf, (1,))

    def move(self, action: Any) -> Move:
        return Move(1 - abs(float(action[0]) - (-2 if self.mirrored else 2)) / 2)


class Memory(Probe):
    rule = "With `recurrent`, the policy acts on a cue that it saw two steps before."
    cause = "The recurrent state is not carried from step to step, or not used in learning as it was in acting."

    def move(self, action: Any) -> Move:
        return Move(float(self.is_right(action))) if self.time == 2 else _onwards(self.time)


class Masks(Probe):
    rule = "The policy never takes a masked action, and comes to take the allowed one that pays."
    cause = "The mask is applied in acting but not in learning, or it belongs to another step."

    def __init__(self, actions: str = "discrete", mirrored: bool = False, exam: bool = False) -> None:
        super().__init__(actions, mirrored, exam)
        self.action_space = spaces.Discrete(self.cues)

    def info(self) -> dict[str, Any]:
        return {"action_mask": (np.arange(self.cues) - self.cue) % self.cues < 2}

    def move(self, action: Any) -> Move:
        return Move(float(action == (self.cue + _RIGHT_SIDES[self.cue]) % self.cues))


def _show(sight: int) -> np.ndarray:
    observation = np.zeros(_SIGHTS, np.float32)
    observation[sight] = 1
    return observation

"""Environments: how they are made, wrapped and stepped in batches."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

from zoo_core.api.config import Config
from zoo_core.api.layouts import Spaces

if TYPE_CHECKING:
    import gymnasium
    from numpy import ndarray

LEARNING_BOUNDARY = "learning_boundary"
"""Set this `info` key to end the episode for learning while the game goes on."""


class Preprocessor(Config, ABC):
    """Wraps an environment. Its fields are its parameters, and it learns nothing."""

    @abstractmethod
    def wrap(self, env: gymnasium.Env, *, training: bool) -> gymnasium.Env:
        """The wrapped environment. Its spaces must not depend on `training`."""


@dataclass(frozen=True)
class EnvRequest:
    """The environment that the user asked for."""

    env: str | Callable[..., Any]
    args: Mapping[str, Any] = field(default_factory=dict)
    preprocessors: tuple[Preprocessor, ...] | None = None
    """The chain, innermost first; None while it is still to be chosen."""
    training: bool = True
    info_keys: tuple[str, ...] = ()
    """The `info` values to report with each finished episode."""
    ids: tuple[str, ...] = ()
    """In a multi-agent environment, patterns of the ids that the policy plays; with none, all."""
    max_agents: int | None = None
    """How many of those can be alive at once, if the environment does not say."""


class EnvFactory(ABC):
    """Makes environments. One with a native batch of them also defines `make_batch`."""

    restorable: ClassVar[bool] = True
    """Whether a checkpoint can bring its training environments back in mid-episode."""

    @abstractmethod
    def make(self, env: str | Callable[..., Any], args: Mapping[str, Any]) -> gymnasium.Env:
        """One environment with no preprocessing."""

    def make_batch(self, request: EnvRequest, spaces: Spaces, indices: Sequence[int], seed: int) -> VectorEnv | None:
        """Copies that already apply the request's preprocessors, or None to have the core step single ones."""
        return None


class Episode(NamedTuple):
    """A finished episode, with the raw score from beneath all preprocessing."""

    row: int
    score: float
    length: int
    info: Mapping[str, float]


class VectorEnv(ABC):
    """Copies of an environment that step together. A row is one body: one agent in one copy.

    Results are in the attributes below. They are overwritten in place by each step, so copy what you keep. A copy
    whose episode ends is reset in the same step.
    """

    pauses: ClassVar[bool] = False
    """Whether a row can be inactive in the middle of an episode."""
    spaces: Spaces
    copies: int
    rows: int
    observations: ndarray
    """[rows, ...] what to act on next."""
    masks: ndarray | None
    """[rows, options] the allowed actions for `observations`; None without masks."""
    active: ndarray
    """[rows] whether the row's next action counts."""
    rewards: ndarray
    successors: ndarray
    """[rows, ...] what the last action really led to, before any reset."""
    successor_masks: ndarray | None
    terminated: ndarray
    """[rows] nothing follows, for learning: a real ending or a learning boundary. Do not bootstrap."""
    truncated: ndarray
    """[rows] cut off, and not also terminated. Bootstrap from `successors`."""
    resets: ndarray
    """[rows] the episode really ended. Clear recurrent state."""

    @abstractmethod
    def reset(self) -> None:
        """Begin a new episode in every copy, each seeded from (run seed, copy, episode number)."""

    @abstractmethod
    def step(self, actions: ndarray) -> list[Episode]:
        """Apply [rows, width] actions; gives the episodes that finished."""

    def play(self, seeds: Sequence[int], options: Sequence[Mapping[str, Any] | None] | None = None) -> None:
        """Begin one episode in each of the first `len(seeds)` copies. A row goes inactive when its episode ends."""
        raise NotImplementedError(f"{type(self).__name__} cannot play episodes from given seeds")

    def abandon(self) -> list[Episode]:
        """After `play`, end the unfinished episodes where they stand; gives their scores so far."""
        raise NotImplementedError(f"{type(self).__name__} cannot play episodes from given seeds")

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore every copy. One that cannot be restored begins a new episode and has its `resets` flag set."""

    @abstractmethod
    def close(self) -> None: ...


class EnvSource(Protocol):
    """A picklable way to get environments, here or in a worker."""

    @property
    def spaces(self) -> Spaces: ...

    def open(self, indices: Sequence[int], *, native: bool = True) -> VectorEnv:
        """The copies with these indices, not yet reset. With `native=False` they always support `play`."""

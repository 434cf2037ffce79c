"""Environments: how they are made, wrapped and stepped in batches."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol

from zoo_core.api.config import Config
from zoo_core.api.errors import InputError
from zoo_core.api.layouts import Extra, Spaces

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
    read_as: tuple[str, ...] = ()
    """How the parts of an observation are read, as in `NetworkConfig`."""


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


class EnvCall(NamedTuple):
    """What is asked of each environment, as plain data that can go to a worker and into a checkpoint."""

    kind: Literal["call", "get", "set", "map"]
    """`map` calls a method on each tuple of `zip(*args)`. It gives None if the environment does not implement it."""
    name: str
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    remember: bool
    copies: tuple[int, ...] | None
    number: int = 0
    """If not 0, this change's place in a series. An environment that has already made it does not make it again."""


class EnvAccess(Protocol):
    """Each method reaches the copies whose indices are in `copies`, by default all. Results are in index order."""

    def call(
        self, name: str, /, *args: Any, copies: Iterable[int] | None = None, remember: bool = False, **kwargs: Any
    ) -> list[Any]:
        """Call a method of each copy. With `remember`, a resume or a lost worker's replacement calls it again."""
        return _ask(self, EnvCall("call", name, args, kwargs, remember, None), copies)

    def get_attr(self, name: str, *, copies: Iterable[int] | None = None) -> list[Any]:
        return _ask(self, EnvCall("get", name, (), {}, False, None), copies)

    def set_attr(self, name: str, value: Any, *, copies: Iterable[int] | None = None) -> None:
        """Set an attribute that each copy already has. It survives a resume and the loss of a worker."""
        _ask(self, EnvCall("set", name, (value,), {}, True, None), copies)

    def dispatch(self, request: EnvCall) -> list[tuple[int, Any]]:
        """What an implementation defines: the (copy index, result) of each environment that the request is for."""
        raise InputError(
            f"{type(self).__name__} has no single environments in which to reach {request.name!r}. "
            "Use --env-factory gymnasium."
        )


def _ask(envs: EnvAccess, request: EnvCall, copies: Iterable[int] | None) -> list[Any]:
    chosen = None if copies is None else tuple(map(int, copies))
    answers = sorted(envs.dispatch(request._replace(copies=chosen)), key=lambda answer: answer[0])
    if missing := set(chosen or ()) - {index for index, _ in answers}:
        raise InputError(f"There are no environment copies {sorted(missing)}. Give indices below `num_envs`.")
    return [result for _, result in answers]


class VectorEnv(EnvAccess, ABC):
    """Copies of an environment that step together. A row is one body: one agent in one copy.

    Results are in the attributes below. They are overwritten in place by each step, so copy what you keep. A copy
    whose episode ends is reset in the same step.
    """

    pauses: ClassVar[bool] = False
    """Whether a row can be inactive in the middle of an episode."""
    fixed_arrays: ClassVar[bool] = False
    """Whether the attributes below always stay the same arrays, so that machine code may read them by address."""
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
    extras: dict[str, ndarray]
    """[rows, ...] for each field that was given to `record_extras`."""

    def record_extras(self, fields: Mapping[str, Extra]) -> None:
        """Show these fields in `extras`. Call it before `reset` or `load_state_dict`."""
        raise InputError(
            f"{type(self).__name__} cannot record the extra fields {list(fields)} that the algorithm declares. "
            "Use --env-factory gymnasium."
        )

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
        """The copies with these indices, not yet reset. With `native=False` they always support `play`, and are
        fewer if the environment allows no more."""

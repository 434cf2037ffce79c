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
"""Set this key of `info` to end the episode for learning while the game goes on, as when a life is lost."""


class Preprocessor(Config, ABC):
    """Wraps an environment. Its fields are its parameters, and it must learn nothing, since it is not saved."""

    @abstractmethod
    def wrap(self, env: gymnasium.Env, *, training: bool) -> gymnasium.Env:
        """Return the wrapped environment. `training` is false for evaluation, and must not change the spaces."""


@dataclass(frozen=True)
class EnvRequest:
    """The environment that the user asked for."""

    env: str | Callable[..., Any]
    args: Mapping[str, Any] = field(default_factory=dict)
    preprocessors: tuple[Preprocessor, ...] | None = None
    """The preprocessors, innermost first. It is None while they are still to be chosen."""
    training: bool = True
    """Whether the environment is for training, and not for evaluation."""
    info_keys: tuple[str, ...] = ()
    """The keys of the `info` values to report with each finished episode."""
    ids: tuple[str, ...] = ()
    """In a multi-agent environment, patterns of the agent ids that the policy plays. With none, it plays them all."""
    max_agents: int | None = None
    """How many of those can be alive at once, if the environment does not say."""
    read_as: tuple[str, ...] = ()
    """How the parts of an observation are read, as in `NetworkConfig`."""


class EnvFactory(ABC):
    """Makes environments. A factory whose library steps a whole batch by itself also defines `make_batch`."""

    restorable: ClassVar[bool] = True
    """Whether a checkpoint can bring its training environments back in mid-episode."""

    @abstractmethod
    def make(self, env: str | Callable[..., Any], args: Mapping[str, Any]) -> gymnasium.Env:
        """Make one environment, with no preprocessing."""

    def make_batch(self, request: EnvRequest, spaces: Spaces, indices: Sequence[int], seed: int) -> VectorEnv | None:
        """Make copies that apply the request's preprocessors, or return None to have the core step single ones."""
        return None


class Episode(NamedTuple):
    """A finished episode."""

    row: int
    """The row of the batch in which it was played."""
    score: float
    """The sum of the environment's own rewards, before any preprocessing."""
    length: int
    info: Mapping[str, float]
    """The values at its end of the `info` keys that the run logs."""


class EnvCall(NamedTuple):
    """What `EnvAccess` asks of each environment, as plain data that can go to a worker and into a checkpoint."""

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
    """Reaches the methods and attributes of the environment's copies, wherever they run.

    Each method reaches the copies whose indices are in `copies`, and by default all. Results are in the order of the
    indices.
    """

    def call(
        self, name: str, /, *args: Any, copies: Iterable[int] | None = None, remember: bool = False, **kwargs: Any
    ) -> list[Any]:
        """Call a method of each copy. With `remember`, a resume or a lost worker's replacement calls it again."""
        return _ask(self, EnvCall("call", name, args, kwargs, remember, None), copies)

    def get_attr(self, name: str, *, copies: Iterable[int] | None = None) -> list[Any]:
        """Return an attribute of each copy."""
        return _ask(self, EnvCall("get", name, (), {}, False, None), copies)

    def set_attr(self, name: str, value: Any, *, copies: Iterable[int] | None = None) -> None:
        """Set an attribute that each copy already has. It survives a resume and the loss of a worker."""
        _ask(self, EnvCall("set", name, (value,), {}, True, None), copies)

    def dispatch(self, request: EnvCall) -> list[tuple[int, Any]]:
        """Carry out a request, and return (copy index, result) for each copy. An implementation defines only this."""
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
    """Copies of an environment that step together. Each array has a row for each agent of each copy.

    Results are in the attributes below. Each step overwrites them in place, so copy what you keep. A copy whose episode
    ends is reset in the same step.
    """

    pauses: ClassVar[bool] = False
    """Whether a row can be inactive in the middle of an episode."""
    fixed_arrays: ClassVar[bool] = False
    """Whether the attributes below always stay the same arrays, so that machine code may read them by address."""
    spaces: Spaces
    copies: int
    """How many copies of the environment there are."""
    rows: int
    """How many rows each array has. With one agent in each copy, this equals `copies`."""
    observations: ndarray
    """The [rows, ...] observations to act on next."""
    masks: ndarray | None
    """The [rows, options] flags of the actions that are allowed next, or None if there are no masks."""
    active: ndarray
    """The [rows] flags of whether the row's next action counts. They are false where no agent is to act."""
    rewards: ndarray
    """The [rows] rewards of the last step."""
    successors: ndarray
    """The [rows, ...] observations that the last action really led to, before any reset."""
    successor_masks: ndarray | None
    """The masks that go with `successors`."""
    terminated: ndarray
    """The [rows] flags of a real ending or a `LEARNING_BOUNDARY`. Do not bootstrap there."""
    truncated: ndarray
    """The [rows] flags of episodes that were cut off and not also terminated. Bootstrap from `successors` there."""
    resets: ndarray
    """The [rows] flags of episodes that really ended, so that a new one has begun. Clear recurrent state there."""
    extras: dict[str, ndarray]
    """A [rows, ...] array for each field that was given to `record_extras`."""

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
        """Take the [rows, width] actions, and return the episodes that finished."""

    def play(self, seeds: Sequence[int], options: Sequence[Mapping[str, Any] | None] | None = None) -> None:
        """Begin one episode in each of the first `len(seeds)` copies. A row goes inactive when its episode ends."""
        raise NotImplementedError(f"{type(self).__name__} cannot play episodes from given seeds")

    def abandon(self) -> list[Episode]:
        """After `play`, end the unfinished episodes where they stand, and return them with their scores so far."""
        raise NotImplementedError(f"{type(self).__name__} cannot play episodes from given seeds")

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """Return all that is needed to carry on in mid-episode."""

    @abstractmethod
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore every copy. One that cannot be restored begins a new episode and has its `resets` flag set."""

    @abstractmethod
    def close(self) -> None:
        """Close every copy."""


class EnvSource(Protocol):
    """Opens environments. It can be pickled, so that a worker can open its own."""

    @property
    def spaces(self) -> Spaces: ...

    def open(self, indices: Sequence[int], *, native: bool = True) -> VectorEnv:
        """Open the copies with these indices, without resetting them.

        With `native=False` the result always supports `play`, and has fewer copies if the environment allows no more.
        """

"""The part of an algorithm that learns, and what the core hands it."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from zoo_core.api.envs import EnvSource, Episode
from zoo_core.api.errors import InputError
from zoo_core.api.executors import Published, Workers
from zoo_core.api.layouts import ObservationLayout, Spaces
from zoo_core.api.rollout import Collector
from zoo_core.api.state import Stateful

if TYPE_CHECKING:
    import numpy as np

    from zoo_core.accel import Accelerator
    from zoo_core.api.policy import Policy
    from zoo_core.experience import Dataset


@dataclass(frozen=True, kw_only=True)
class Report:
    """What one `Trainer.step()` did."""

    env_steps: int
    """The environment steps that it took, in all copies together."""
    updates: int
    """The updates that it made."""
    episodes: Sequence[Episode] = ()
    """The training episodes that ended."""
    metrics: Mapping[str, Any] = field(default_factory=dict)
    """Numbers by tag. A tag with no slash is logged under `train/`."""

    def __post_init__(self) -> None:
        if not all(type(value) is float for value in self.metrics.values()):
            object.__setattr__(self, "metrics", {tag: _number(tag, value) for tag, value in self.metrics.items()})


def _number(tag: str, value: Any) -> Any:
    """A tensor or an array of one element as a Python number, so that a report keeps no graph alive."""
    if not hasattr(value, "shape"):
        return value
    if math.prod(value.shape) != 1:
        raise InputError(
            f"The metric {tag!r} has the shape {list(value.shape)}. Report one number, such as its .mean()."
        )
    return value.item()


class WorldInfo(Protocol):
    """What a centralised critic can be shown of a multi-agent environment, as extra fields."""

    @property
    def agents(self) -> int:
        """The length of the environment's `possible_agents`, or 0 if it has no such list."""

    def state_layout(self) -> ObservationLayout | None:
        """Return the layout of a field whose source is `state`, or None if the environment has no `state()`."""

    def observations_layout(self) -> ObservationLayout:
        """Return the layout of a field whose source is `observations`.

        It holds the observations of all the agents, and a flag for each that is alive.
        """


class Context(Protocol):
    """A trainer's view of the run. The core closes whatever it hands out."""

    spaces: Spaces
    envs: EnvSource
    """Opens environments, for a trainer that steps them itself and takes no `collector`."""
    accel: Accelerator
    """Compiles the trainer's functions."""
    seed: int
    device: str
    workers: int
    """How many workers to spread work over. It is at least 1."""
    steps: int
    """Environment steps taken before the current `step()`, or for an offline algorithm its updates."""
    total_steps: int
    """The run's budget, in the same unit as `steps`."""
    dataset: Dataset | None
    """For an offline algorithm, the episodes of `--dataset`."""

    @property
    def progress(self) -> float:
        """The share of the budget that is spent, from 0 to 1, for schedules."""

    @property
    def world(self) -> WorldInfo | None:
        """What a centralised critic can see of a multi-agent environment. It is None for any other environment."""

    def rng(self, name: str) -> np.random.Generator:
        """Return a new random generator that depends only on the run's seed and this name."""

    def new_policy(self) -> Any:
        """Build the algorithm's policy on the device, with the weights of `--init-from` if that was given."""

    def collector(self, policy: Policy, copies: int) -> Collector:
        """Return a collector that runs `policy` in `copies` environments, on the run's workers."""

    def start_workers(self, builders: Sequence[Callable[[], Any]]) -> Workers:
        """Start a worker for each builder, on the run's executor. A builder makes its worker's object."""

    def publish(self, array: np.ndarray) -> Published:
        """Share a large array that never changes with the workers."""

    def load(self, reference: Any) -> Any:
        """Return the object that a `file.py:name` or `module:name` setting names. Any other object passes through."""


class Trainer(Stateful, ABC):
    """The part of an algorithm that learns. The core owns the budget, evaluation, logs, checkpoints and signals."""

    config: Any
    """The algorithm's settings. A subclass annotates it with its own `Config`."""
    context: Context
    """The trainer's view of the run."""
    network: Any
    """The `Policy` that is being trained."""
    live_settings: ClassVar[tuple[str, ...]] = ()
    """The fields of its config that every `step()` reads afresh, which a callback may therefore change."""

    def __init__(self, config: Any, context: Context) -> None:
        self.config = config
        self.context = context

    @abstractmethod
    def step(self) -> Report:
        """Do one bounded piece of work, such as collecting a rollout and learning from it, and report on it."""

    def settings_changed(self, names: AbstractSet[str]) -> None:
        """Called on a resume, once the checkpoint is loaded, with the names of the settings that the resume changed.

        If a setting only gives saved state its first value, apply it here, or raise an `InputError` that says why not.
        """
        for base in type(self.config).__mro__:
            for name in names & vars(base).get("initial_weights", {}).keys():
                raise InputError(
                    f"{name} only sets a weight's first value, and the checkpoint has the weight as it was learnt. "
                    "Leave it as it was, or begin a new run from this one with --init-from."
                )

    def policy(self) -> Policy:
        """Return a snapshot of the policy, which further training leaves unchanged."""
        return copy.deepcopy(self.network)

    def close(self) -> None:
        """Release anything that did not come from the context."""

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
    updates: int
    episodes: Sequence[Episode] = ()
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
        """The length of `possible_agents`; 0 without that list."""

    def state_layout(self) -> ObservationLayout | None:
        """Of a field whose source is `state`. None if the environment has no `state()`."""

    def observations_layout(self) -> ObservationLayout:
        """Of a field whose source is `observations`: those of all agents, and a flag for each that is alive."""


class Context(Protocol):
    """A trainer's view of the run. The core closes whatever it hands out."""

    spaces: Spaces
    envs: EnvSource
    accel: Accelerator
    seed: int
    device: str
    workers: int
    """How many workers to spread work over; at least 1."""
    steps: int
    """Environment steps taken before the current `step()`, or for an offline algorithm its updates."""
    total_steps: int
    dataset: Dataset | None
    """For an offline algorithm, the episodes of `--dataset`."""

    @property
    def progress(self) -> float:
        """`steps / total_steps`, for schedules."""

    @property
    def world(self) -> WorldInfo | None:
        """None unless the environment is a multi-agent one."""

    def rng(self, name: str) -> np.random.Generator:
        """A new random stream that depends only on the run's seed and this name."""

    def new_policy(self) -> Any:
        """The algorithm's policy on the device, with the weights of `--init-from` if that was given."""

    def collector(self, policy: Policy, copies: int) -> Collector:
        """Runs `policy` in `copies` environments, on the run's workers."""

    def start_workers(self, builders: Sequence[Callable[[], Any]]) -> Workers:
        """One worker for each builder, on the run's executor."""

    def publish(self, array: np.ndarray) -> Published:
        """Share a large array that never changes with the workers."""

    def load(self, reference: Any) -> Any:
        """The object that a `file.py:name` or `module:name` setting refers to. Any other object passes through."""


class Trainer(Stateful, ABC):
    """An algorithm. The core owns the budget, evaluation, logs, checkpoints and signals."""

    network: Any
    """The live policy."""
    live_settings: ClassVar[tuple[str, ...]] = ()
    """The fields of its config that every `step()` reads afresh, which a callback may therefore change."""

    def __init__(self, config: Any, context: Context) -> None:
        self.config = config
        self.context = context

    @abstractmethod
    def step(self) -> Report:
        """Do one bounded piece of work: a batch, a generation, a stretch of steps."""

    def settings_changed(self, names: AbstractSet[str]) -> None:
        """A resume has loaded a checkpoint that was written under other values of these settings.

        If a setting only gives saved state its first value, apply it here, or raise an `InputError` that says why not.
        """
        for base in type(self.config).__mro__:
            for name in names & vars(base).get("initial_weights", {}).keys():
                raise InputError(
                    f"{name} only sets a weight's first value, and the checkpoint has the weight as it was learnt. "
                    "Leave it as it was, or begin a new run from this one with --init-from."
                )

    def policy(self) -> Policy:
        """A snapshot that further training leaves unchanged."""
        return copy.deepcopy(self.network)

    def close(self) -> None:
        """Release anything that did not come from the context."""

"""What planning decides. It is worked out once, before anything is written, and the rest of a run only reads it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from zoo_core.api import Config, Policy
from zoo_core.envs.source import Source
from zoo_core.experience import Dataset
from zoo_core.preprocessors.choice import Link
from zoo_core.settings.algorithms import Algorithm
from zoo_core.settings.run import RunSettings

DEFAULTS = {"steps": 100_000, "eval_episodes": 10, "eval_max_steps": 10_000}
STEPS_AN_EPISODE = 100
"""A guess, until an environment whose budget is in episodes has shown its own."""
StepUnit = Literal["step", "update"]
"""What a run's budget, its intervals and the `step` of its logs count."""


@dataclass(frozen=True)
class BodyPlan:
    """One learning agent in one environment."""

    settings: RunSettings
    """Those of a run of this body alone, with nothing left unset that it depends on."""
    algorithm: Algorithm
    config: Config
    source: Source
    """Without the other agents of its world."""
    chain: tuple[Link, ...]
    notes: tuple[str, ...]
    """What was chosen for the user, and why."""
    dataset: Dataset | None = None
    """For an offline algorithm."""


@dataclass(frozen=True)
class FrozenPlan:
    """An agent that plays a saved policy and does not learn."""

    policy: Policy
    file: bytes
    sources: Mapping[str, Source]
    """By environment."""


@dataclass(frozen=True)
class RunPlan:
    settings: RunSettings
    """As `run.json` has them."""
    agents: Mapping[str, Mapping[str, BodyPlan]]
    """Those that learn, by agent and then by environment. In a run with no roster, both names are empty."""
    frozen: Mapping[str, FrozenPlan]
    nominal_steps: int
    """Of all bodies together."""
    title: str

    @property
    def first_body(self) -> BodyPlan:
        return next(body for bodies in self.agents.values() for body in bodies.values())

    @property
    def step_unit(self) -> StepUnit:
        return "update" if self.first_body.algorithm.spec.supports.offline else "step"

    @property
    def notes(self) -> list[str]:
        return [
            f"{agent} in {env}: {note}" if agent else note
            for agent, bodies in self.agents.items()
            for env, body in bodies.items()
            for note in body.notes
        ]

"""Turns a spec into checked trials, before anything is written or trained."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zoo_core.api import InputError
from zoo_core.api.errors import blaming
from zoo_core.api.seeding import separate_globals
from zoo_core.envs.readings import FORMAT_1
from zoo_core.experiments.naming import describe, folder_name, task_name, with_objective
from zoo_core.experiments.random_play import RandomPlay
from zoo_core.experiments.spec import Entry, Spec, layered, nested
from zoo_core.registry import references
from zoo_core.settings.algorithms import Algorithm, MisfitError
from zoo_core.settings.plan import RunPlan
from zoo_core.settings.presets import shipped_presets
from zoo_core.settings.roster import AgentEntry
from zoo_core.settings.run import RunSettings, plain
from zoo_core.training.callbacks.loading import build_callbacks
from zoo_core.training.observers.group import Observers
from zoo_core.training.planning.datasets import with_default_objective
from zoo_core.training.planning.reading import as_begun
from zoo_core.training.planning.run import plan_run


@dataclass(frozen=True)
class PlannedTrial:
    name: str
    task: str
    folder: Path
    """Within the experiment's."""
    settings: RunSettings
    """Python objects included. Each run sets its own seed."""
    resolved: Mapping[str, Any]
    steps: int
    """About how many a run takes in all."""
    seeds: Sequence[int]
    random_return: float | None
    reference: float | None
    registration: Any
    """The Gymnasium registry's entry, which a worker lacks if it was made at run time."""


@dataclass(frozen=True)
class Skip:
    algorithm: str
    env: str
    reason: str


class Planner:
    def __init__(self, spec: Spec, saved: Mapping[str, Mapping[str, Any]] | None = None) -> None:
        """`saved` has the trials of the experiment that is carried on, as its record lists them."""
        self.spec, self._saved = spec, saved or {}
        self._random_play = RandomPlay()

    def plan_all(self) -> tuple[list[PlannedTrial], list[Skip]]:
        spec = self.spec
        trials: dict[Path, PlannedTrial] = {}
        skipped = []
        with blaming(spec.origin):
            for env, algorithm, point in itertools.product(spec.envs, spec.algorithms, spec.grid_points()):
                settings = layered(spec.shared, env.settings, algorithm.settings, nested(point))
                if settings.roster:
                    trial = self._plan_league(
                        settings.replace(roster=settings.roster.giving_way_to(nested(point))), point
                    )
                    trials[trial.folder] = trial
                    continue
                name, task = _names(algorithm, env, settings, point)
                try:
                    if saved := self._saved.get(f"{name} on {task}"):
                        settings = _as_saved(settings, saved)
                    trial = self.plan(name, task, settings, env.reference)
                except InputError as error:
                    if not (spec.outline.skip_unfit and isinstance(error, MisfitError)):
                        raise InputError(f"{name} on {task}: {error}") from error
                    skipped.append(
                        Skip(name, task, str(error).partition(". ")[0] + ".")
                    )  # the cause, without the remedy
                    continue
                if trials.setdefault(trial.folder, trial) is not trial:
                    raise InputError(f"{name} on {task} is listed twice. Remove one, or give each a `name`.")
            if not trials:
                reasons = "".join(f"\n  {skip.algorithm} on {skip.env}: {skip.reason}" for skip in skipped)
                raise InputError(f"No algorithm can run here.{reasons}")
        return list(trials.values()), skipped

    def plan(self, name: str, task: str, settings: RunSettings, reference: float | None) -> PlannedTrial:
        algorithm = Algorithm.find(settings.algorithm).spec
        if settings.config.get("recurrent") is True and not algorithm.supports.recurrence:
            raise MisfitError(f"{algorithm.name} has no recurrent policy. Choose an algorithm that has.")
        if (
            settings.config.get("her") is True
            and "her" not in Algorithm.find(settings.algorithm).config_class.model_fields
        ):
            raise MisfitError(f"{algorithm.name} has no replay, which her=true needs. Choose an algorithm that has.")
        plan = _checked_plan(settings)
        resolved, source = plan.settings.to_data(), plan.first_body.source
        is_played = resolved["eval_every"] and settings.env is not None
        random_return = self._random_play.of(task, resolved, lambda: source) if is_played else None
        folder = Path(folder_name(task), folder_name(name))
        # Resolved, so that a preset edited meanwhile changes no later run. A chain's objects have no resolved form.
        pinned = plan.settings.replace(preprocess=settings.preprocess or plan.settings.preprocess)
        return PlannedTrial(
            *(name, task, folder, pinned, resolved, plan.nominal_steps),
            *(self.spec.seeds, random_return, reference, source.registration),
        )

    def _plan_league(self, settings: RunSettings, point: Mapping[str, Any]) -> PlannedTrial:
        plan = _checked_plan(settings)
        assert plan.settings.roster is not None
        name = f"{'+'.join(str(agent.name) for agent in plan.settings.roster.agents)} {describe(plain(point))}".strip()
        task = "+".join(str(env.name) for env in plan.settings.roster.envs)
        if saved := self._saved.get(f"{name} on {task}"):
            pairs = zip(plan.settings.roster.agents, saved["roster"]["agents"], strict=True)
            roster = plan.settings.roster.model_copy(update={"agents": tuple(itertools.starmap(_read_as_saved, pairs))})
            plan = plan if roster == plan.settings.roster else _checked_plan(plan.settings.replace(roster=roster))
        folder, resolved = Path(folder_name(task), folder_name(name)), plan.settings.to_data()
        steps = plan.nominal_steps
        return PlannedTrial(name, task, folder, plan.settings, resolved, steps, self.spec.seeds, None, None, None)


def _as_saved(settings: RunSettings, saved: Mapping[str, Any]) -> RunSettings:
    """What a trial saved wins over today's defaults and shipped presets. An edit to a preset file still shows."""
    algorithm = Algorithm.find(settings.algorithm)
    if settings.preset in (None, "none", *shipped_presets(algorithm.spec)):
        kept = {key: saved[key] for key in ("steps", "eval_every", "eval_episodes", "eval_max_steps")}
        kept |= {"preset": saved["preset"], "preprocess": tuple(saved["preprocess"])}
        settings = settings.replace(**{key: value for key, value in kept.items() if getattr(settings, key) is None})
        keys = set(algorithm.config_class.model_fields)
    else:
        keys = {"read_as"}
    config = {key: value for key, value in saved["config"].items() if key in keys}
    if settings.init_from and settings.init_except is None:
        settings = settings.replace(init_except=tuple(saved.get("init_except") or ()))
    return as_begun(settings.replace(config=config | settings.config))


def _read_as_saved(agent: AgentEntry, saved: Mapping[str, Any]) -> AgentEntry:
    if "read_as" not in agent.config:
        return agent
    read_as = tuple(saved["config"].get("read_as", [FORMAT_1]))
    return agent.model_copy(update={"config": agent.config | {"read_as": read_as}})


def _checked_plan(settings: RunSettings) -> RunPlan:
    """Also builds what a run builds only once it has begun, so that no mistake waits for its turn."""
    plan = plan_run(settings)
    with separate_globals(0):
        for body in (next(iter(bodies.values())) for bodies in plan.agents.values()):
            body.algorithm.build_policy(body.config, body.source.spaces)
        build_callbacks(settings.callbacks)
    Observers(plan.settings)
    return plan


def _names(algorithm: Entry, env: Entry, settings: RunSettings, point: Mapping[str, Any]) -> tuple[str, str]:
    """A varied argument of the environment makes another task, and any other setting another trial."""
    of_task = ("env_args.", "eval_env_args.", *["dataset"] * (settings.env is None))
    of_env = {key: value for key, value in point.items() if key.startswith(of_task)}
    named = with_objective(f"{env.name} {describe(plain(of_env))}".strip(), settings.objective)
    task = named if env.name else task_name(with_default_objective(settings).to_data())
    own = {key: value for key, value in point.items() if key not in of_env or _overridden(key, settings)}
    found = Algorithm.find(settings.algorithm).spec.name
    qualified = isinstance(settings.algorithm, str) and not references.is_local("algorithm", settings.algorithm)
    return f"{algorithm.name or (settings.algorithm if qualified else found)} {describe(plain(own))}".strip(), task


def _overridden(key: str, settings: RunSettings) -> bool:
    """Whether this argument is varied in training only."""
    return key.startswith("env_args.") and key.removeprefix("env_args.") in settings.eval_env_args

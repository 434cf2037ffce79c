"""Resolves and checks a user's settings before anything is written or trained."""

import collections
import contextlib
import dataclasses

import torch

from zoo_core.api import InputError
from zoo_core.registry import references
from zoo_core.settings.examining import Examiner
from zoo_core.settings.objective import Objective
from zoo_core.settings.plan import RunPlan
from zoo_core.settings.run import RunSettings
from zoo_core.storage.folder import RunFolder
from zoo_core.training.planning import roster
from zoo_core.training.planning.agents import in_body, plan_agent
from zoo_core.training.planning.datasets import with_dataset_checked, with_dataset_loaded
from zoo_core.training.planning.fine_tuning import with_saved_network
from zoo_core.training.planning.frozen import plan_frozen
from zoo_core.training.planning.memory import check_memory
from zoo_core.training.planning.placement import place
from zoo_core.training.planning.reading import as_begun

_EVALUATIONS = 20
_LEAST_EVAL_INTERVAL = 2_000
_LEAST_UPDATES_BETWEEN_EVALS = 500


def plan_run(settings: RunSettings, begun: RunFolder | None = None) -> RunPlan:
    """A run that has `begun` already has its networks, and its own copies of the frozen policies."""
    _check_device(settings.device)
    settings = _measuring_objective(with_dataset_checked(roster.completed(settings), begun is None))
    learning = roster.learning_bodies(settings)
    for name, bodies in learning.items():
        for env, own in bodies.items():
            with in_body(name, env):
                bodies[env] = with_saved_network(own) if begun is None else as_begun(own)
    with contextlib.ExitStack() as closing:
        examiners = collections.defaultdict[str, Examiner](lambda: closing.enter_context(Examiner()))
        agents = {name: plan_agent(name, bodies, examiners, begun is None) for name, bodies in learning.items()}
        frozen = plan_frozen(settings, agents, examiners, begun)
    settings = roster.resolved(settings, agents)

    total = roster.nominal_steps(settings)
    plans = [body for bodies in agents.values() for body in bodies.values()]
    if Objective.parse(settings.objective).figure == "rating" and (settings.roster or not plans[0].source.plays_itself):
        raise InputError(
            "The objective `rating` is for one algorithm that plays itself in a turn-based game, with no list of "
            "`agents`. Use --objective return."
        )
    # One of each for the whole run. A preset that shortens evaluations does so because they are dear.
    shared = {key: min(getattr(body.settings, key) for body in plans) for key in ("eval_episodes", "eval_max_steps")}
    offline = plans[0].algorithm.spec.supports.offline
    interval = max(total // _EVALUATIONS, _LEAST_UPDATES_BETWEEN_EVALS if offline else _LEAST_EVAL_INTERVAL)
    shared["eval_every"] = interval if settings.eval_every is None else settings.eval_every
    if any(body.source.cannot_copy for body in plans) and not offline:
        shared["eval_every"] = 0
    settings, placements = place(settings.replace(**shared), agents)
    for name, own_plans in agents.items():
        for env, body in own_plans.items():
            placed = dataclasses.replace(body, settings=body.settings.replace(**shared, **placements[name]))
            own_plans[env] = with_dataset_loaded(placed)
    task = "dataset" if settings.env is None else references.short_name(settings.env)
    title = "-".join(agents) or f"{plans[0].algorithm.spec.name}-{task}"
    check_memory(plan := RunPlan(settings, agents, frozen, total, title))
    return plan


def _measuring_objective(settings: RunSettings) -> RunSettings:
    if settings.objective and settings.eval_every == 0:
        raise InputError("--objective is measured in evaluations. Remove it, or remove --eval-every 0.")
    key = Objective.parse(settings.objective).info_key
    return settings.replace(log_info=(*settings.log_info, key)) if key and key not in settings.log_info else settings


def _check_device(device: str) -> None:
    try:
        torch.zeros(1, device=device).tolist()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0].rstrip(".")
        raise InputError(f"The device {device!r} cannot be used: {reason}. Use --device cpu.") from error

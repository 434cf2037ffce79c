"""What a dataset, or the lack of an environment, means for a run."""

import dataclasses
import logging

from zoo_core.api import InputError
from zoo_core.datasets.episodes import RawDataset
from zoo_core.datasets.loading import load_dataset, require_single
from zoo_core.datasets.reading import ENV_ORIGIN, open_dataset, recorded_env
from zoo_core.experience import Dataset, ReplayConfig
from zoo_core.registry import references
from zoo_core.settings.algorithms import Algorithm, MisfitError
from zoo_core.settings.objective import Objective
from zoo_core.settings.plan import BodyPlan
from zoo_core.settings.run import RunSettings, plain

_log = logging.getLogger("zoo")
_HELD_OUT_LOSS = "min:held_out/loss"
_NEED_AN_ENVIRONMENT = {
    "render": "--render",
    "log_info": "--log-info",
    "env_args": "--env-arg",
    "eval_env_args": "--eval-env-arg",
}


def with_dataset_checked(settings: RunSettings, fresh: bool) -> RunSettings:
    """Before any environment is made. The dataset becomes a path that works from any folder."""
    has_env, objective = settings.env is not None or settings.roster is not None, Objective.parse(settings.objective)
    if has_env and objective.is_held_out:
        raise InputError(f"{objective.figure} is the objective of a run with no environment. Use --objective return.")
    if settings.roster is not None:
        for spec in (Algorithm.find(agent.algorithm).spec for agent in settings.roster.agents if agent.algorithm):
            if spec.supports.offline:
                raise InputError(f"{spec.name} trains alone. Give its run to an agent as `policy` or `init_from`.")
        return settings
    algorithm = Algorithm.find(settings.algorithm)
    name, offline = algorithm.spec.name, algorithm.spec.supports.offline
    if settings.dataset is None:
        if offline:
            raise MisfitError(f"{name} learns from a dataset. Give one with --dataset; `zoo record` makes them.")
        return settings
    if not (offline or issubclass(algorithm.config_class, ReplayConfig)):
        raise MisfitError(
            f"{name} has no replay for a dataset to fill. Train an offline algorithm on the data, and start from "
            "that run with --init-from."
        )
    if not has_env:
        if not offline:
            raise MisfitError(f"{name} goes on learning in an environment. Give one, or choose an offline algorithm.")
        for flag in (flag for key, flag in _NEED_AN_ENVIRONMENT.items() if getattr(settings, key)):
            raise InputError(f"{flag} needs an environment. Give one, or leave that out.")
        if settings.objective and not objective.is_held_out:
            raise InputError(f"The objective {objective} needs an environment. Give one, or use {_HELD_OUT_LOSS}.")
        settings = with_default_objective(settings)
    if offline and settings.eval_every == 0 and settings.stop_at_return is not None:
        raise InputError(f"{name} is judged only in evaluations. Remove --stop-at-return, or --eval-every 0.")
    if isinstance(settings.dataset, str) and (offline or fresh):
        return settings.replace(dataset=open_dataset(settings.dataset).name)
    return settings


def with_default_objective(settings: RunSettings) -> RunSettings:
    unset = settings.env is None and settings.objective is None and settings.eval_every != 0
    return settings.replace(objective=_HELD_OUT_LOSS) if unset else settings


def with_dataset_loaded(body: BodyPlan) -> BodyPlan:
    """A replay buffer's dataset is read only when it is filled, since a resume has no need of it."""
    if body.settings.dataset is None:
        return body
    require_single(body.source)
    if not body.algorithm.spec.supports.offline:
        return body
    data, notes = read_dataset(body)
    return dataclasses.replace(body, dataset=data, notes=(*body.notes, *notes))


def read_dataset(body: BodyPlan) -> tuple[Dataset, list[str]]:
    """With notes on it for the user."""
    settings, spec = body.settings, body.algorithm.spec
    dataset = open_dataset(settings.dataset)
    data, scores, lacks_masks = load_dataset(dataset, body.source, ", ".join(link.name for link in body.chain))
    if lacks_masks:
        lack = f"The environment has action masks, but {dataset.name} holds none"
        remedy = "`zoo record` keeps them, and so does Minari's DataCollector with record_infos=True."
        if not spec.supports.offline:
            raise InputError(f"{lack}, so {spec.name} would bootstrap from forbidden actions. {remedy}")
        _log.warning(f"{lack}, so in training every action counts as allowed. {remedy}")
    notes = [
        f"Dataset: {len(scores):,} episodes and {len(data):,} steps, with a mean return of {scores.mean():,.2f} "
        f"(from {scores.min():,.2f} to {scores.max():,.2f})"
    ]
    if body.source.spaces.observation.has_images and dataset.metadata.get("jpeg_encoding"):
        notes.append("This dataset stores images of 32x32 or more as JPEG, so they differ a little from live ones.")
    if settings.env is None:
        origin = recorded_env(dataset)[0]
        hint = f" The dataset names {origin!r}; give that as the environment to get returns." if origin else ""
        notes.append(f"With no environment, policies are judged on held-out episodes.{hint}")
    else:
        _warn_of_another_env(dataset, body)
    return data, notes


def _warn_of_another_env(dataset: RawDataset, body: BodyPlan) -> None:
    """Equal spaces do not make equal dynamics."""
    (origin, recorded), registration = recorded_env(dataset), body.source.registration
    if origin is None or (registration is None) != (ENV_ORIGIN in dataset.metadata):
        return  # an id and the name of a class may well stand for the same environment
    name = references.short_name(body.source.request.env) if registration is None else registration.id
    if origin != name:
        _log.warning(f"The dataset was recorded in {origin!r}, and this run's environment is {name}.")
        return
    own = plain({**getattr(registration, "kwargs", {}), **body.settings.env_args})
    for key in sorted({*own, *recorded} - {"render_mode", "max_episode_steps"}):
        if own.get(key) != recorded.get(key):
            was, now = (repr(side[key]) if key in side else "unset" for side in (recorded, own))
            _log.warning(f"The dataset was recorded with the argument {key!r} {was}, and in this run it is {now}.")

"""Resolves and checks a user's settings before anything is written or trained."""

import contextlib
import dataclasses
from dataclasses import dataclass
from typing import Any

import torch

from zoo_core.api import Config, EnvFactory, EnvRequest, InputError
from zoo_core.api.seeding import derive_seed, separate_globals
from zoo_core.envs.source import Source
from zoo_core.preprocessors.choice import Link, build_chain, choose
from zoo_core.registry import references
from zoo_core.registry.discovery import installed
from zoo_core.runs.algorithms import Algorithm, MisfitError, misfit
from zoo_core.runs.placement import place
from zoo_core.runs.presets import find_preset
from zoo_core.runs.settings import RunSettings

DEFAULT_FACTORY = "gymnasium"
DEFAULTS = {"steps": 100_000, "eval_episodes": 10, "eval_max_steps": 10_000}
_EVALUATIONS = 20
_LEAST_EVAL_INTERVAL = 2_000


@dataclass(frozen=True)
class Plan:
    settings: RunSettings
    """With nothing left unset that the run depends on."""
    algorithm: Algorithm
    config: Config
    source: Source
    chain: tuple[Link, ...]
    notes: tuple[str, ...]
    """What was chosen for the user, and why."""


def make_plan(settings: RunSettings) -> Plan:
    algorithm = Algorithm.find(settings.algorithm)
    spec, wanted = algorithm.spec, settings.preset
    _check_device(settings.device)
    env_id = settings.env.rpartition(":")[2] if isinstance(settings.env, str) else ""
    reason = "as asked"
    given = [*settings.env_args, *settings.config, *(() if settings.preprocess is None else ["preprocess"])]
    if preset := find_preset(spec, wanted, env_id, given=given):
        reason = reason if settings.preprocess is not None else "from the preset"
        settings = preset[1].apply(settings)

    request = EnvRequest(references.absolute(settings.env), settings.env_args, info_keys=settings.log_info)
    factory = find_factory(request, settings.env_factory)
    with separate_globals(0), contextlib.closing(factory.make(request.env, request.args)) as raw:
        items = settings.preprocess
        if items is None:
            name, reason = choose(raw)
            items = (name,)
        chain = build_chain(items)
        request = dataclasses.replace(request, preprocessors=tuple(link.preprocessor for link in chain))
        factory_name = settings.env_factory or _choose_factory(request)
        source = Source.examine(_factory(factory_name), request, derive_seed(settings.seed, "envs"), raw)
    if problem := misfit(spec, source.spaces):
        raise MisfitError(problem)

    if not preset and (preset := find_preset(spec, wanted, env_id, [link.name for link in chain], given)):
        settings = preset[1].apply(settings)
    config = algorithm.config_class.parse(settings.config, spec.name)
    settings = settings.replace(**{key: value for key, value in DEFAULTS.items() if getattr(settings, key) is None})
    if settings.eval_every is None:
        settings = settings.replace(eval_every=max((settings.steps or 0) // _EVALUATIONS, _LEAST_EVAL_INTERVAL))
    settings = settings.replace(
        config={name: getattr(config, name) for name in type(config).model_fields},
        preset=preset[0] if preset else "none",
        preprocess=tuple(link.text for link in chain),
        env_factory=factory_name,
    )
    settings = place(settings, algorithm, config, source)
    notes = [
        f"Preset: {settings.preset}",
        f"Preprocessors: {', '.join(link.text for link in chain) or 'none'} ({reason})",
    ]
    if source.unsaved_wrappers:
        notes.append(
            f"The environment has state_dict() but its wrappers {', '.join(source.unsaved_wrappers)} do not, so a "
            "resume is exact only if they keep no state. Give them state_dict() and load_state_dict()."
        )
    if not source.factory.restorable:
        notes.append(
            f"The {factory_name} environments cannot be saved, so a resume will begin new episodes. "
            f"--env-factory {DEFAULT_FACTORY} makes it exact."
        )
    return Plan(settings, algorithm, config, source, chain, tuple(notes))


def open_source(request: EnvRequest, factory_name: Any = None) -> Source:
    """A source for a request whose preprocessors are known."""
    factory = find_factory(request, factory_name)
    with contextlib.closing(factory.make(request.env, request.args)) as raw:
        return Source.examine(factory, request, 0, raw)


def find_factory(request: EnvRequest, name: Any = None) -> EnvFactory:
    """The named factory, or with no name the one that suits the request."""
    return _factory(name or _choose_factory(request))


def _choose_factory(request: EnvRequest) -> str:
    entries = installed().entries("env factory")
    found = [entry for entry in entries if entry.spec.rule and references.load(entry.spec.rule)(request)]
    if len(found) > 1:
        names = " and ".join(entry.qualified_name for entry in found)
        raise InputError(f"The env factories {names} both match this environment. Choose with --env-factory.")
    return installed().shortest_name(found[0]) if found else DEFAULT_FACTORY


def _factory(reference: Any) -> EnvFactory:
    target = references.find_target("env factory", reference)
    factory = target() if isinstance(target, type) else target
    if not isinstance(factory, EnvFactory):
        raise InputError(f"{reference!r} is not an env factory. Subclass zoo_core.api.EnvFactory.")
    return factory


def _check_device(device: str) -> None:
    try:
        torch.zeros(1, device=device).tolist()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0].rstrip(".")
        raise InputError(f"The device {device!r} cannot be used: {reason}. Use --device cpu.") from error

"""Resolves and checks a user's settings before anything is written or trained."""

import contextlib
import dataclasses
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium
import torch

from zoo_core.api import Config, EnvFactory, EnvRequest, InputError
from zoo_core.api.seeding import derive_seed, separate_globals
from zoo_core.envs.gymnasium_factory import MultiAgentError
from zoo_core.envs.source import Source
from zoo_core.envs.worlds.pettingzoo import World
from zoo_core.envs.worlds.source import WorldSource, first_seat, matching_ids
from zoo_core.preprocessors.choice import Link, build_chain, choose
from zoo_core.registry import references
from zoo_core.registry.discovery import installed
from zoo_core.runs.algorithms import Algorithm, MisfitError, misfit
from zoo_core.runs.placement import place
from zoo_core.runs.presets import find_preset
from zoo_core.runs.settings import RunSettings

DEFAULT_FACTORY = "gymnasium"
MULTI_AGENT_FACTORY = "pettingzoo"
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

    @property
    def title(self) -> str:
        return f"{self.algorithm.spec.name}-{references.short_name(self.settings.env)}"

    @property
    def nominal_steps(self) -> int:
        return self.settings.steps or 0


class Examined(NamedTuple):
    source: Source
    chain: tuple[Link, ...]
    factory_name: Any
    reason: str
    """Why the chain was chosen, if it was not given."""


def make_plan(settings: RunSettings) -> Plan:
    if settings.algorithm is None or settings.env is None:
        raise InputError("A run needs an algorithm and an environment, or `agents` and `envs`.")
    algorithm = Algorithm.find(settings.algorithm)
    spec, wanted = algorithm.spec, settings.preset
    _check_device(settings.device)
    env_id = settings.env if isinstance(settings.env, str) else ""
    reason = "as asked"
    given = [*settings.env_args, *settings.config, *(() if settings.preprocess is None else ["preprocess"])]
    if preset := find_preset(spec, wanted, env_id, given=given):
        reason = reason if settings.preprocess is not None else "from the preset"
        settings = preset[1].apply(settings)

    source, chain, factory_name, chosen_because = examine_env(settings)
    reason = chosen_because or reason
    if problem := misfit(spec, source.spaces):
        raise MisfitError(problem)

    if not preset and (preset := find_preset(spec, wanted, env_id, [link.name for link in chain], given)):
        settings = preset[1].apply(settings)
    config = algorithm.config_class.parse(settings.config, spec.name)
    settings = settings.replace(**{key: value for key, value in DEFAULTS.items() if getattr(settings, key) is None})
    if settings.eval_every is None:
        settings = settings.replace(eval_every=eval_interval(settings.steps or 0))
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
    if source.plays_itself:
        notes.append("A turn-based game: the policy plays earlier snapshots of itself, and is evaluated against chance")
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


def eval_interval(steps: int) -> int:
    return max(steps // _EVALUATIONS, _LEAST_EVAL_INTERVAL)


def examine_env(settings: RunSettings, ids_optional: bool = False) -> Examined:
    """With `ids_optional`, an environment that has just one agent passes over `ids`."""
    env, reason = references.absolute(settings.env), ""
    request = EnvRequest(env, settings.env_args, None, True, settings.log_info, settings.ids, settings.max_agents)
    with separate_globals(0), _opened(request, settings.env_factory) as (raw, factory_name):
        if not isinstance(raw, World) and request.ids:
            if not ids_optional:
                raise InputError("`ids` chooses among the agents of a multi-agent environment. Leave it out here.")
            request = dataclasses.replace(request, ids=())
        if (items := settings.preprocess) is None:
            name, reason = choose(first_seat(raw, request.ids) if isinstance(raw, World) else raw)
            items = (name,)
        chain = build_chain(items)
        request = dataclasses.replace(request, preprocessors=tuple(link.preprocessor for link in chain))
        factory_name = factory_name or _choose_factory(request)
        source = _examine(_factory(factory_name), request, derive_seed(settings.seed, "envs"), raw)
    return Examined(source, chain, factory_name, reason)


def open_source(request: EnvRequest, factory_name: Any = None) -> Source:
    """A source for a request whose preprocessors are known."""
    with _opened(request, factory_name) as (raw, factory_name):
        return _examine(find_factory(request, factory_name), request, 0, raw)


def ids_in_world(settings: RunSettings) -> list[Hashable]:
    """Those that `settings.ids` matches in a multi-agent environment, whatever their spaces."""
    request = EnvRequest(references.absolute(settings.env), settings.env_args)
    with separate_globals(0), _opened(request, settings.env_factory) as (raw, _):
        assert isinstance(raw, World)
        raw.reset(seed=0)
        return matching_ids(raw, settings.ids)


def _examine(factory: EnvFactory, request: EnvRequest, seed: int, raw: gymnasium.Env) -> Source:
    return (WorldSource if isinstance(raw, World) else Source).examine(factory, request, seed, raw)


@contextlib.contextmanager
def _opened(request: EnvRequest, factory_name: Any) -> Iterator[tuple[gymnasium.Env, Any]]:
    """One raw environment, and its factory's name if that is settled."""
    try:
        raw = find_factory(request, factory_name).make(request.env, request.args)
    except MultiAgentError:
        if factory_name is not None:
            raise
        factory_name = MULTI_AGENT_FACTORY
        raw = _factory(factory_name).make(request.env, request.args)
    with contextlib.closing(raw):
        yield raw, factory_name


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

"""Finds the factory for an environment, makes one and learns what it is like."""

import contextlib
import dataclasses
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import gymnasium

from zoo_core.api import EnvFactory, EnvRequest, InputError
from zoo_core.api.seeding import derive_seed, separate_globals
from zoo_core.envs.gymnasium_factory import MultiAgentError
from zoo_core.envs.source import Source
from zoo_core.envs.worlds.pettingzoo import World
from zoo_core.envs.worlds.source import WorldSource, first_seat, matching_ids
from zoo_core.preprocessors.choice import Link, build_chain, choose
from zoo_core.registry import references
from zoo_core.registry.discovery import installed
from zoo_core.settings.run import RunSettings

DEFAULT_FACTORY = "gymnasium"
MULTI_AGENT_FACTORY = "pettingzoo"


class Examined(NamedTuple):
    source: Source
    chain: tuple[Link, ...]
    factory_name: Any
    reason: str
    """Why the chain was chosen, if it was not given."""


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

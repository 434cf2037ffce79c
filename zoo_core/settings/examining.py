"""Finds the factory for an environment, makes one and learns what it is like."""

import contextlib
import dataclasses
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium

from zoo_core.api import EnvFactory, EnvRequest, InputError, NetworkConfig, RunError
from zoo_core.api.seeding import derive_seed, separate_globals
from zoo_core.datasets.playback import stand_in
from zoo_core.datasets.reading import open_dataset
from zoo_core.envs.given.batches import Batch
from zoo_core.envs.given.instances import as_maker
from zoo_core.envs.given.source import BatchSource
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


class Examiner(contextlib.ExitStack):
    """Examines one environment, with one set of arguments, for all the agents in it.

    A world is made once. Another environment is made once for each chain, since a preprocessor may change it.
    """

    def __init__(self) -> None:
        super().__init__()
        self._world: tuple[World, Any] | None = None
        self._maker: Any = None
        self._by_chain: list[tuple[Any, Examined]] = []

    def examine(self, settings: RunSettings, ids_optional: bool = False) -> Examined:
        """With `ids_optional`, an environment that has just one agent passes over `ids`."""
        wanted = settings.preprocess, asked_readings(settings.config)
        found = next((found for asked, found in self._by_chain if asked == wanted), None)
        found = found or self._examine(settings)
        if isinstance(found.source, WorldSource):
            return found
        if settings.ids and not ids_optional:
            raise InputError("`ids` chooses among the agents of a multi-agent environment. Leave it out here.")
        self._by_chain.append((wanted, found))
        return found._replace(source=dataclasses.replace(found.source, seed=derive_seed(settings.seed, "envs")))

    def open_source(self, request: EnvRequest, factory_name: Any = None) -> Source:
        """A source for a request whose preprocessors are known."""
        request = dataclasses.replace(request, env=as_maker(request.env))
        with self._raw(request, factory_name) as (raw, factory_name):
            return _source(find_factory(request, factory_name), request, 0, raw)

    def ids_matching(self, patterns: Sequence[str]) -> list[Hashable]:
        """In a world that has been examined, whatever their spaces."""
        assert self._world is not None
        with separate_globals(0):
            self._world[0].reset(seed=0)
            return matching_ids(self._world[0], patterns)

    def _examine(self, settings: RunSettings) -> Examined:
        if self._maker is None and settings.env is None:
            self._maker = stand_in(open_dataset(settings.dataset))
        self._maker = self._maker or as_maker(references.absolute(settings.env))
        env, reason = self._maker, ""
        request = EnvRequest(env, settings.env_args, None, True, settings.log_info, settings.ids, settings.max_agents)
        request = dataclasses.replace(request, read_as=asked_readings(settings.config))
        with separate_globals(0), self._raw(request, settings.env_factory) as (raw, factory_name):
            if not isinstance(raw, World):
                request = dataclasses.replace(request, ids=())
            if (items := settings.preprocess) is None and isinstance(raw, Batch):
                items, reason = ("none",), "it is a batch"
            elif items is None:
                name, reason = choose(first_seat(raw, request.ids) if isinstance(raw, World) else raw)
                items = (name,)
            chain = build_chain(items)
            request = dataclasses.replace(request, preprocessors=tuple(link.preprocessor for link in chain))
            factory_name = factory_name or choose_factory(request)
            source = _source(_factory(factory_name), request, derive_seed(settings.seed, "envs"), raw)
        return Examined(source, chain, factory_name, reason)

    @contextlib.contextmanager
    def _raw(self, request: EnvRequest, factory_name: Any) -> Iterator[tuple[gymnasium.Env, Any]]:
        """The raw environment, and its factory's name if that is settled."""
        raw, factory_name = self._world or _make(request, factory_name)
        if self._world is None and isinstance(raw, World):
            self._world = raw, factory_name
            self.callback(raw.close)
        with contextlib.nullcontext() if self._world else contextlib.closing(raw):
            try:
                yield raw, factory_name
            except RunError as error:  # nothing has run yet
                raise InputError(str(error)) from error


def asked_readings(config: Mapping[str, Any]) -> tuple[str, ...]:
    return NetworkConfig.parse({"read_as": config.get("read_as", ())}, "network").read_as


def examine_env(settings: RunSettings) -> Examined:
    with Examiner() as examiner:
        return examiner.examine(settings)


def open_source(request: EnvRequest, factory_name: Any = None) -> Source:
    with Examiner() as examiner:
        return examiner.open_source(request, factory_name)


def _source(factory: EnvFactory, request: EnvRequest, seed: int, raw: gymnasium.Env) -> Source:
    kind = WorldSource if isinstance(raw, World) else BatchSource if isinstance(raw, Batch) else Source
    return kind.examine(factory, request, seed, raw)


def _make(request: EnvRequest, factory_name: Any) -> tuple[gymnasium.Env, Any]:
    try:
        return find_factory(request, factory_name).make(request.env, request.args), factory_name
    except MultiAgentError:
        if factory_name is not None:
            raise
        return _factory(MULTI_AGENT_FACTORY).make(request.env, request.args), MULTI_AGENT_FACTORY


def find_factory(request: EnvRequest, name: Any = None) -> EnvFactory:
    """The named factory, or with no name the one that suits the request."""
    return _factory(name or choose_factory(request))


def choose_factory(request: EnvRequest) -> str:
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

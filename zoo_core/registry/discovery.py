"""Finds installed plugins through their entry points, one at a time so that a broken one harms no other."""

import functools
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import Distribution, EntryPoint, entry_points
from typing import Any

import pluggy

from zoo_core.api import hooks, specs
from zoo_core.api.errors import InputError, unknown

GROUP = "zoo.plugins"
CORE = "zoo_core"
KINDS: dict[str, tuple[str, type[specs.Spec]]] = {
    "algorithm": ("zoo_algorithms", specs.AlgorithmSpec),
    "preprocessor": ("zoo_preprocessors", specs.PreprocessorSpec),
    "env factory": ("zoo_env_factories", specs.EnvFactorySpec),
    "env package": ("zoo_env_packages", specs.EnvPackageSpec),
    "encoder": ("zoo_encoders", specs.EncoderSpec),
    "executor": ("zoo_executors", specs.ExecutorSpec),
    "observer": ("zoo_observers", specs.ObserverSpec),
    "callback": ("zoo_callbacks", specs.CallbackSpec),
}


@dataclass(frozen=True)
class Entry:
    kind: str
    spec: Any
    distribution: str

    @property
    def qualified_name(self) -> str:
        return f"{self.distribution}:{self.spec.name}"


@dataclass(frozen=True)
class BrokenPlugin:
    name: str
    distribution: str
    error: str


class Registry:
    def __init__(self, points: Iterable[EntryPoint]) -> None:
        self._entries: list[Entry] = []
        self.broken: list[BrokenPlugin] = []
        for point in sorted(set(points), key=lambda point: (point.name, _distribution(point))):
            try:
                self._entries += _load(point)
            except (Exception, SystemExit) as error:
                reason = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
                self.broken.append(BrokenPlugin(point.name, _distribution(point), reason))

    def entries(self, kind: str) -> list[Entry]:
        return sorted((entry for entry in self._entries if entry.kind == kind), key=lambda entry: entry.spec.name)

    def providers(self, kind: str, name: str) -> list[Entry]:
        """The entries that `name` or `distribution:name` could mean."""
        distribution, _, bare = name.rpartition(":")
        return [
            entry
            for entry in self.entries(kind)
            if entry.spec.name == bare and _normalise(distribution) in ("", entry.distribution)
        ]

    def find(self, kind: str, name: str) -> Entry:
        found = self.providers(kind, name)
        if len(found) > 1:
            choices = " or ".join(entry.qualified_name for entry in found)
            raise InputError(f"More than one plugin provides the {kind} {name!r}. Write {choices} to choose.")
        if not found:
            error = unknown(kind, name, [entry.spec.name for entry in self.entries(kind)])
            raise InputError(f"{error}{self.failures()}")
        return found[0]

    def failures(self) -> str:
        """A sentence on each broken plugin, to follow a message about a name that was not found."""
        return "".join(f" The plugin {plugin.name} did not load: {plugin.error}" for plugin in self.broken)

    def shortest_name(self, entry: Entry) -> str:
        return entry.spec.name if len(self.providers(entry.kind, entry.spec.name)) == 1 else entry.qualified_name


def installed() -> Registry:
    """The installed plugins. `ZOO_PLUGINS`, a list of entry-point or distribution names, limits which load."""
    return _installed(os.environ.get("ZOO_PLUGINS"))


@functools.cache
def _installed(only: str | None) -> Registry:
    points = list(entry_points(group=GROUP))
    if only is not None:
        wanted = {_normalise(name.strip()) for name in only.split(",")}
        points = [p for p in points if p.name == CORE or wanted & {_normalise(p.name), _distribution(p)}]
    return Registry(points)


def _load(point: EntryPoint) -> list[Entry]:
    manifest = point.load()
    version = getattr(manifest, "API_VERSION", None)
    if not isinstance(version, int):
        raise InputError(f"Its manifest states no API version. Add `API_VERSION = {hooks.API_VERSION}` to it.")
    if version > hooks.API_VERSION:
        raise InputError(
            f"It needs plugin API {version}, and this zoo-core has API {hooks.API_VERSION}. Upgrade zoo-core."
        )
    manager = pluggy.PluginManager("zoo")
    manager.add_hookspecs(hooks)
    manager.register(manifest, name=point.name)
    manager.check_pending()
    entries = []
    for kind, (hook, spec_type) in KINDS.items():
        for spec in (spec for result in getattr(manager.hook, hook)() for spec in result):
            if not isinstance(spec, spec_type):
                raise InputError(f"Its {hook} gave a {type(spec).__name__}, not a {spec_type.__name__}.")
            entries.append(Entry(kind, spec, _distribution(point)))
    return entries


def _distribution(point: EntryPoint) -> str:
    return _name_of(point.dist) if point.dist else _normalise(point.name)


@functools.lru_cache(maxsize=64)
def _name_of(distribution: Distribution) -> str:
    return _normalise(distribution.name)  # which parses all its metadata each time


def _normalise(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()

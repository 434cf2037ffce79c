"""Chooses the chain for an environment: the explicit setting, then an id pattern, then a rule on the spaces."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import gymnasium

from zoo_core.api import InputError, Preprocessor, ZooError
from zoo_core.registry import references
from zoo_core.registry.discovery import Registry, installed
from zoo_core.registry.text import format_call, parse_call


class PlainWrapper(Preprocessor):
    """A Gymnasium wrapper, or any function from an environment to an environment, as a link of a chain."""

    target: Any
    arguments: dict[str, Any]

    def wrap(self, env: gymnasium.Env, *, training: bool) -> gymnasium.Env:
        name = references.short_name(self.target)
        try:
            wrapped = self.target(env, **self.arguments)
        except ZooError:
            raise
        except Exception as error:
            raise InputError(
                f"{name} could not wrap the environment: {type(error).__name__}: {str(error).rstrip('.')}. It is "
                f"called with the environment and its keyword arguments, which are written as {name}(key=value)."
            ) from error
        if not isinstance(wrapped, gymnasium.Env):
            raise InputError(
                f"{name} gave a {type(wrapped).__name__}. A wrapper must give a gymnasium.Env, and a preprocessor "
                "must subclass zoo_core.api.Preprocessor."
            )
        return wrapped


@dataclass(frozen=True)
class Link:
    """One preprocessor of a chain."""

    name: str
    preprocessor: Preprocessor

    @property
    def text(self) -> str:
        """The saved form. It spells out every parameter, so that a later change of default cannot alter a run."""
        if references.is_placeholder(self.name):
            return self.name
        if isinstance(self.preprocessor, PlainWrapper):
            return format_call(self.name, self.preprocessor.arguments)
        return format_call(self.name, self.preprocessor.model_dump(mode="json"))

    @property
    def item(self) -> Any:
        """What `build_chain` makes this link of again."""
        return self.preprocessor if references.is_placeholder(self.name) else self.text


def build_chain(items: Sequence[Any]) -> tuple[Link, ...]:
    """Links from names such as `frame-stack(frames=4)`, or from preprocessor objects and wrapper classes."""
    return tuple(_link(item) for item in items)


def choose(env: gymnasium.Env, registry: Registry | None = None) -> tuple[str, str]:
    """The name of the preprocessor that suits a raw environment, and why."""
    registry = registry or installed()
    env_id = env.spec.id if env.spec else ""
    entries = registry.entries("preprocessor")
    by_id = [entry for entry in entries if any(fnmatchcase(env_id, pattern) for pattern in entry.spec.ids)]
    by_rule = [entry for entry in entries if entry.spec.rule and not entry.spec.ids]
    for candidates, ground in ((by_id, f"the id {env_id}"), (by_rule, "the spaces")):
        found = [entry for entry in candidates if not entry.spec.rule or references.load(entry.spec.rule)(env)]
        if len(found) > 1:
            names = " and ".join(entry.qualified_name for entry in found)
            raise InputError(f"The preprocessors {names} both match {ground}. Choose with --preprocess.")
        if found:
            detail = f": {found[0].spec.matches}" if found[0].spec.matches else ""
            return registry.shortest_name(found[0]), f"it matches {ground}{detail}"
    return "none", "no preprocessor matches the id or the spaces"


def _link(item: Any) -> Link:
    name, values = parse_call(item) if isinstance(item, str) else (item, {})
    target = references.find_target("preprocessor", name)
    if isinstance(target, type) and issubclass(target, Preprocessor):
        target = target.parse(values, str(name))
    elif callable(target) and not isinstance(target, Preprocessor):
        target = PlainWrapper(target=target, arguments=values)
    elif values or not isinstance(target, Preprocessor):
        raise InputError(
            f"{name!r} is not a preprocessor class. Give a gymnasium.Wrapper class, a function that wraps an "
            "environment, or a subclass of zoo_core.api.Preprocessor."
        )
    return Link(references.absolute(name) if isinstance(name, str) else _name_of(target), target)


def _name_of(preprocessor: Preprocessor) -> str:
    if isinstance(preprocessor, PlainWrapper):
        return references.placeholder(preprocessor.target)
    path = f"{type(preprocessor).__module__}:{type(preprocessor).__qualname__}"
    for entry in installed().entries("preprocessor"):
        if entry.spec.target == path:
            return installed().shortest_name(entry)
    return references.placeholder(preprocessor)

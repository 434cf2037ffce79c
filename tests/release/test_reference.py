"""Every field and method of what a plugin is written against is in the manual, or has a docstring for the reference.

tests/docs/test_site.py checks that the built reference shows every pinned name, field and argument.
"""

import ast
import dataclasses
import importlib
import inspect
import itertools
import re
from pathlib import Path

from pydantic import BaseModel

from zoo_core.api import Supports

DOCS = "".join(page.read_text() for page in sorted((Path(__file__).parents[2] / "docs").rglob("*.md")))
CODE = "\n".join(re.findall(r"`([^`\n]+)`", re.sub(r"(?s)```.*?```", "", DOCS)))
PAGE = (Path(__file__).parents[2] / "docs" / "api.md").read_text()


def classes():
    for name in ("api", "nets"):
        module = importlib.import_module(f"zoo_core.{name}")
        members = (getattr(module, member) for member in module.__all__)
        yield from (each for each in members if inspect.isclass(each) and not issubclass(each, BaseModel))


def fields_of(cls):
    return (
        [each.name for each in dataclasses.fields(cls)]
        if dataclasses.is_dataclass(cls)
        else getattr(cls, "_fields", ())
    )


def fields_with_docstrings(cls):
    pairs = itertools.pairwise(ast.parse(inspect.getsource(cls)).body[0].body)
    return {a.target.id for a, b in pairs if isinstance(a, ast.AnnAssign) and isinstance(b, ast.Expr)}


def is_shown(name, function):
    """As a call that begins with the arguments that it cannot do without."""
    parameters = inspect.signature(function).parameters.values()
    needed = [
        p.name
        for p in parameters
        if p.name not in ("self", "cls") and p.default is p.empty and p.kind < p.VAR_POSITIONAL
    ]
    return re.search(rf"\b{name}\(" + ", ".join(needed) + (r"\b" if needed else ""), CODE)


def test_every_field_has_a_docstring_or_is_named_beside_its_class():
    missing = []
    for cls in classes():
        places = "\n".join(re.findall(rf"(?m)^.*`[^`\n]*\b{cls.__name__}\b.*\n(?:\n(?:\|.*\n)+)?", DOCS))
        inherited = {name for base in cls.__mro__[1:] for name in fields_of(base)}
        own = [name for name in fields_of(cls) if name not in inherited | fields_with_docstrings(cls)]
        missing += [f"{cls.__name__}.{name}" for name in own if not re.search(rf"[`( ]{name}[`,)=]", places)]
    assert missing == []


def test_every_method_has_a_docstring_or_is_shown_with_its_arguments():
    missing = []
    for cls in classes():
        for name, member in vars(cls).items():
            function = getattr(member, "__func__", member)
            overrides = any(hasattr(base, name) for base in cls.__mro__[1:])
            is_own = inspect.isfunction(function) and not (name.startswith("_") or overrides)
            if is_own and not (function.__doc__ or is_shown(name, function)):
                missing.append(f"{cls.__name__}.{name}({', '.join(inspect.signature(function).parameters)})")
    assert missing == []


def test_the_defaults_of_supports_are_given():
    rows = [f"| `{field.name}` | `{field.default!r}` |".replace("'", '"') for field in dataclasses.fields(Supports)]
    assert [row for row in rows if row not in PAGE] == []

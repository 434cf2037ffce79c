"""`zoo list` and `zoo describe`."""

import dataclasses
import json
import typing
from typing import Annotated, Any

import typer
from pydantic.fields import FieldInfo

from zoo_core.api import Config
from zoo_core.api.errors import unknown
from zoo_core.cli.console import Debug, Json, command, table
from zoo_core.registry import references
from zoo_core.registry.discovery import installed
from zoo_core.settings.algorithms import Algorithm
from zoo_core.settings.run import plain

_SECTIONS = {
    "algorithms": "algorithm",
    "preprocessors": "preprocessor",
    "env-factories": "env factory",
    "env-packages": "env package",
    "encoders": "encoder",
    "executors": "executor",
    "observers": "observer",
    "callbacks": "callback",
    "suites": "suite",
}
_BOUNDS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<="}


def list_pieces(
    kind: Annotated[str | None, typer.Argument(help=f"List only one of these: {', '.join(_SECTIONS)}.")] = None,
    as_json: Json = False,
    debug: Debug = False,
) -> None:
    """List the installed algorithms, preprocessors and other pieces."""
    with command(as_json, debug) as output:
        if kind is not None and kind not in _SECTIONS:
            raise unknown("kind", kind, _SECTIONS)
        sections = {name: _rows(_SECTIONS[name]) for name in _SECTIONS if kind in (None, name)}
        broken = [dataclasses.asdict(plugin) for plugin in installed().broken]
        output.data = {**sections, "broken": broken}
        output.text = "\n\n".join(
            table([title.upper(), *map(str.upper, list(rows[0])[1:])], [list(row.values()) for row in rows])
            for title, rows in {**sections, "broken plugins": broken}.items()
            if rows
        )


def _rows(kind: str) -> list[dict[str, str]]:
    if kind == "suite":
        from zoo_core.experiments.suites import list_suites

        return [{"name": name, "summary": summary} for name, summary in list_suites().items()]
    return [
        {"name": installed().shortest_name(entry), "from": entry.distribution, "summary": entry.spec.summary}
        | ({"matches": entry.spec.matches or ", ".join(entry.spec.ids)} if kind == "preprocessor" else {})
        for entry in installed().entries(kind)
    ]


def describe(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="ALGO", help="An algorithm or a preprocessor. Leave it out to compare all the algorithms."
        ),
    ] = None,
    as_json: Json = False,
    debug: Debug = False,
) -> None:
    """Show an algorithm's settings, spaces and presets, or a preprocessor's parameters."""
    with command(as_json, debug) as output:
        if name is None:
            from zoo_core.cli.commands.comparison import compare_algorithms

            compared = compare_algorithms()
            output.data = {"algorithms": compared}
            output.text = table([title.upper() for title in compared[0]], [list(row.values()) for row in compared])
            return
        if installed().providers("preprocessor", name) and not installed().providers("algorithm", name):
            spec, facts = installed().find("preprocessor", name).spec, {}
            settings = describe_settings(references.load(spec.target))
        else:
            from zoo_core.settings.presets import shipped_presets

            algorithm = Algorithm.find(name)
            spec, settings = algorithm.spec, describe_settings(algorithm.config_class)
            presets = {key: [*preset.envs, *preset.preprocessors] for key, preset in shipped_presets(spec).items()}
            facts = {"supports": dataclasses.asdict(spec.supports), "presets": presets}
        output.data = {"name": spec.name, "summary": spec.summary, **facts, "settings": settings}
        rows = [(key, json.dumps(s["default"]), s["range"], s["meaning"]) for key, s in settings.items()]
        blocks = [f"{spec.name}: {spec.summary}", table(["SETTING", "DEFAULT", "RANGE", "MEANING"], rows)]
        blocks += [
            table([title.upper(), ""], [(key, _words(value)) for key, value in fact.items()])
            for title, fact in facts.items()
            if fact
        ]
        output.text = "\n\n".join(blocks)


def describe_settings(config: type[Config]) -> dict[str, dict[str, Any]]:
    return {
        name: {
            "default": None if field.is_required() else plain(field.get_default(call_default_factory=True)),
            "range": _range(field),
            "meaning": field.description or "",
        }
        for name, field in config.model_fields.items()
    }


def _range(field: FieldInfo) -> str:
    for annotation in (field.annotation, *typing.get_args(field.annotation)):
        if typing.get_origin(annotation) is typing.Literal:
            return "|".join(map(str, typing.get_args(annotation)))
    limits = [(sign, getattr(rule, key, None)) for rule in field.metadata for key, sign in _BOUNDS.items()]
    return ", ".join(f"{sign} {limit:g}" for sign, limit in limits if limit is not None)


def _words(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return value if isinstance(value, str) else ", ".join(value)

"""Reads the small notations of the command line: `KEY=VALUE` and `name(key=value),other`."""

import ast
import json
from collections.abc import Iterable
from typing import Any

from zoo_core.api.errors import InputError

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def parse_value(text: str) -> Any:
    """A number, a switch, None, a list or a table, in Python's or JSON's spelling; anything else is text."""
    text = text.strip()
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for parse in (json.loads, ast.literal_eval):
        try:
            value = parse(text)
            json.dumps(value, allow_nan=False)  # only what a saved run can hold
            return value
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    if text.startswith("[") and text.endswith("]"):
        return [parse_value(item) for item in split_commas(text[1:-1])]
    return text


def parse_assignments(pairs: Iterable[str], where: str) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        key = key.strip()
        if not equals or not key:
            raise InputError(f"{where} takes KEY=VALUE, but got {pair!r}.")
        if key in values:
            raise InputError(f"{where} gives {key!r} twice. Keep one.")
        values[key] = parse_value(text)
    return values


def parse_call(text: str) -> tuple[str, dict[str, Any]]:
    """`name` or `name(key=value, ...)` as the name and the values."""
    text = text.strip()
    opening = text.find("(", text.rfind(".py:") + 1)  # a folder's name may have brackets too
    if opening < 0:
        return text, {}
    if not text.endswith(")"):
        raise InputError(f"{text!r} lacks its closing bracket. Write name(key=value, ...).")
    name = text[:opening].strip()
    return name, parse_assignments(split_commas(text[opening + 1 : -1]), name)


def format_call(name: str, values: dict[str, Any]) -> str:
    listed = ", ".join(f"{key}={_format_value(value)}" for key, value in values.items())
    return f"{name}({listed})" if values else name


def _format_value(value: Any) -> str:
    """JSON, unless that would turn a tuple into a list or a key into text."""
    return text if json.loads(text := json.dumps(value)) == value else _as_python(value)


def _as_python(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_as_python(key)}: {_as_python(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(map(_as_python, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def split_commas(text: str) -> list[str]:
    """Split at the commas that lie outside brackets and double quotes."""
    items, depth, quoted, start = [], 0, False, 0
    for position, character in enumerate(text):
        if character == '"' and text[position - 1 : position] != "\\":
            quoted = not quoted
        elif not quoted:
            depth += (character in "([{") - (character in ")]}")
            if character == "," and depth == 0:
                items.append(text[start:position])
                start = position + 1
    return [item.strip() for item in [*items, text[start:]] if item.strip()]

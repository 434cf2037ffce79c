"""The one place that reads a user's TOML, YAML or JSON file."""

import io
import re
import tomllib
from pathlib import Path
from typing import Any

import chardet
import rapidjson
import yaml

from zoo_core.api import InputError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_ALIASES = 100
MAX_VALUES = 100_000

_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_QUOTED = r'"(?:[^"\\\n]|\\.)*+"?'
# The group holds the two kinds of comment that the parser does not take: those after #, and one that never ends.
_JSON_ODD_COMMENT = re.compile(rf"{_QUOTED}|//[^\n]*|/\*(?s:.*?)\*/|(#[^\n]*|/\*(?s:.*))")
_TOML_TEXT = re.compile(rf"{_QUOTED}|'[^'\n]*'|#[^\n]*")
_TOML_LONG_KEY = re.compile(rf"(?:\.[ \t]*+[\w-]++[ \t]*+){{{MAX_DEPTH}}}")
_TOO_DEEP = f"values are nested more than {MAX_DEPTH} deep. Flatten them."


class _Mistake(Exception):
    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


def read_document(path: Path) -> dict[str, Any]:
    """The settings in a file, whose suffix names its format. Any mistake is an `InputError` that names the file."""
    parsers = {".toml": _parse_toml, ".yaml": _parse_yaml, ".yml": _parse_yaml, ".json": _parse_json}
    try:
        text = _read_text(path)
        if path.suffix.lower() not in parsers:
            raise _Mistake("the format is not known. End the file's name with .toml, .yaml or .json.")
        document = parsers[path.suffix.lower()](text) if text.strip() else None
        if document is None:
            raise _Mistake("the file holds no settings. Write some, and save it.")
        if not isinstance(document, dict):
            raise _Mistake("the top level is not a table of named settings. Write each as a key and a value.")
        _check_size(document)
    except RecursionError:
        raise InputError(f"{path}: {_TOO_DEEP}") from None
    except _Mistake as mistake:
        raise InputError(f"{path}{f', line {mistake.line}' if mistake.line else ''}: {mistake}") from None
    except ValueError as error:  # such as an integer of thousands of digits
        raise InputError(f"{path}: a value cannot be read ({str(error)[:80]}). Correct it.") from None
    return document


def _read_text(path: Path) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise _Mistake(f"the file cannot be read ({error.strerror}). Check the path.") from None
    if len(data) > MAX_BYTES:
        raise _Mistake(f"the file is larger than {MAX_BYTES // 1024} KiB, the limit for settings. Split it.")
    data = data.rstrip(b"\x1a")  # DOS's mark for the end of a file
    encoding = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=MAX_BYTES)["encoding"]
    if encoding is None:
        raise _Mistake("this is not a text file. Save it as UTF-8 text.")
    text = data.decode(encoding, "replace")  # so that a comment in another code page does no harm
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    # Text pasted from a web page may bring its code fence, and no-break spaces outside the quotes.
    text = re.sub(r"\A```\w*(?=\n)|(?<=\n)```\s*\Z", "", text)
    return re.sub(rf"{_QUOTED}|'[^'\n]*'|(\xa0)", lambda match: " " if match[1] else match[0], text)


def _check_size(document: dict[str, Any]) -> None:
    pending: list[tuple[Any, int]] = [(document, 1)]
    count = 0
    while pending:
        value, depth = pending.pop()
        if isinstance(value, dict | list):
            if depth > MAX_DEPTH:
                raise _Mistake(_TOO_DEEP)
            if (count := count + len(value)) > MAX_VALUES:
                raise _Mistake(f"it holds more than {MAX_VALUES:,} values, counting each use of an alias. Use fewer.")
            pending += [(item, depth + 1) for item in (value.values() if isinstance(value, dict) else value)]


def _repeated(key: str, line: int) -> _Mistake:
    return _Mistake(f"the key {key!r} is given twice. Keep one.", line)


def _malformed(language: str, problem: str, text: str, line: int, remedy: str) -> _Mistake:
    shown = "".join(text.split("\n")[line - 1 : line]).strip()
    if re.search("[\u2018\u2019\u201c\u201d]", shown):
        remedy = "Replace the curly quotes with straight ones."
    elif re.search(r"\d,\d", shown) and "[" not in shown:
        remedy = "Write numbers without commas, as in 0.5 or 20000."
    return _Mistake(f"not valid {language} ({problem}) at {shown[:60]!r}. {remedy}", line)


def _parse_toml(text: str) -> Any:
    if _TOML_LONG_KEY.search(_TOML_TEXT.sub("x", text)):  # the parser's time is quadratic in a key's parts
        raise _Mistake(_TOO_DEEP)
    try:
        return tomllib.loads(text) or None
    except tomllib.TOMLDecodeError as error:
        problem, _, place = str(error).rpartition(" (at ")
    number = re.match(r"line (\d+)", place)
    line = int(number[1]) if number else text.rstrip().count("\n") + 1
    if inline := re.fullmatch(r"Duplicate inline table key '(.*)'", problem):
        raise _repeated(inline[1], line)
    if problem == "Cannot overwrite a value" or problem.endswith("twice"):
        raise _repeated(re.split("[=#]", text.split("\n")[line - 1])[0].strip(" \t[]"), line)
    raise _malformed("TOML", problem, text, line, 'Write key = value, with text in quotes: env = "CartPole-v1".')


class _Lines(io.StringIO):
    """Gives a parser one line at a time, and so knows which it is on."""

    number = 0

    def read(self, size: int | None = -1) -> str:
        line = self.readline()
        self.number += bool(line)
        return line


def _parse_json(text: str) -> Any:
    """JSON as editors write it, with comments and trailing commas."""
    lines = _Lines(_JSON_ODD_COMMENT.sub(lambda match: "" if match[1] else match[0], text) + "\n")

    class Table(dict[str, Any]):
        def __setitem__(self, key: str, value: Any) -> None:
            if key in self and not isinstance(self[key], Table):  # a table is set again as it ends
                raise _repeated(key, lines.number)
            super().__setitem__(key, value)

    class Decoder(rapidjson.Decoder):
        def start_object(self) -> Table:
            return Table()

        def end_object(self, table: Table) -> dict[str, Any]:
            return dict(table)

    try:
        return Decoder(parse_mode=rapidjson.PM_COMMENTS | rapidjson.PM_TRAILING_COMMAS)(lines)
    except rapidjson.JSONDecodeError as error:
        remedy = "Put keys and text in double quotes, and commas between items."
        raise _malformed("JSON", str(error).partition(": ")[2].rstrip("."), text, lines.number, remedy) from None


class _YamlLoader(yaml.SafeLoader):
    """Reads numbers as TOML and JSON do: `1e-4` is one, `010` is ten, and `1:30` and dates stay text."""

    depth = 0
    aliases = 0

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        tag = super().resolve(kind, value, implicit)
        if kind is not yaml.ScalarNode or not implicit[0]:
            return tag
        if re.fullmatch(r"[-+]?\d++(_\d++)*+", value):
            return "tag:yaml.org,2002:int"
        if re.fullmatch(r"[-+]?(\d[\d_]*+\.?\d*+|\.\d++)([eE][-+]?\d+)?|[-+]?\.(inf|nan)", value):
            return "tag:yaml.org,2002:float"
        return tag if tag.endswith((":bool", ":null", ":merge")) else self.DEFAULT_SCALAR_TAG

    def compose_node(self, parent: Any, index: Any) -> Any:
        line = self.peek_event().start_mark.line + 1
        self.aliases += self.check_event(yaml.AliasEvent)
        if self.aliases > MAX_ALIASES:
            raise _Mistake(f"there are more than {MAX_ALIASES} aliases. Write the values out.", line)
        if self.depth > MAX_DEPTH:
            raise _Mistake(_TOO_DEEP, line)
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def compose_mapping_node(self, anchor: Any) -> Any:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _Mistake("a key is a list or a table. Use a plain name.", key.start_mark.line + 1)
            if key.value in seen:
                raise _repeated(key.value, key.start_mark.line + 1)
            seen.add(key.value)
            if not key.tag.endswith(":merge"):
                key.tag = self.DEFAULT_SCALAR_TAG  # `on` and `1` are names here
        return node

    def flatten_mapping(self, node: Any) -> None:
        super().flatten_mapping(node)
        # Merges of merges would otherwise grow exponentially. The last of equal keys wins either way.
        node.value = list({key.value: (key, value) for key, value in node.value}.values())


_YamlLoader.add_constructor("tag:yaml.org,2002:int", lambda _, node: int(node.value))


def _parse_yaml(text: str) -> Any:
    try:
        return yaml.load(text, _YamlLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        remedy = "Write key: value, indent with spaces, and quote text that holds punctuation."
        raise _malformed("YAML", str(error.problem), text, line, remedy) from None
    except (yaml.YAMLError, KeyError, IndexError, AttributeError):  # control characters; explicit tags that do not fit
        raise _Mistake("not valid YAML. Remove control characters and !!tags.") from None

"""Messages name flags. A caller from Python gets the names of the arguments instead."""

import contextlib
import contextvars
import functools
import re
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

from zoo_core.api import ZooError

P = ParamSpec("P")
T = TypeVar("T")
_on_command_line = contextvars.ContextVar("on_command_line", default=False)
_ARGUMENTS = {"set": "config", "env-arg": "env_args", "eval-env-arg": "eval_env_args", "observer": "observers"}
_PHRASES = {
    "debug": "the traceback",
    "trust-code": "`trust_code=True`",
    "no-accel": "`accel=False`",
    "stochastic": "`deterministic=False`",
}
_OTHERS = ("out", "episodes", "max-steps", "video", "seeds", "baseline", "append", "vec-normalize")
_VALUE = r"[\w.]+=[^\s,]*[\w\]]|\d+\b|\w+(?:-\w+)+|[A-Z]{2,}\b|(?:cpu|ray|none|gymnasium|envpool|pettingzoo|compiled)\b"
_FLAG = re.compile(rf"`[^`]*`|(?<![^ ])--([a-z][a-z-]*)(?: ({_VALUE}))?")
"""What stands between backticks is a whole command, and stays."""


@contextlib.contextmanager
def on_command_line() -> Iterator[None]:
    token = _on_command_line.set(True)
    try:
        yield
    finally:
        _on_command_line.reset(token)


def in_python_terms(function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except ZooError as error:
            if not _on_command_line.get():
                error.args = (without_flags(str(error)),)
            raise

    return call


def without_flags(message: str) -> str:
    return _FLAG.sub(_as_argument, message)


def _as_argument(match: re.Match[str]) -> str:
    from zoo_core.settings.run import RunSettings

    flag, value = match.groups()
    if flag in _PHRASES:
        return f"{_PHRASES[flag]} {value or ''}".rstrip()
    name = _ARGUMENTS.get(flag) or (flag or "").replace("-", "_")
    if name not in RunSettings.model_fields and flag not in _OTHERS:
        return match[0]
    if value is None or value.isupper():
        return f"`{name}`"
    key, _, value = value.rpartition("=")
    value = value if re.fullmatch(r"[\d.]+", value) else f'"{value}"'
    return f'`{name}={{"{key}": {value}}}`' if key else f"`{name}={value}`"

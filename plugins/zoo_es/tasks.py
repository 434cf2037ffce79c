"""Task sets: the problems that episodes are given as `reset(options={"task": ...})`."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from zoo_core.api import InputError

if TYPE_CHECKING:
    from numpy.random import Generator

    Draw = Callable[[Generator, int], Sequence[Any]]

_REFERENCE = re.compile(r"<python> .*|(.+\.py|[\w.]{2,}):[^\W\d][\w.]*")


def is_function(source: Any) -> bool:
    return callable(source) or (isinstance(source, str) and _REFERENCE.fullmatch(source) is not None)


def anchored(source: Any) -> Any:
    """A setting that means the same from any folder, so that a run resumes from anywhere."""
    if source is None or is_function(source):
        return source
    if isinstance(source, list | tuple) and source:
        return [os.path.abspath(task) if isinstance(task, os.PathLike) else task for task in source]
    if not isinstance(source, str | os.PathLike) or not source:
        raise ValueError("it should be a folder, a glob or a list that is not empty")
    path = os.path.expanduser(source)
    return os.path.abspath(path if os.path.exists(path) else os.path.join(glob.escape(os.getcwd()), path))


def find_tasks(source: str | list[Any]) -> list[Any]:
    """The listed tasks, or the files of a folder or glob in a fixed order. Hidden files are left out."""
    if not isinstance(source, str):
        return source
    if os.path.isfile(source):
        return [source]
    pattern = os.path.join(glob.escape(source), "**") if os.path.isdir(source) else source
    return sorted(filter(os.path.isfile, glob.glob(pattern, recursive=True)))


def require_tasks(source: str | list[Any], setting: str) -> list[Any]:
    if found := find_tasks(source):
        return found
    raise InputError(
        f"`{setting}` matches no file: {source}. Give a folder of task files, or a glob such as 'a/*.cnf'."
    )


def training_draw(tasks: Any, eval_tasks: Any, load: Callable[[Any], Any]) -> Draw | None:
    """What draws a generation's tasks, or None without a task set. Files and lists never give a held-out task."""
    held_out = set() if eval_tasks is None else set(map(_identity, require_tasks(eval_tasks, "eval_tasks")))
    if tasks is None:
        return None
    if is_function(tasks):
        return _checked(load(tasks))
    pool = [task for task in require_tasks(tasks, "tasks") if _identity(task) not in held_out]
    if not pool:
        raise InputError("`eval_tasks` holds out every one of `tasks`, so none is left to train on. Hold out fewer.")
    return lambda rng, count: [pool[index] for index in rng.choice(len(pool), min(count, len(pool)), replace=False)]


def _identity(task: Any) -> str:
    return os.path.realpath(task) if isinstance(task, str) else repr(task)


def _checked(function: Any) -> Draw:
    usage = "Give a function (rng, count) that returns a list of tasks."
    if not callable(function):
        raise InputError(f"`tasks` names a {type(function).__name__}. {usage}")

    def draw(rng: Generator, count: int) -> Sequence[Any]:
        try:
            drawn = function(rng, count)
            if not isinstance(drawn, str | dict) and (drawn := list(drawn)):
                return drawn
        except TypeError as error:
            raise InputError(f"The `tasks` function failed: {error}. {usage}") from error
        raise InputError(f"The `tasks` function gave {drawn!r}. {usage}")

    return draw

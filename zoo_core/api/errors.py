"""The errors that a user is meant to read. Each message names the cause and the remedy."""

import contextlib
import difflib
import importlib
from collections.abc import Iterable, Iterator
from types import ModuleType

from zoo_core import cgroups


class ZooError(Exception):
    """The base of the errors that a user is meant to read. The `zoo` command shows one with no traceback."""


class InputError(ZooError):
    """What the user asked for cannot be done. The `zoo` command exits with status 2."""


class RunError(ZooError):
    """Something failed while running. The `zoo` command exits with status 1."""


def unknown(kind: str, name: str, known: Iterable[str], remedy: str = "") -> InputError:
    """Return the error for a `name` that is not among the `known` ones of its `kind`, with the nearest as a hint."""
    by_lower = {option.lower(): option for option in sorted(known)}
    close = [by_lower[match] for match in difflib.get_close_matches(name.lower(), by_lower, n=3)]
    hint = f"Did you mean {' or '.join(map(repr, close))}?" if close else ""
    if not remedy and not close:
        remedy = f"Choose from: {', '.join(by_lower.values())}." if by_lower else "There are none to choose from."
    return InputError(" ".join(filter(None, [f"Unknown {kind} {name!r}.", hint, remedy])))


@contextlib.contextmanager
def blaming(where: str) -> Iterator[None]:
    """Starts the message of any mistake with where it is."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}" if where else str(error)) from error


def missing_extra(purpose: str, extra: str) -> InputError:
    return InputError(f'{purpose} needs the {extra!r} extra. In a clone of zoo-core, run: pip install ".[{extra}]"')


def import_extra(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(purpose, extra) from error


def require_memory(needed: int, what: str, remedy: str) -> None:
    """Raise an `InputError` if fewer than `needed` bytes are free. Its message starts with `what` and ends with
    `remedy`.
    """
    if needed > (available := available_memory()):
        raise InputError(
            f"{what} would take {needed / 1e9:,.1f} GB, but {available / 1e9:,.1f} GB of memory is free. {remedy}"
        )


def available_memory() -> int:
    import psutil

    return int(min(psutil.virtual_memory().available, cgroups.free_memory()))

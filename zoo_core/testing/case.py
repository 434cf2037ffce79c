"""One check, how it fails, and running several in order."""

import functools
import inspect
import logging
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal
from unittest import SkipTest

from zoo_core.api import ZooError

_log = logging.getLogger("zoo")


class Violation(Exception):
    """Raised inside a check, which need not repeat its own rule."""

    def __init__(self, seen: str, cause: str) -> None:
        super().__init__(seen, cause)
        self.seen, self.cause = seen, cause


class CheckFailed(AssertionError):
    """A check has failed. It has the `rule`, what was `seen` instead, and the likely `cause`."""

    def __init__(self, rule: str, seen: str, cause: str) -> None:
        super().__init__(rule, seen, cause)
        self.rule, self.seen, self.cause = rule, seen, cause

    def __str__(self) -> str:
        return f"Rule: {self.rule}\nSeen: {self.seen}\nLikely cause: {self.cause}"


@dataclass(frozen=True)
class Case:
    """One check of `zoo check`, with its name and the rule that it tests."""

    name: str
    rule: str
    _body: Callable[[], str | None]
    _needs: str | None = None
    """An earlier case. If that did not pass, this one would only repeat the news."""
    _judges: bool = True
    """False for a measurement, which is noted and not passed."""

    def __str__(self) -> str:
        return self.name

    def run(self) -> str:
        """Run the check. Return a note on what it measured, or raise `CheckFailed`."""
        try:
            return self._body() or ""
        except Violation as violation:
            raise CheckFailed(self.rule, violation.seen, violation.cause) from None
        except SkipTest:
            raise
        except ZooError as error:
            raise CheckFailed(self.rule, str(error), "The core refused it, for the reason above.") from error
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            cause = f"An error in {frame.filename}, line {frame.lineno}. --debug shows the traceback."
            raise CheckFailed(self.rule, f"{type(error).__name__}: {error}", cause) from error


def case(check: Callable[..., str | None], *args: Any, needs: str | None = None, judges: bool = True) -> Case:
    """A case that is named after a function, whose docstring is the rule."""
    rule = " ".join((inspect.getdoc(check) or "").split())
    return Case(check.__name__.replace("_", "-"), rule, functools.partial(check, *args), needs, judges)


@dataclass(frozen=True)
class Result:
    name: str
    status: Literal["passed", "failed", "skipped", "noted"]
    rule: str
    seen: str
    cause: str = ""


def run_in_order(cases: Iterable[Case]) -> Iterator[Result]:
    unsound: dict[str | None, str] = {}
    for each in cases:
        if each._needs in unsound:
            unsound[each.name] = unsound[each._needs]
            yield Result(each.name, "skipped", each.rule, f"mend {unsound[each.name]} first")
            continue
        try:
            result = Result(each.name, "passed" if each._judges else "noted", each.rule, each.run())
        except SkipTest as skip:
            result = Result(each.name, "skipped", each.rule, str(skip))
        except CheckFailed as failure:
            unsound[each.name] = each.name
            if failure.__cause__ is not None:
                _log.debug("".join(traceback.format_exception(failure.__cause__)))
            result = Result(each.name, "failed", each.rule, failure.seen, failure.cause)
        yield result

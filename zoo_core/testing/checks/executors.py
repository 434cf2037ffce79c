"""The contract of an executor. Each check's docstring is its rule."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from zoo_core.api import Executor, Published, RunError, Workers
from zoo_core.registry import references
from zoo_core.testing.case import Case, Violation, case
from zoo_core.testing.leftovers import nothing_left


def cases(reference: Any) -> list[Case]:
    rest = [case(check, reference, needs="calls") for check in (errors, arrays, seeds, clean_up)]
    return [case(calls, reference, needs="targets"), *rest]


class _Counter:
    def __init__(self, total: int) -> None:
        self.total = total

    def add(self, amounts: np.ndarray) -> int:
        self.total += int(amounts.sum())
        amounts[:] = 0
        return self.total

    def fail(self) -> None:
        raise ValueError("a deliberate fault")

    def read(self, handle: Published) -> tuple[list[int], bool]:
        return handle.get().tolist(), handle.get().flags.writeable

    def draw(self) -> float:
        return np.random.random()


def calls(reference: Any) -> None:
    """Each worker keeps its own object and gets a copy of the arguments, and results come back in worker order."""
    with _started(reference) as (_, workers):
        amounts = np.array([1, 2])
        totals = [workers.map("add", [(amounts,), (amounts,)]) for _ in range(2)]
        if totals != [[3, 103], [6, 106]]:
            raise Violation(
                f"Two workers that began at 0 and 100 and added 3 twice gave {totals}.",
                "Objects are built anew for each call, results are out of order, or arguments are not copied.",
            )
        workers.send(1, "add", amounts)
        if (answer := workers.receive()) != (1, 109):
            raise Violation(f"receive() gave {answer!r}, not (1, 109).", "With no index it must give (index, result).")


def errors(reference: Any) -> None:
    """An error in a worker comes back as a RunError that carries its message."""
    with _started(reference) as (_, workers):
        try:
            workers.send(1, "fail")
            outcome: Any = workers.receive(1)
        except Exception as error:
            outcome = error
    if not (isinstance(outcome, RunError) and "a deliberate fault" in str(outcome)):
        raise Violation(
            f"A call that raised ValueError gave {outcome!r}.", "Errors are swallowed or passed on unwrapped."
        )


def arrays(reference: Any) -> None:
    """A published array reaches every worker, read-only."""
    with _started(reference) as (executor, workers):
        handle = executor.publish(np.arange(4))
        seen = [tuple(each) for each in workers.map("read", [(handle,), (handle,)])]
    if seen != [([0, 1, 2, 3], False)] * 2:
        raise Violation(f"The workers' (values, writable) were {seen}.", "The handle's get() is wrong, or writable.")


def seeds(reference: Any) -> None:
    """The workers' global random streams differ from each other, and repeat with the seed."""
    draws = []
    for _ in range(2):
        with _started(reference) as (_, workers):
            draws.append(workers.map("draw"))
    if draws[0] != draws[1] or draws[0][0] == draws[0][1]:
        raise Violation(f"Two starts with one seed drew {draws}.", "start() does not seed each worker from `seed`.")


def clean_up(reference: Any) -> None:
    """Closing the executor leaves no process or thread running."""
    with nothing_left("close() does not stop the workers, or does not wait for them."), _started(reference) as started:
        started[1].map("draw")


@contextlib.contextmanager
def _started(reference: Any) -> Iterator[tuple[Executor, Workers]]:
    with contextlib.closing(references.find_target("executor", reference)()) as executor:
        yield executor, executor.start([functools.partial(_Counter, start) for start in (0, 100)], seed=1)

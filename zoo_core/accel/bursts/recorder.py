"""Decides when an update can be recorded, and records it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo_core.accel.bursts.tape import Hidden, NotCompilable, Rehearsal, Tape, watching
from zoo_core.accel.eager import function_name
from zoo_core.accel.guards import Guard, Probe
from zoo_core.accel.guards.facts import Fact, broken, dict_stamp, equal
from zoo_core.accel.torch_internals import OperatorMode, written_arguments

if TYPE_CHECKING:
    from zoo_core.accel.bursts.loop import Arguments, Loop

_WARM_UP = 2
"""Turns in which the update's functions are compiled."""
_log = logging.getLogger("zoo")


class Recorder:
    """Makes the Python turns of an update, for one signature, until `turn` has left a `loop`.

    An update may be called with slots only once a real turn has shown that it changes nothing in Python. A real turn
    also follows that call, and so puts right an attribute in which the update has stored a slot.
    """

    def __init__(self) -> None:
        self.loop: Loop | None = None
        self._turns, self._next_rehearsal = 0, _WARM_UP
        self._rehearsed: Rehearsal | None = None
        self._harmless: dict[Any, list[Fact]] = {}
        """The code of each action of `every` that changed nothing in Python, with the state in which it did not."""

    def turn(self, update: Callable[..., Any], given: tuple[Any, ...], slots: Callable[[], "Arguments"]) -> Any:
        self._turns += 1
        rehearsal, self._rehearsed = self._rehearsed, None
        if rehearsal and not broken(rehearsal.probe.facts):
            self._record(update, slots, rehearsal)
        elif self._turns > self._next_rehearsal:
            return self._rehearse(update, given)
        return update(*given)

    def drop_loop(self) -> None:
        """Recording takes a while, so it is tried ever more rarely unless it has paid off."""
        if self.loop and self.loop.turns_made > 1000:
            self._turns, self._next_rehearsal = 0, _WARM_UP
        self.loop = None

    def _still_harmless(self) -> set[Any]:
        self._harmless = {code: facts for code, facts in self._harmless.items() if not broken(facts)}
        return set(self._harmless)

    def _rehearse(self, update: Callable[..., Any], given: tuple[Any, ...]) -> Any:
        self._next_rehearsal = 2 * self._turns
        rehearsal = Rehearsal(probe := Probe(update), self._still_harmless())
        with watching(rehearsal), probe:
            result = update(*given)
        if probe.obstacle:
            _log.debug("%s is repeated in Python: it %s.", function_name(update), probe.obstacle)
            return result
        self._harmless = dict.fromkeys(rehearsal.seen, probe.facts) | self._harmless
        if rehearsal.waiting:
            due, period = min(rehearsal.waiting)
            self._next_rehearsal = self._turns + due + self._turns // (2 * period) * period - 1
        else:
            self._rehearsed = rehearsal
        return result

    def _record(self, update: Callable[..., Any], slots: Callable[[], "Arguments"], rehearsal: Rehearsal) -> None:
        from zoo_core.accel.bursts.loop import Loop  # The eager path never loads LLVM.

        try:
            tape, arguments = Tape(self._still_harmless()), slots()
            probe = Probe(update)
            probe.ignored = rehearsal.probe.ignored
            with _hiding(rehearsal.variables), watching(tape), probe, OperatorMode(partial(_operator, tape, probe)):
                result = update(*arguments.slots)
            if probe.obstacle:
                raise NotCompilable(probe.obstacle)
            self.loop = Loop(tape, arguments, result, _guard_for(tape, probe))
            _log.debug("%s runs in machine code, in bursts.", function_name(update))
        except (NotCompilable, Exception) as error:
            reason = error if isinstance(error, NotCompilable) else f"does more than call steps ({error})"
            _log.debug("%s is repeated in Python: it %s.", function_name(update), reason)


@contextmanager
def _hiding(variables: list[tuple[dict[str, Any], str]]) -> Iterator[None]:
    values = [holder[name] for holder, name in variables]
    try:
        for (holder, name), value in zip(variables, values, strict=True):
            holder[name] = Hidden(np.array(value))
        yield
    finally:
        for (holder, name), value in zip(variables, values, strict=True):
            holder[name] = value


def _operator(tape: Tape, probe: Probe, op: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
    if probe.is_noting or (tape.in_step and not written_arguments(op)):
        return op(*args, **kwargs)
    raise NotCompilable(f"calls {op} outside a compiled function")


def _guard_for(tape: Tape, probe: Probe) -> Guard:
    for owner, name in tape.attributes:
        probe.facts.append(equal(name, "{}[{}]", (vars(owner), name), vars(owner)[name], dict_stamp(vars(owner))))
    for flat in set(tape.parameters) - {trace.flat for trace in tape.traces}:  # A gradient guards its own.
        probe.facts.append(Fact("the parameters", "{}() == {}", (flat._condition, flat._condition())))
    guard = Guard([], None)
    guard.watch(probe)
    for trace in dict.fromkeys(tape.traces):
        guard.include(trace.guard)
    return guard

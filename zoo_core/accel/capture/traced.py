"""Chooses, for each call, between the traces of a function and plain PyTorch."""

import logging
from collections.abc import Callable, Hashable
from functools import partial
from itertools import chain
from traceback import walk_tb
from typing import Any

import numpy as np
from torch import nn

from zoo_core.accel.bursts.tape import WATCHED, NotCompilable, recording, unwatched
from zoo_core.accel.bursts.traced_step import record_call, refuse_numbers
from zoo_core.accel.capture.operators import Untraceable
from zoo_core.accel.capture.structure import flatten
from zoo_core.accel.capture.trace import Trace
from zoo_core.accel.eager import EagerFunction, to_numpy
from zoo_core.accel.guards import Probe

MAX_TRACES = 32
MAX_VERSIONS = 8
"""Traces for one signature, each for other values of what the function reads."""
_CALLS_FOR_A_SHORTCUT = 4
_log = logging.getLogger("zoo")


class TracedFunction:
    """Behaves like `eager`, but keeps a trace for each signature. Not for use from two threads at once."""

    # Python finds this slot where it looks for the method, so a call goes straight to a generated function.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

    def __init__(self, eager: EagerFunction) -> None:
        self._eager = eager
        self._traces: dict[Hashable, list[Trace]] = {}
        self._refused: set[Hashable] = set()
        self._suspects: set[Hashable] = set()
        self._attempts = 0
        self._warned = False
        self.__call__ = self._call_any

    @property
    def traced(self) -> bool:
        """Whether there have been calls, and all of them ran traced."""
        return bool(self._traces) and not self._refused and not self._warned

    @property
    def batch_invariant(self) -> bool:
        """Whether all calls so far ran in generated code alone, which rounds a row alike in any batch."""
        return self.traced and all(each.program.batch_invariant for each in chain.from_iterable(self._traces.values()))

    def compile(self, *args: Any) -> Trace | None:
        """The trace that takes these arguments, with them in its inputs, or None if the function cannot be traced.

        If there is none yet, this calls the function. Whoever runs the trace's program directly must first test
        `trace.guard.holds()`, before each stretch of calls.
        """
        signature, arrays = _signature(args)
        if self._find(signature) is None:
            self(*args)
        if trace := self._find(signature):
            trace.fill(arrays)
        return trace

    def guard_for(self, *args: Any) -> Callable[[], bool] | None:
        """The test of the trace that would take these arguments now, or None if there is no such trace."""
        trace = self._find(_signature(args)[0])
        return trace.guard.holds if trace else None

    def _find(self, signature: Hashable) -> Trace | None:
        for trace in self._traces.get(signature, ()):
            if trace.guard.holds():
                return trace
        return None

    def _call_any(self, *args: Any) -> Any:
        if not WATCHED:
            return self._call(*args)
        refuse_numbers(args)
        return unwatched(self._call, args, {})

    def _call(self, *args: Any) -> Any:
        signature, arrays = _signature(args)
        if tape := recording():
            if (trace := self._find(signature)) is None:
                raise NotCompilable(f"calls {self._name}, which is not compiled")
            return record_call(tape, trace, arrays, partial(self._eager, *args))
        if (trace := self._find(signature)) is None:
            return self._call_unmatched(signature, args, arrays)
        calls = trace.calls = trace.calls + 1
        return self._run(trace, args, arrays, not calls & (calls - 1))  # Checked at calls 2, 4, 8, ...

    def _call_unmatched(self, signature: Hashable, args: tuple[Any, ...], arrays: list[Any]) -> Any:
        if signature in self._refused:
            return self._eager(*args)
        if len(stale := self._traces.get(signature, [])) >= MAX_VERSIONS:
            if not self._warned:
                changed = stale[0].guard.changed_value()
                self._warn(f"reads a Python value that keeps changing (`{changed}`); pass it in as an array")
            return self._eager(*args)
        if self._attempts >= MAX_TRACES:
            if self._traces:
                self._warn(f"needs over {MAX_TRACES} traces; keep shapes fixed and pass changing numbers as arrays")
            return self._eager(*args)
        if stale and _log.isEnabledFor(logging.DEBUG):
            _log.debug("%s is compiled again, since `%s` has changed.", self._name, stale[0].guard.changed_value())
        # The body may run again only once this call has shown that doing so changes nothing in Python.
        # If the function itself is at fault, this raises, and nothing is held against the next call.
        with Probe(self._eager.fn) as probe:
            result = self._eager(*args)
        if probe.only_cached:  # The first answer must come from the trace too, or a resumed run would round otherwise.
            probe.swap_torch_state()
            with Probe(self._eager.fn) as probe:
                result = self._eager(*args)
        if reason := probe.obstacle:
            if signature not in self._suspects:  # It may only have filled a cache.
                self._suspects.add(signature)
                return result
        else:
            self._suspects.discard(signature)
            probe.swap_torch_state()
            try:
                trace = Trace(self._eager, args)
                trace.guard.watch(probe)
            except (Untraceable, Exception) as error:
                reason = _reason(error)
                probe.swap_torch_state()
            else:
                self._attempts += 1
                self._traces.setdefault(signature, []).insert(0, trace)
                _log.debug("%s %s", self._name, trace.report())
                return self._run(trace, args, arrays, check=True)
        self._attempts += 1
        self._refused.add(signature)
        self._warn(reason)
        return result

    def _run(self, trace: Trace, args: tuple[Any, ...], arrays: list[Any], check: bool) -> Any:
        try:
            if not check:
                self.__call__ = trace.usual_call or self.__call__  # The next call is likeliest to be like this one.
                return trace.run(arrays)
            result = trace.run_checked(args, arrays)
            if trace.calls >= _CALLS_FOR_A_SHORTCUT:
                self.__call__ = trace.usual_call = trace.usual_call or trace.shortcut(args)(trace, self._call_any)
            return result
        except (Untraceable, Exception) as error:
            reason = _reason(error)
        result = self._eager(*args)  # If the arguments are at fault, this raises, and the trace stays.
        for dropped in chain.from_iterable(self._traces.values()):
            dropped.guard.revoke()
        self._traces.clear()
        self.__call__ = self._call_any
        self._attempts = MAX_TRACES
        self._warn(reason)
        return result

    @property
    def _name(self) -> str:
        return self._eager.name

    def _warn(self, reason: str) -> None:
        if not self._warned:
            self._warned = True
            _log.warning("%s runs in plain PyTorch, which is slower: it %s.", self._name, reason)

    def __reduce__(self) -> tuple[Any, ...]:
        return TracedFunction, (self._eager,)


def _signature(args: tuple[Any, ...]) -> tuple[Hashable, list[Any]]:
    leaves: list[Any] = []
    return flatten(args, leaves), [leaf if type(leaf) is np.ndarray else to_numpy(leaf) for leaf in leaves]


def _reason(error: BaseException) -> str:
    message = " ".join(str(error).split())
    reason = message if isinstance(error, Untraceable) else f"cannot run traced ({message})"
    owners = [frame.f_locals.get("self") for frame, _ in walk_tb(error.__traceback__)]
    layers = [type(each).__name__ for each in owners if isinstance(each, nn.Module)]
    return f"{reason} (in the layer {layers[-1]})" if layers else reason

"""Chooses, for each call, between the traces of a function and plain PyTorch."""

import logging
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from zoo_core.accel.capture.recording import HeavyLayerWatcher, Untraceable
from zoo_core.accel.capture.shortcut import MISS, no_shortcut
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

    def __init__(self, eager: EagerFunction) -> None:
        self._eager, self._flat = eager, eager.flat
        self._traces: dict[Hashable, list[Trace]] = {}
        self._refused: set[Hashable] = set()
        self._suspects: set[Hashable] = set()
        self._attempts = 0
        self._warned = False
        self._shortcut: Callable[[tuple[Any, ...]], Any] = no_shortcut
        self._favourite: Any = None
        """The trace that the shortcut runs."""
        self._latest: Trace | None = None

    @property
    def traced(self) -> bool:
        """Whether there have been calls, and all of them ran traced."""
        return bool(self._traces) and not self._refused and not self._warned

    def holds(self) -> bool:
        """Whether the trace that ran last may run again. A loop that calls its code directly asks this first."""
        return self._latest is not None and self._latest.guard.holds()

    def __call__(self, *args: Any) -> Any:
        if self._flat is not None:
            self._flat.attach_gradients()
        if (trace := self._favourite) is not None and (calls := trace.calls) & (calls + 1):  # No check is due.
            try:
                result = self._shortcut(args)
            except Exception:  # It comes up again below, where it is dealt with.
                result = MISS
            if result is not MISS:
                trace.calls, self._latest = calls + 1, trace
                return result
        return self._call_any(args)

    def _call_any(self, args: tuple[Any, ...]) -> Any:
        arrays: list[Any] = []
        parts: list[Any] = []
        for arg in args:
            if type(arg) is np.ndarray or isinstance(arg, np.generic):
                arrays.append(arg)
                parts.append((arg.shape, arg.dtype))
            elif arg is None:
                parts.append(None)
            else:
                leaves: list[Any] = []
                parts.append(flatten(arg, leaves))
                arrays += [leaf if type(leaf) is np.ndarray else to_numpy(leaf) for leaf in leaves]
        signature = tuple(parts)
        for trace in self._traces.get(signature, ()):
            if trace.guard.holds():
                calls = trace.calls = trace.calls + 1
                return self._run(trace, args, arrays, not calls & (calls - 1))  # Checked at calls 2, 4, 8, ...
        return self._call_unmatched(signature, args, arrays)

    def _call_unmatched(self, signature: Hashable, args: tuple[Any, ...], arrays: list[Any]) -> Any:
        self._latest = None
        if signature in self._refused:
            return self._eager(*args)
        if len(stale := self._traces.get(signature, [])) >= MAX_VERSIONS:
            if not self._warned:
                changed = stale[0].guard.broken()
                self._warn(f"reads a Python value that keeps changing (`{changed}`); pass it in as an array")
            return self._eager(*args)
        if self._attempts >= MAX_TRACES:
            if self._traces:
                self._warn(f"needs over {MAX_TRACES} traces; keep shapes fixed and pass changing numbers as arrays")
            return self._eager(*args)
        # The body may run again only once this call has shown that doing so changes nothing in Python.
        # If the function itself is at fault, this raises, and nothing is held against the next call.
        with HeavyLayerWatcher() as watcher, Probe(self._eager.fn) as probe:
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
                return self._run(trace, args, arrays, check=True)
        self._attempts += 1
        self._refused.add(signature)
        if watcher.found:
            _log.debug("%s runs in plain PyTorch, where %s is faster.", self._name, watcher.found)
        else:
            self._warn(reason)
        return result

    def _run(self, trace: Trace, args: tuple[Any, ...], arrays: list[Any], check: bool) -> Any:
        try:
            self._latest = trace
            result = trace.run(arrays)
            if check:
                trace.check(args)
                if trace.calls >= _CALLS_FOR_A_SHORTCUT:
                    self._favourite, self._shortcut = trace, trace.shortcut(args)
            return result
        except (Untraceable, Exception) as error:
            reason = _reason(error)
        result = self._eager(*args)  # If the arguments are at fault, this raises, and the trace stays.
        self._traces.clear()
        self._favourite = self._latest = None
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


def _reason(error: BaseException) -> str:
    message = " ".join(str(error).split())
    return message if isinstance(error, Untraceable) else f"cannot run traced ({message})"

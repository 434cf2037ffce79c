"""Chooses, for each call, between the traces of a function and plain PyTorch."""

import logging
from collections.abc import Hashable
from typing import Any

import numpy as np

from zoo_core.accel.eager import EagerFunction, to_numpy
from zoo_core.accel.recording import Untraceable
from zoo_core.accel.structure import flatten
from zoo_core.accel.trace import Trace

MAX_TRACES = 32
_NUMPY = (np.ndarray, np.generic)
_log = logging.getLogger("zoo")


class TracedFunction:
    """Behaves like `eager`, but keeps a trace for each signature. Not for use from two threads at once."""

    def __init__(self, eager: EagerFunction) -> None:
        self._eager = eager
        self._traces: dict[Hashable, list[Trace]] = {}
        self._count = 0
        self._tracing = True
        self._warned = False

    @property
    def traced(self) -> bool:
        """Whether the calls so far have all run traced."""
        return self._count > 0 and self._tracing and not self._warned

    def __call__(self, *args: Any) -> Any:
        if not self._tracing:
            return self._eager(*args)
        arrays: Any = args
        signature: Hashable = tuple([(arg.shape, arg.dtype) for arg in args if isinstance(arg, _NUMPY)])
        if len(signature) != len(args):  # type: ignore[arg-type]
            leaves: list[Any] = []
            signature = flatten(args, leaves)
            arrays = [leaf if type(leaf) is np.ndarray else to_numpy(leaf) for leaf in leaves]
        try:
            for trace in self._traces.get(signature, ()):
                if trace.guard.holds():
                    break
            else:
                return self._call_slowly(signature, args, arrays)
            calls = trace.calls = trace.calls + 1
            return self._run(trace, args, arrays, not calls & (calls - 1))  # Checked at calls 2, 4, 8, ...
        except Untraceable as refusal:
            self._tracing = False
            self._traces.clear()
            self._explain(str(refusal), quietly=refusal.by_design)
        return self._eager(*args)

    def _call_slowly(self, signature: Hashable, args: tuple[Any, ...], arrays: Any) -> Any:
        for trace in self._traces.get(signature, ()):
            if trace.guard.references_hold():
                trace.guard.accept_settings()
                return self._run(trace, args, arrays, check=True)
        if self._count == MAX_TRACES:
            self._explain(f"has needed over {MAX_TRACES} traces; keep shapes fixed, pass changing numbers as arrays")
            return self._eager(*args)
        trace = Trace(self._eager, args)
        self._count += 1
        self._traces.setdefault(signature, []).insert(0, trace)
        return self._run(trace, args, arrays, check=True)

    def _run(self, trace: Trace, args: tuple[Any, ...], arrays: Any, check: bool) -> Any:
        try:
            result = trace.run(arrays)
        except Exception as error:
            self._eager(*args)  # If the arguments are at fault, PyTorch says so best.
            raise Untraceable(f"fails when traced ({' '.join(str(error).split())})") from error
        if check:
            trace.check(args)
        return result

    def _explain(self, reason: str, quietly: bool = False) -> None:
        if not self._warned:
            self._warned = True
            fn = self._eager.fn
            name = getattr(fn, "__qualname__", type(fn).__name__)
            _log.log(logging.DEBUG if quietly else logging.WARNING, "%s runs in plain PyTorch: it %s.", name, reason)

    def __reduce__(self) -> tuple[Any, ...]:
        return TracedFunction, (self._eager,)

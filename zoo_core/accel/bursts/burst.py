"""Runs an update many times: in machine code where it can, and else in Python, with the same results."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from types import MethodType
from typing import Any

import numpy as np

from zoo_core.accel.bursts.minibatches import Minibatches
from zoo_core.accel.bursts.recorder import Recorder
from zoo_core.accel.bursts.steps import Stop
from zoo_core.accel.bursts.tape import WATCHED, NotCompilable, recording
from zoo_core.api import InputError

_STRETCH_SECONDS = 0.1  # Python sees signals between stretches.
_MOST_SIGNATURES = 32


class Burst:
    """`burst(count, *args)` is `[update(*args) for _ in range(count)]`, and `burst(minibatches, *args)` is
    `[update(minibatch, *args) for minibatch in minibatches]`. `stop_above` can end either early.
    """

    def __init__(self, update: Callable[..., Any], enabled: bool) -> None:
        self._update, self._enabled = update, enabled
        # A method is looked up for each burst, so that replacing it on its object takes effect.
        is_method = isinstance(update, MethodType) and getattr(update.__self__, update.__name__, None) == update
        self._method = (update.__self__, update.__name__) if is_method else None  # type: ignore[attr-defined]
        self._recorders: dict[Hashable, Recorder] = defaultdict(Recorder)
        self._stretch = 1
        self.compiled_turns = 0
        """How many updates have run in machine code."""

    def __call__(self, turns: int | Sequence[Any] | Minibatches, *args: Any) -> list[Any]:
        if self._method and (update := getattr(*self._method)) != self._update:
            self._update = update
            self._recorders.clear()
        if WATCHED and recording():
            raise NotCompilable("holds another burst")
        counted = isinstance(turns, int | np.integer)
        minibatches = turns if type(turns) is Minibatches else None
        total = int(turns) if counted else len(turns)  # type: ignore[arg-type]
        key = signature = tuple(map(_kind, args))
        compiles = self._enabled and (counted or minibatches is not None) and not WATCHED
        results: list[Any] = []
        while (done := len(results)) < total:
            count, recorder, loop = total - done, None, None
            if compiles:
                if minibatches is not None:
                    group, first = minibatches.locate(done)
                    key, count = (signature, minibatches.signature(group)), len(group[0]) - first
                if key in self._recorders or len(self._recorders) < _MOST_SIGNATURES:
                    recorder = self._recorders[key]
                    if (loop := recorder.loop) and not loop.holds():
                        recorder.drop_loop()
                        loop = None
            if loop and (count := min(count, loop.allowance())):
                if minibatches is not None:
                    loop.gather_from(minibatches, group, first)
                asked = min(count, self._stretch)
                made = loop.run(count, args) if count == asked else self._run_stretch(loop, args)
                results += made
                self.compiled_turns += len(made)
                if len(made) < asked:
                    break
                continue
            given = args if counted else (turns[done], *args)  # type: ignore[index]
            try:
                if recorder and not loop:
                    results.append(recorder.turn(self._update, given, partial(_slots, args, minibatches, done)))
                else:
                    results.append(self._update(*given))
            except Stop:
                break
        return results

    def _run_stretch(self, loop: Any, args: tuple[Any, ...]) -> list[Any]:
        started = time.perf_counter()
        made = loop.run(self._stretch, args)
        if len(made) == self._stretch and time.perf_counter() - started < _STRETCH_SECONDS:
            self._stretch *= 2
        return made

    def __reduce__(self) -> tuple[Any, ...]:
        return Burst, (self._update, self._enabled)


def _slots(args: tuple[Any, ...], minibatches: Minibatches | None, position: int) -> Any:
    from zoo_core.accel.bursts.loop import Arguments  # The eager path never loads LLVM.

    return Arguments(args, minibatches, position)


def _kind(argument: Any) -> Any:
    """Floats and arrays may change from burst to burst. Anything else is a constant of the recording."""
    if isinstance(argument, float | np.generic):
        return type(argument)
    if isinstance(argument, np.ndarray):
        return argument.shape, argument.dtype
    if isinstance(argument, None | int | str):
        return type(argument), argument
    raise InputError(f"A burst cannot take a {type(argument).__name__}. Pass numbers, strings, arrays or None.")

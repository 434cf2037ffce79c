"""Runs an update many times: in machine code where it can, and else in Python, with the same results."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from types import MethodType
from typing import Any

import numpy as np

from zoo_core.accel.bursts.minibatches import Minibatches
from zoo_core.accel.bursts.recorder import Recorder
from zoo_core.accel.bursts.steps import Stop
from zoo_core.accel.bursts.tape import WATCHED, NotCompilable, recording
from zoo_core.accel.eager import to_numpy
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
        self._series: Series | None = None
        self.compiled_turns = 0
        """How many updates have run in machine code."""

    def __call__(self, turns: int | Sequence[Any] | Minibatches, *args: Any) -> list[Any]:
        if self._series:
            self._series._gather()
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

    def series(self, *args: Any) -> "Series":
        """For many short bursts with these arguments, of an update that returns its metrics by name."""
        return Series(self, args)

    def _run_stretch(self, loop: Any, args: tuple[Any, ...]) -> list[Any]:
        started = time.perf_counter()
        made = loop.run(self._stretch, args)
        if len(made) == self._stretch and time.perf_counter() - started < _STRETCH_SECONDS:
            self._stretch *= 2
        return made

    def __reduce__(self) -> tuple[Any, ...]:
        return Burst, (self._update, self._enabled)


class Series:
    """`series(count)` makes that many updates, and `metrics()` gives all that they have returned.

    What the update reads is not tested again before each call, since that takes as long as a small update does.
    So make a new series wherever a setting or a network may have been replaced, as for each `Trainer.step()`.
    """

    def __init__(self, burst: Burst, args: tuple[Any, ...]) -> None:
        self._burst, self._args = burst, args
        self._loop: Any = None
        self._allowance = self._longest = 0
        self._parts: dict[str, list[np.ndarray]] = defaultdict(list)

    def __call__(self, count: int) -> None:
        if 0 < count <= self._allowance and count <= self._longest:
            self._allowance -= count
            self._loop.extend(count)
            return
        burst = self._burst
        for log in burst(count, *self._args):
            if not isinstance(log, Mapping):
                raise InputError(
                    f"An update in a series must return a dict of its metrics, not a {type(log).__name__}."
                )
            for name, value in log.items():
                self._parts[name].append(np.array(to_numpy(value))[None])
        recorder = burst._recorders.get(tuple(map(_kind, self._args)))
        if recorder and (loop := recorder.loop) and loop.holds() and not WATCHED:
            loop.begin(self._args)
            self._loop, self._allowance, self._longest, burst._series = loop, loop.allowance(), burst._stretch, self

    def metrics(self) -> dict[str, np.ndarray]:
        """For each name, an array whose first axis runs over the updates that returned it."""
        self._gather()
        return {name: np.concatenate(parts) for name, parts in self._parts.items()}

    def _gather(self) -> None:
        if loop := self._loop:
            self._loop, self._allowance, self._burst._series = None, 0, None
            done, stacks = loop.stacked()
            self._burst.compiled_turns += done
            for name, stack in stacks.items():
                self._parts[name].append(stack)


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

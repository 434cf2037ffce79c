"""The single functions of `functions.py`, on whichever zoo-core this process imports."""

import contextlib
import copy
import dataclasses
import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import torch
from speed_rows import ROWS
from torch import nn

from speed_sides.ours import train
from zoo_core.accel import Accelerator, FlatParameters
from zoo_core.api import ActionLayout, ActorCriticConfig, ObservationLayout, Part, Spaces
from zoo_core.nets import ActorCritic, Memory, Torso, linear

_RNG = np.random.default_rng(0)
_GRADIENT = Accelerator.gradient
_prepared: dict[str, list[Callable[[], Any]]] = {}


@dataclasses.dataclass
class Call:
    """A function, or with `flat` a loss, and the arguments to time it on."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    flat: FlatParameters | None = None

    def wrapped(self, accel: Accelerator) -> Any:
        return accel.function(self.function) if self.flat is None else accel.gradient(self.function, self.flat)


def normal(*shape: int) -> np.ndarray:
    return _RNG.standard_normal(shape, np.float32)


def acting(rows: int) -> list[Call]:
    spaces = Spaces(ObservationLayout((Part("observation", (4,)),)), ActionLayout((2,)))
    policy = ActorCritic(ActorCriticConfig(hidden=(64, 64), normalize_observations=False), spaces)
    return [Call(policy, (normal(rows, 4), None, normal(rows, 0), policy.draw_noise(_RNG, 1, rows)[0]))]


def first_update(row: str) -> list[Call]:
    """Each loss that the trainer of a speed row makes a gradient of, with the arguments of its first call."""
    losses, calls = [], {}

    class Seen(BaseException):
        pass

    def watch(accel, loss, flat):
        losses.append(loss)
        eager = _GRADIENT(accel, loss, flat)

        def call(*args):
            calls.setdefault(loss, Call(loss, copy.deepcopy(args), flat))
            if len(calls) == len(losses):
                raise Seen
            return eager(*args)

        return call

    with mock.patch.object(Accelerator, "gradient", watch), contextlib.suppress(Seen):
        train(ROWS[row], accel=False, threads=1, workers=1)
    return list(calls.values())


def convolution() -> list[Call]:
    config = ActorCriticConfig(convs=((16, 3, 1),), hidden=(128,))
    network = nn.Sequential(Torso(ObservationLayout((Part("image", (4, 10, 10)),)), config), linear(128, 3))

    def loss(images, targets):
        return (network(images) - targets).square().mean()

    return [Call(loss, (normal(32, 4, 10, 10), normal(32, 3)), FlatParameters(network.parameters()))]


def lstm() -> list[Call]:
    memory = Memory(4, 64)

    def loss(inputs, state, resets, targets):
        return (memory.unroll(inputs, state, resets) - targets).square().mean()

    args = (normal(32 * 8, 4), normal(8, 128), np.zeros((32, 8), bool), normal(32 * 8, 64))
    return [Call(loss, args, FlatParameters(memory.parameters()))]


def bare_program(fast: Any, args: tuple[Any, ...]) -> Callable[[], Any]:
    if hasattr(fast, "compile"):
        return fast.compile(*args).program.run
    # The first release has no such method. It keeps a trace with an ONNX Runtime program, or none if it runs eagerly.
    traces = [trace for found in fast._traces.values() for trace in found]
    return traces[0].program.run if traces else partial(fast._eager, *args)


def check_gradient(call: Call, run: Callable[[], Any]) -> None:
    """A time means nothing unless the work was done."""
    call.wrapped(Accelerator(enabled=False))(*call.args)
    expected = call.flat.gradients.clone()
    call.flat.gradients.zero_()
    run()
    torch.testing.assert_close(call.flat.gradients, expected, rtol=0, atol=1e-4 * float(expected.abs().max()))


def prepare(builder: str, *args: Any) -> float:
    """Makes the functions for `time_calls`, and gives the seconds that their first calls took."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    seconds = 0.0
    _prepared.update(call=[], program=[])
    for call in globals()[builder](*args):
        start, fast = time.perf_counter(), call.wrapped(Accelerator())
        fast(*call.args)
        seconds += time.perf_counter() - start
        for kind, run in {"call": partial(fast, *call.args), "program": bare_program(fast, call.args)}.items():
            _prepared[kind].append(run)
            if call.flat is not None:
                check_gradient(call, run)
    return seconds


def time_calls(kind: str, seconds: float) -> float:
    """Seconds for each function once. The median of short bursts leaves out the fast path's rare self-checks."""
    total = 0.0
    for run in _prepared[kind]:
        timer, bursts, end = timeit.Timer(run), [], time.perf_counter() + seconds / len(_prepared[kind])
        count = max(1, int(0.002 / min(timer.repeat(3, 1))))
        while not bursts or time.perf_counter() < end:
            bursts.append(timer.timeit(count) / count)
        total += float(np.median(bursts))
    return total

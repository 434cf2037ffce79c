"""The fast path: write a function once in PyTorch and run it without PyTorch's per-call overhead."""

from zoo_core.accel.accelerator import Accelerator
from zoo_core.accel.bursts import Burst, Minibatches, advance, current, every, standard_normal, stop_above
from zoo_core.accel.flat import FlatParameters

__all__ = [
    "Accelerator",
    "Burst",
    "FlatParameters",
    "Minibatches",
    "advance",
    "current",
    "every",
    "standard_normal",
    "stop_above",
]

"""The fast path: write a function once in PyTorch and run it without PyTorch's per-call overhead."""

from typing import TYPE_CHECKING

from zoo_core.lazy import lazy_names

if TYPE_CHECKING:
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

# A worker that only runs machine code imports this package too, and needs no PyTorch.
_HOMES = dict.fromkeys(__all__, "bursts") | {"Accelerator": "accelerator", "FlatParameters": "flat"}
__getattr__ = lazy_names(__name__, _HOMES)

"""The fast path: write a function once in PyTorch and run it without PyTorch's per-call overhead."""

from zoo_core.accel.accelerator import Accelerator
from zoo_core.accel.flat import FlatParameters

__all__ = ["Accelerator", "FlatParameters"]

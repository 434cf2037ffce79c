"""What a function changes outside itself, so that recording or checking it does not make the change twice."""

from typing import Any

import torch
from torch import Tensor

from zoo_core.accel.eager import to_numpy

Mutable = Tensor | torch.Generator


class Snapshot:
    """The contents of some tensors and the states of some generators."""

    def __init__(self, *items: Mutable) -> None:
        self.items = items
        # Through NumPy, so that no operator is recorded and autograd sees no change.
        self._copies: list[Any] = [
            to_numpy(each).copy() if isinstance(each, Tensor) else each.get_state() for each in items
        ]

    def restore(self) -> None:
        for item, copy in zip(self.items, self._copies, strict=True):
            if isinstance(item, Tensor):
                to_numpy(item)[...] = copy
            else:
                item.set_state(copy)

"""The weight of a loss term that changes during a run."""

import torch


class LossWeight:
    """The weight of a loss term. A compiled loss reads `tensor` as data, so `set` causes no new trace.

    A loss can leave the term out unless `nonzero`.
    """

    def __init__(self, value: float) -> None:
        self.tensor = torch.zeros((), dtype=torch.float32)
        self._value: float | None = None
        self.set(value)

    def set(self, value: float) -> None:
        if value != self._value:
            self.tensor.fill_(value)
            self._value, self.nonzero = value, bool(value)

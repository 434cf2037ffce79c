"""The optimisers of the fast path: clipping and the step are two vector operations, whatever the number of layers."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import torch

from zoo_core.accel.bursts import assign, burst_step, depends_on, launch, number
from zoo_core.api import InputError, unknown
from zoo_core.nets.optimizer import kernels
from zoo_core.nets.optimizer.base import Optimizer, Parameters, diverged, misfit

_BELOW_ONE = ("betas", "alpha", "momentum")


class CompiledOptimizer(Optimizer):
    """Its options are attributes, which may be changed between steps."""

    _options: ClassVar[tuple[str, ...]]
    """In the order in which the kernel takes them."""
    _moment_names: ClassVar[tuple[str, ...]]
    _kernel: ClassVar[kernels.Kernel]

    def __init__(self, parameters: Parameters, lr: float | None, max_grad_norm: float | None) -> None:
        super().__init__(parameters, lr, max_grad_norm)
        values = self.parameters.values
        self._steps, self._learning_rate, self._norm = np.zeros(1, np.int64), np.zeros(1), np.zeros(1)
        self._moments = {name: torch.zeros_like(values) for name in self._moment_names}
        moments = list(self._moments.values())
        vectors = [values, self.parameters.gradients, moments[0], moments[-1]]  # a kernel takes two, and may use one
        # PyTorch's own CPU kernels cost three times as much.
        self._vectors = [vector.numpy() for vector in vectors] if values.is_cpu else vectors
        self._planned_for: list[Any] = []
        self._plan()

    @burst_step
    def step(self, learning_rate: float | None = None) -> float:
        self.parameters.check_attached()
        self.parameters.gather_gradients()
        self._plan()
        depends_on(self, *self._options, "lr", "max_grad_norm", "_spans")
        assign(self._learning_rate, self._rate(learning_rate))
        limit = math.inf if self.max_grad_norm is None else float(self.max_grad_norm)
        kernel = self._kernel.on_arrays if self.parameters.values.is_cpu else self._kernel.on_tensors
        settings = (self._spans, self._settings, limit, self._learning_rate, self._steps, self._norm)
        launch(kernel, *self._vectors, *settings, explain=lambda: diverged(self._norm.item()))
        return number(self._norm)

    def state_dict(self) -> dict[str, Any]:
        moments = {name: each.numpy(force=True).copy() for name, each in self._moments.items()}
        return {"steps": self._steps.item()} | moments

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state.keys() & {"mean", "square", "velocity"} != self._moments.keys():
            raise misfit(f"not {type(self).__name__}")
        if any(np.shape(state[name]) != moment.shape for name, moment in self._moments.items()):
            raise misfit("for a network of another size")
        self._steps[0] = int(state["steps"])
        for name, moment in self._moments.items():
            moment.copy_(torch.tensor(state[name]))

    def _plan(self) -> None:
        """Cut the flat vector into spans, each with a row of settings. Frozen parameters are in none."""
        now = [[each.requires_grad for each in self.parameters.parameters], *(getattr(self, n) for n in self._options)]
        if now == self._planned_for:
            return
        self._require_trainable()
        spans: list[tuple[int, int]] = []
        rows: list[list[float]] = []
        end = 0
        for group in self._groups:
            row = [*_numbers("lr_scale", group.lr_scale), *self._row(group.options)]
            for parameter in group.parameters:
                start, end = end, end + parameter.numel()
                if parameter.requires_grad and spans and (spans[-1][1], rows[-1]) == (start, row):
                    spans[-1] = spans[-1][0], end
                elif parameter.requires_grad:
                    spans.append((start, end))
                    rows.append(row)
        self._spans, self._settings, self._planned_for = np.array(spans), np.array(rows, np.float64), now

    def _row(self, own: Mapping[str, Any]) -> list[float]:
        for name in own.keys() - set(self._options):
            raise unknown(f"option of {type(self).__name__}:", name, [*self._options, "lr_scale"])
        return [each for name in self._options for each in _numbers(name, own.get(name, getattr(self, name)))]


def _numbers(name: str, value: Any) -> list[float]:
    items: Any = value if name == "betas" and isinstance(value, list | tuple) else [value]
    count, limit = 1 + (name == "betas"), 1 if name in _BELOW_ONE else math.inf
    if len(items) != count or not all(isinstance(each, Real) and 0 <= float(each) < limit for each in items):
        wanted = f"{'two numbers' if count == 2 else 'a number'} of at least 0{' and under 1' * (limit == 1)}"
        raise InputError(f"The optimiser's {name}={value!r} is not valid. Give {wanted}.")
    return [float(each) for each in items]


class Adam(CompiledOptimizer):
    """`clip_grad_norm_` followed by `torch.optim.Adam` (Kingma and Ba 2015)."""

    _options, _moment_names, _kernel = ("weight_decay", "betas", "eps"), ("mean", "square"), kernels.ADAM
    _decoupled: ClassVar[bool] = False

    def __init__(
        self,
        parameters: Parameters,
        lr: float | None = None,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        max_grad_norm: float | None = None,
    ) -> None:
        self.betas, self.eps, self.weight_decay = betas, eps, weight_decay
        super().__init__(parameters, lr, max_grad_norm)

    def _row(self, own: Mapping[str, Any]) -> list[float]:
        return [*super()._row(own), self._decoupled]


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly (Loshchilov and Hutter 2019)."""

    _decoupled = True

    def __init__(
        self,
        parameters: Parameters,
        lr: float | None = None,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__(parameters, lr, betas=betas, eps=eps, weight_decay=weight_decay, max_grad_norm=max_grad_norm)


class RMSprop(CompiledOptimizer):
    """`clip_grad_norm_` followed by `torch.optim.RMSprop` (Tieleman and Hinton 2012)."""

    _options, _moment_names = ("weight_decay", "alpha", "eps", "momentum"), ("velocity", "square")
    _kernel = kernels.RMSPROP

    def __init__(
        self,
        parameters: Parameters,
        lr: float | None = None,
        *,
        alpha: float = 0.99,
        eps: float = 1e-8,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        max_grad_norm: float | None = None,
    ) -> None:
        self.alpha, self.eps, self.momentum, self.weight_decay = alpha, eps, momentum, weight_decay
        super().__init__(parameters, lr, max_grad_norm)


class SGD(CompiledOptimizer):
    """`clip_grad_norm_` followed by `torch.optim.SGD`."""

    _options, _moment_names, _kernel = ("weight_decay", "momentum", "nesterov"), ("velocity",), kernels.SGD

    def __init__(
        self,
        parameters: Parameters,
        lr: float | None = None,
        *,
        momentum: float = 0.0,
        nesterov: bool = False,
        weight_decay: float = 0.0,
        max_grad_norm: float | None = None,
    ) -> None:
        self.momentum, self.nesterov, self.weight_decay = momentum, nesterov, weight_decay
        super().__init__(parameters, lr, max_grad_norm)

"""Any `torch.optim` class behind our optimisers' interface. Its updates are repeated in Python."""

import copy
import inspect
import math
from collections.abc import Callable
from typing import Any

import torch

from zoo_core.accel.bursts import burst_step
from zoo_core.accel.bursts.tape import NotCompilable, recording
from zoo_core.api import InputError, unknown
from zoo_core.nets.optimizer.base import Optimizer, Parameters, diverged, misfit

_CLOSURE_OR_SPARSE = (torch.optim.LBFGS, torch.optim.SparseAdam)


class PyTorchOptimizer(Optimizer):
    def __init__(
        self,
        make: Callable[..., torch.optim.Optimizer],
        parameters: Parameters,
        lr: float | None = None,
        *,
        max_grad_norm: float | None = None,
        **options: Any,
    ) -> None:
        super().__init__(parameters, lr, max_grad_norm)
        groups = [{"params": group.parameters, **group.options} for group in self._groups]
        try:
            self.inner = make(groups, **options, **({} if self.lr is None else {"lr": self.lr}))
        except (TypeError, ValueError, IndexError) as error:
            known = ", ".join(list(inspect.signature(make).parameters)[1:])
            raise InputError(f"Could not make the optimiser: {error}. It takes {known}.") from error
        if not isinstance(self.inner, torch.optim.Optimizer) or isinstance(self.inner, _CLOSURE_OR_SPARSE):
            raise InputError(
                f"{type(self.inner).__name__} is not a torch.optim.Optimizer that steps on one dense gradient. "
                "Choose another `optimizer`."
            )
        for name in {name for group in self._groups for name in group.options} - self.inner.defaults.keys():
            raise unknown(f"option of {type(self.inner).__name__}:", name, [*self.inner.defaults, "lr_scale"])

    @burst_step
    def step(self, learning_rate: float | None = None) -> float:
        if recording():
            raise NotCompilable(f"steps PyTorch's own {type(self.inner).__name__}")
        flat, rate = self.parameters, self._rate(learning_rate)
        flat.check_attached()
        flat.gather_gradients()
        if not math.isfinite(norm := flat.gradients.norm().item()):
            diverged(norm)
        if self.max_grad_norm is not None:
            flat.gradients.mul_(min(1.0, self.max_grad_norm / (norm + 1e-6)))
        for group, theirs in zip(self._groups, self.inner.param_groups, strict=True):
            theirs["lr"] = rate * group.lr_scale
        for parameter, view in zip(flat.parameters, flat.gradient_views, strict=True):
            parameter.grad = view if parameter.requires_grad else None  # PyTorch leaves those with none alone
        self.inner.step()
        return norm

    def state_dict(self) -> dict[str, Any]:
        return self._identity() | {"state": copy.deepcopy(self.inner.state_dict()["state"])}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        identity = self._identity()
        if state.get("kind") != identity["kind"]:
            raise misfit(f"not PyTorch's {identity['kind']}")
        if state["sizes"] != identity["sizes"]:
            raise misfit("for a network of another size")
        # The options stay those of this run's settings.
        self.inner.load_state_dict(self.inner.state_dict() | {"state": copy.deepcopy(state["state"])})

    def _identity(self) -> dict[str, Any]:
        return {"kind": type(self.inner).__name__, "sizes": [each.numel() for each in self.parameters.parameters]}

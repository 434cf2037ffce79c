"""What every optimiser has: flat parameters in groups, a gradient limit, and a rate that is given at each step."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, NoReturn

from torch import Tensor, nn

from zoo_core.accel import FlatParameters
from zoo_core.api import InputError, RunError

Parameters = Iterable[Tensor] | Iterable[Mapping[str, Any]] | FlatParameters


class Group(NamedTuple):
    parameters: list[Tensor]
    lr_scale: float
    options: Mapping[str, Any]
    """Those that differ from the optimiser's own."""


class Optimizer(ABC):
    """Clips `parameters.gradients` to `max_grad_norm`, and takes a step.

    As in PyTorch, `parameters` may be groups: dicts of `params` and the options that differ for them. A group's
    `lr_scale` multiplies the rate of each step, and a group's `lr` stands for the scale `lr` over the optimiser's `lr`.
    """

    parameters: FlatParameters
    """What it trains, in the form that `accel.gradient` takes."""

    def __init__(self, parameters: Parameters, lr: float | None, max_grad_norm: float | None) -> None:
        if isinstance(parameters, nn.Module | Tensor):
            raise InputError("An optimiser takes several tensors. Pass `module.parameters()`, or a list.")
        given: list[Any] = parameters.parameters if isinstance(parameters, FlatParameters) else list(parameters)
        groups: list[Any] = given if given and isinstance(given[0], Mapping) else [{"params": given}]
        if not all(isinstance(group, Mapping) and "params" in group for group in groups):
            raise InputError('Write each parameter group as {"params": module.parameters(), ...}.')
        self.lr, self.max_grad_norm = groups[0].get("lr") if lr is None else lr, max_grad_norm
        self._groups = [self._group(**group) for group in groups]
        members = [parameter for group in self._groups for parameter in group.parameters]
        if len(set(members)) < len(members):
            raise InputError("A parameter is in more than one group. Put each in one.")
        self.parameters = parameters if isinstance(parameters, FlatParameters) else FlatParameters(members)
        self._require_trainable()

    @abstractmethod
    def step(self, learning_rate: float | None = None) -> float:
        """Update the parameters at this rate, or else at `lr`, and return the norm of the gradient before clipping."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """A copy of what it has gathered. The weights belong to the network's own state."""

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Carry on from the state of an optimiser of the same kind, over a network of the same size."""

    def zero_grad(self, set_to_none: bool = False) -> None:
        """Clear the gradients before a `backward()`. A function from `accel.gradient` overwrites them anyway."""
        self.parameters.gradients.zero_()
        self.parameters.attach_gradients()

    @property
    def param_groups(self) -> NoReturn:
        """Says what to do in place of PyTorch's way of changing the rate."""
        raise AttributeError("This optimiser has no `param_groups`. To change the rate, call step(learning_rate).")

    def _group(self, params: Any, lr: float | None = None, lr_scale: float = 1.0, **options: Any) -> Group:
        if lr is not None and not self.lr:
            raise InputError("A group has an `lr`, and the optimiser has none. Give it one, or use `lr_scale`.")
        members = [params] if isinstance(params, Tensor) else list(dict.fromkeys(params))
        return Group(members, lr_scale if lr is None or not self.lr else lr_scale * lr / self.lr, options)

    def _rate(self, learning_rate: float | None) -> float:
        if (rate := self.lr if learning_rate is None else learning_rate) is None:
            raise InputError("The optimiser has no rate. Call optimizer.step(learning_rate), or make it with `lr=`.")
        return rate

    def _require_trainable(self) -> None:
        if not any(parameter.requires_grad for parameter in self.parameters.parameters):
            raise InputError("Every parameter is frozen, so there is nothing to train. Set `requires_grad` on some.")


def diverged(norm: float) -> NoReturn:
    raise RunError(
        f"The gradient is not finite (its norm is {norm}), so training has diverged. "
        "Lower `learning_rate`, or scale down very large rewards or observations."
    ) from None


def misfit(how: str) -> InputError:
    return InputError(f"The saved optimiser is {how}. Use the settings it was saved with, or --init-from a policy.")

"""Makes the optimiser that the settings name."""

import inspect
import logging
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from zoo_core.api import InputError, unknown
from zoo_core.nets.optimizer.base import Optimizer
from zoo_core.nets.optimizer.compiled import SGD, Adam, AdamW, CompiledOptimizer, RMSprop
from zoo_core.nets.optimizer.pytorch import PyTorchOptimizer
from zoo_core.nets.optimizer_config import OptimizerConfig
from zoo_core.registry import references
from zoo_core.registry.text import parse_call

_log = logging.getLogger("zoo")
_COMPILED: dict[Any, Any] = {
    torch.optim.Adam: Adam,
    torch.optim.AdamW: AdamW,
    torch.optim.RMSprop: RMSprop,
    torch.optim.SGD: SGD,
}
_BY_NAME = {
    name.lower(): kind
    for name, kind in vars(torch.optim).items()
    if isinstance(kind, type) and torch.optim.Optimizer in kind.__mro__[1:]
}


def parse_optimizer(setting: Any) -> tuple[Any, dict[str, Any]]:
    """The class, or the reference to it, and its options. It imports nothing, since acting needs no optimiser."""
    if not isinstance(setting, str) or references.is_placeholder(setting):
        if not (callable(setting) or isinstance(setting, str)):
            raise InputError(f"optimizer={setting!r} is not an optimiser. Give a name, as in adamw(weight_decay=0.1).")
        return setting, {}
    name, options = parse_call(setting)
    _refuse_rate(options)
    if ":" not in name and (name := name.removeprefix("torch.optim.")).lower() not in _BY_NAME:
        raise unknown("optimizer", name, _BY_NAME)
    return _BY_NAME.get(name.lower(), name), options


def _refuse_rate(options: Mapping[str, Any]) -> None:
    if options.keys() & {"lr", "learning_rate"}:
        raise InputError("The rate is the setting `learning_rate`. For a parameter group, give `lr_scale`.")
    if "max_grad_norm" in options:
        raise InputError("`max_grad_norm` is not an option of the optimiser. Set the algorithm's own, if it has one.")


def new_optimizer(
    config: OptimizerConfig,
    policy: nn.Module,
    parameters: Iterable[Tensor] | None = None,
    *,
    eps: float | None = None,
    max_grad_norm: float | None = None,
) -> Optimizer:
    """The optimiser that the user chose, for `parameters` or else for all of the policy's, in their order.

    `eps` is the algorithm's default for Adam, AdamW and RMSprop.
    """
    kind, options = _choice(config)
    groups = _groups(getattr(config, "parameter_groups", {}), policy, parameters)
    ours = kind if isinstance(kind, type) and issubclass(kind, CompiledOptimizer) else _COMPILED.get(kind)
    if ours and eps is not None and "eps" in inspect.signature(ours).parameters:
        options = {"eps": eps} | options
    asked = {name for group in (options, *groups) for name in group} - {"params", "lr_scale"}
    if ours and asked <= inspect.signature(ours).parameters.keys():
        return ours(groups, max_grad_norm=max_grad_norm, **options)
    rate = getattr(config, "learning_rate", None)  # some classes take their first step size when they are made
    return PyTorchOptimizer(
        kind, groups, rate if isinstance(rate, float) else None, max_grad_norm=max_grad_norm, **options
    )


def _choice(config: OptimizerConfig) -> tuple[Any, dict[str, Any]]:
    try:
        kind, options = parse_optimizer(getattr(config, "optimizer", "adam"))
    except InputError as error:
        # Only a subclass's own `optimizer` field gets here unchecked, and its trainer knows what that means.
        _log.warning(f"{error} It is left to the trainer of {type(config).__name__}, which starts with Adam.")
        return Adam, {}
    return references.load(kind), options


def _groups(
    patterns: Mapping[str, Mapping[str, Any]], policy: nn.Module, parameters: Iterable[Tensor] | None
) -> list[dict[str, Any]]:
    """Runs of neighbours, so that the flat vector keeps the module's order, which a target network shares."""
    named = dict(policy.named_parameters())
    pattern_of: dict[Tensor, str] = {}
    for pattern in sorted(patterns, key=lambda pattern: (len(pattern), pattern)):
        _refuse_rate(patterns[pattern])
        matches = [each for name, each in named.items() if fnmatchcase(name, pattern) or name.startswith(f"{pattern}.")]
        if not matches:
            raise InputError(f"No parameter matches {pattern!r} in `parameter_groups`. They are: {', '.join(named)}.")
        pattern_of |= dict.fromkeys(matches, pattern)
    chosen = dict.fromkeys(named.values() if parameters is None else parameters)
    runs = groupby(chosen, pattern_of.get)
    return [{**({} if pattern is None else patterns[pattern]), "params": list(run)} for pattern, run in runs]

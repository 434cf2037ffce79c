"""From encoded observations to features, through whichever encoder the user chose."""

import copy
import dataclasses
import inspect
import math
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from zoo_core.api import InputError, NetworkConfig, ObservationLayout, Part, ZooError, require_memory
from zoo_core.nets import encoders
from zoo_core.registry import references

_TOKEN_WIDTH = 8


class Torso(nn.Module):
    """Gives [rows, size] features. `hidden` and `activation` are the algorithm's defaults for vector observations.

    `layer_norm` normalises each layer of a built-in encoder before its activation, and the output of any other encoder.
    """

    size: int
    """The number of features."""

    def __init__(
        self,
        layout: ObservationLayout,
        config: NetworkConfig,
        *,
        hidden: Sequence[int] = (64, 64),
        activation: str = "tanh",
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        self.layout = layout
        if not layout.has_images:
            defaults = {"hidden": tuple(hidden), "activation": activation}
            config = config.model_copy(update={k: v for k, v in defaults.items() if getattr(config, k) is None})
        target = references.find_target("encoder", config.encoder)
        self._built_in = getattr(target, "__module__", None) == encoders.__name__
        self._shown = dataclasses.replace(layout, parts=tuple(map(self._as_shown, layout.parts)))
        self.encoder = _build(target, self._shown, config)
        self.train()
        if tokens := {str(n): _embedding(part) for n, part in enumerate(layout.parts) if part.read_as == "tokens"}:
            self.embeddings = nn.ModuleDict(tokens)
        floats = layout.dtype == "float32" and not any(part.read_as for part in layout.parts)
        self._needs_no_split = floats and isinstance(self.encoder, encoders.Dense)
        self.size = self._measure()
        if layer_norm and self._built_in:
            encoders.insert_layer_norms(self.encoder)
        elif layer_norm:
            self.encoder = nn.Sequential(self.encoder, nn.LayerNorm(self.size)).eval()

    def forward(self, observations: Tensor | dict[str, Tensor]) -> Tensor:
        if self._needs_no_split:
            return self.encoder(observations)
        pieces = self.layout.split(observations)
        parts = {part.name: self._show(n, part, pieces[part.name]) for n, part in enumerate(self.layout.parts)}
        return self.encoder(parts if len(parts) > 1 else next(iter(parts.values())))

    def train(self, mode: bool = True) -> Self:
        # Dropout or batch statistics would make the network that learns differ from the one that acted.
        super().train(False)
        for layer in self.modules():
            if isinstance(layer, nn.RNNBase):  # cuDNN has no backward pass for one in evaluation mode
                layer.training, layer.dropout = mode, 0.0
        return self

    def _as_shown(self, part: Part) -> Part:
        """The part as the encoder gets it."""
        if part.read_as == "tokens":
            return Part(part.name, (part.size * _TOKEN_WIDTH,))
        return part if part.own is None or self._built_in else dataclasses.replace(part, shape=part.own[0])

    def _show(self, number: int, part: Part, values: Tensor) -> Tensor:
        if part.read_as == "tokens":
            return self.embeddings[str(number)](values.long()).flatten(1)
        if part.own is not None:
            shape, dtype = part.own
            return values.float() if self._built_in else values.reshape(-1, *shape).to(getattr(torch, dtype))
        if values.ndim == 4 and not torch.compiler.is_exporting():
            values = values.contiguous(memory_format=torch.channels_last)
        if values.dtype == torch.uint8 and part.read_as is None:
            return values.float().sub_(128).mul_(1 / 128)  # to float first: bytes would wrap around
        return values.float() if part.peak == 1 else values.float() / part.peak

    def _measure(self) -> int:
        blank = torch.zeros(2, *self.layout.shape, dtype=getattr(torch, self.layout.dtype))
        shapes = {part.name: [2, *part.shape] for part in self._shown.parts}
        given = f"a dict of tensors {shapes}" if len(shapes) > 1 else f"a tensor {next(iter(shapes.values()))}"
        try:
            with torch.no_grad():
                features = self(blank)
        except Exception as error:
            remedy = "Make it fit these observations."
            if not all(part.own for part in self.layout.parts):
                remedy += (
                    " Parts that are not images are flattened and normalised; with --set read_as=raw, or PART=raw, "
                    "it gets them unchanged, in their own shape and dtype."
                )
            raise InputError(f"The encoder fails on {given}: {str(error).rstrip('.')}. {remedy}") from error
        if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != 2:
            raise InputError(f"The encoder must turn {given} into [2, features]. End it with nn.Flatten().")
        return features.shape[1]


def _embedding(part: Part) -> nn.Embedding:
    """The first column starts as the id's own size, so that counts which were taken for ids still show their order."""
    count = int(part.peak) + 1
    require_memory(20 * count * _TOKEN_WIDTH, f"An embedding of {count:,} ids", "Declare tighter bounds.")
    layer = nn.Embedding(count, _TOKEN_WIDTH)
    with torch.no_grad():
        layer.weight.mul_(0.3)[:, 0] = torch.linspace(-math.sqrt(3), math.sqrt(3), count)
    return layer


def _build(target: Any, layout: ObservationLayout, config: NetworkConfig) -> nn.Module:
    if isinstance(target, nn.Module):
        return copy.deepcopy(target)
    try:
        parameters = inspect.signature(target).parameters.values()
        required = sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)
        module = target(*(layout, config)[:required])
    except ZooError:
        raise
    except Exception as error:
        raise InputError(
            f"Could not build the encoder: {type(error).__name__}: {error}. Give an nn.Module, or a class or function "
            "that takes (), (layout) or (layout, config)."
        ) from error
    if not isinstance(module, nn.Module):
        raise InputError(f"The encoder gave a {type(module).__name__}. It must give an nn.Module.")
    return module

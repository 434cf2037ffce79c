"""From encoded observations to features, through whichever encoder the user chose."""

import copy
import inspect
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from zoo_core.api import InputError, NetworkConfig, ObservationLayout, ZooError
from zoo_core.nets.encoders import Dense
from zoo_core.registry import references


class Torso(nn.Module):
    """Gives [rows, size] features. `hidden` and `activation` are the algorithm's defaults for vector observations."""

    def __init__(
        self,
        layout: ObservationLayout,
        config: NetworkConfig,
        *,
        hidden: Sequence[int] = (64, 64),
        activation: str = "tanh",
    ) -> None:
        super().__init__()
        self.layout = layout
        if not layout.has_images:
            defaults = {"hidden": tuple(hidden), "activation": activation}
            config = config.model_copy(update={k: v for k, v in defaults.items() if getattr(config, k) is None})
        self.encoder = _build(references.find_target("encoder", config.encoder), layout, config).eval()
        self._needs_no_split = isinstance(self.encoder, Dense) and layout.dtype == "float32"
        self.size = self._measure()

    def forward(self, observations: Tensor | dict[str, Tensor]) -> Tensor:
        if self._needs_no_split:
            return self.encoder(observations)
        pieces = self.layout.split(observations)
        parts = {part.name: _as_float(pieces[part.name], part.peak) for part in self.layout.parts}
        return self.encoder(parts if len(parts) > 1 else next(iter(parts.values())))

    def train(self, mode: bool = True) -> Self:
        # Dropout or batch statistics would make the network that learns differ from the one that acted.
        return super().train(False)

    def _measure(self) -> int:
        blank = torch.zeros(2, *self.layout.shape, dtype=getattr(torch, self.layout.dtype))
        shapes = {part.name: [2, *part.shape] for part in self.layout.parts}
        given = f"a dict of tensors {shapes}" if len(shapes) > 1 else f"a tensor {next(iter(shapes.values()))}"
        try:
            with torch.no_grad():
                features = self(blank)
        except Exception as error:
            raise InputError(f"The encoder fails on {given}: {error}. Make it fit these observations.") from error
        if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != 2:
            raise InputError(f"The encoder must turn {given} into [2, features]. End it with nn.Flatten().")
        return features.shape[1]


def _as_float(part: Tensor, peak: float) -> Tensor:
    if part.ndim == 4 and not torch.compiler.is_exporting():
        part = part.contiguous(memory_format=torch.channels_last)
    if part.dtype != torch.uint8:
        return part if peak == 1 else part / peak
    return part.float().sub_(128).mul_(1 / 128)  # to float first: bytes would wrap around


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

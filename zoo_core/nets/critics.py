"""Action values for continuous actions."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from zoo_core.api import NetworkConfig, ObservationLayout, Part, Spaces
from zoo_core.nets.encoders import linear
from zoo_core.nets.torso import Torso


class TwinCritics(nn.Module):
    """Dense Q networks on the action and the observation, or on the features of an encoder that they share.

    Taking the lower of two values curbs overestimation (Fujimoto et al. 2018). A config's `critic_hidden` takes the
    place of `hidden`; if there is an encoder, the first of those widths is its, and the rest follow the action.
    """

    def __init__(
        self,
        config: NetworkConfig,
        spaces: Spaces,
        *,
        hidden: Sequence[int] = (256, 256),
        activation: str = "relu",
        critics: int = 2,
        outputs: int = 1,
    ) -> None:
        super().__init__()
        layout, new_torso = spaces.observation, partial(Torso, hidden=hidden, activation=activation)
        plain = layout.dtype == "float32" and layout.is_flat and config.encoder in ("auto", "mlp")
        encoding = config
        if (widths := getattr(config, "critic_hidden", None)) is not None:
            encoding = config.model_copy(update={"hidden": widths[:1]})
            config = config.model_copy(update={"hidden": widths if plain else widths[1:]})
        self.encoder = nn.Flatten() if plain else new_torso(layout, encoding)
        size = self.encoder.size if isinstance(self.encoder, Torso) else math.prod(layout.shape)
        joint = ObservationLayout((Part("features and action", (size + spaces.action.width,)),))
        torsos = [new_torso(joint, config.model_copy(update={"encoder": "mlp"})) for _ in range(critics)]
        self.twins = nn.ModuleList(nn.Sequential(torso, linear(torso.size, outputs, gain=0.1)) for torso in torsos)

    def forward(self, inputs: Tensor | dict[str, Tensor], actions: Tensor) -> Tensor:
        """The [critics, rows] values, or [critics, rows, outputs] if there are several, such as quantiles."""
        joint = torch.cat([self.encoder(inputs), actions], 1)
        return torch.stack([twin(joint).squeeze(1) for twin in self.twins])

    def first(self, inputs: Tensor | dict[str, Tensor], actions: Tensor) -> Tensor:
        """The values of the first critic alone."""
        return self.twins[0](torch.cat([self.encoder(inputs), actions], 1)).squeeze(1)

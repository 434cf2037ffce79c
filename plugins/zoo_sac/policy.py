"""A tanh-squashed normal actor, and the critics that it learns from."""

import math

import torch
from torch import Tensor, nn

from zoo_core.api import ObservationLayout, Part, Policy, Spaces
from zoo_core.nets import Normalizer, Torso, linear
from zoo_sac.config import SACConfig
from zoo_sac.losses import squashed_sample

_LOG_STD_RANGE = (-10.0, 2.0)


def _torso(layout: ObservationLayout, config: SACConfig) -> Torso:
    return Torso(layout, config, hidden=(256, 256), activation="relu")


class Actor(nn.Module):
    def __init__(self, config: SACConfig, spaces: Spaces) -> None:
        super().__init__()
        self.torso = _torso(spaces.observation, config)
        self.head = linear(self.torso.size, 2 * spaces.action.width, gain=0.01)
        self.log_temperature = nn.Parameter(torch.full((1,), math.log(config.temperature)), config.learn_temperature)

    def forward(self, inputs: Tensor | dict[str, Tensor], noise: Tensor | None) -> tuple[Tensor, Tensor]:
        """Actions and their log-densities. With no noise, the squashed mean."""
        means, log_stds = self.head(self.torso(inputs)).chunk(2, 1)
        noise = torch.zeros_like(means) if noise is None else noise
        return squashed_sample(means, log_stds.clamp(*_LOG_STD_RANGE), noise)


class TwinCritics(nn.Module):
    """Two dense networks on the action and the observation, or on the features of an encoder that they share."""

    def __init__(self, config: SACConfig, spaces: Spaces) -> None:
        super().__init__()
        layout = spaces.observation
        plain = layout.dtype == "float32" and not layout.has_images and config.encoder in ("auto", "mlp")
        self.encoder = nn.Flatten() if plain else _torso(layout, config)
        size = self.encoder.size if isinstance(self.encoder, Torso) else math.prod(layout.shape)
        joint = ObservationLayout((Part("features and action", (size + spaces.action.width,)),))
        torsos = [_torso(joint, config.model_copy(update={"encoder": "mlp"})) for _ in range(2)]
        self.twins = nn.ModuleList(nn.Sequential(torso, linear(torso.size, 1, gain=0.1)) for torso in torsos)

    def forward(self, inputs: Tensor | dict[str, Tensor], actions: Tensor) -> Tensor:
        """The [2, rows] values."""
        joint = torch.cat([self.encoder(inputs), actions], 1)
        return torch.stack([twin(joint).squeeze(1) for twin in self.twins])


class SquashedPolicy(Policy):
    """The critics play no part in acting. They are kept here so that `--init-from` brings them along."""

    def __init__(self, config: SACConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.normalizer = Normalizer(spaces.observation, config.normalize_observations)
        self.actor = Actor(config, spaces)
        self.critics = TwinCritics(config, spaces)

    def forward(
        self, observations: Tensor, masks: Tensor | None, state: Tensor, noise: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        return self.actor(self.normalizer(observations), noise)[0], state

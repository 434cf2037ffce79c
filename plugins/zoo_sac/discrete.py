"""The networks for one discrete choice, whose expectations are sums over the options (Christodoulou 2019)."""

import math

import torch
from torch import Tensor, nn

from zoo_core.api import Spaces
from zoo_core.nets import ActionDistribution, ActionHead, Torso, linear
from zoo_sac.config import SoftConfig


class CategoricalActor(nn.Module):
    def __init__(self, config: SoftConfig, spaces: Spaces) -> None:
        super().__init__()
        self.torso = Torso(spaces.observation, config, hidden=(128, 128), activation="relu")
        self.head = ActionHead(self.torso.size, spaces.action)
        self.log_temperature = nn.Parameter(torch.full((1,), math.log(config.temperature)), config.learn_temperature)

    def forward(self, inputs: Tensor | dict[str, Tensor], masks: Tensor | None) -> ActionDistribution:
        return self.head(self.torso(inputs), masks)


class OptionCritics(nn.Module):
    """Twin Q networks with an output for each option. On images they share their encoder."""

    def __init__(self, config: SoftConfig, spaces: Spaces) -> None:
        super().__init__()
        layout = spaces.observation
        if config.critic_hidden is not None:
            config = config.model_copy(update={"hidden": config.critic_hidden})
        torsos = [Torso(layout, config, hidden=(128, 128), activation="relu") for _ in range(2 - layout.has_images)]
        self.torsos = nn.ModuleList(torsos)
        self.heads = nn.ModuleList(linear(torsos[0].size, spaces.action.options, gain=0.1) for _ in range(2))

    def forward(self, inputs: Tensor | dict[str, Tensor], actions: Tensor | None = None) -> Tensor:
        """The [2, rows, options] values, or the [2, rows] values of the given actions."""
        features = [torso(inputs) for torso in self.torsos]
        values = [self.heads[0](features[0]), self.heads[1](features[-1])]
        return torch.stack(values if actions is None else [each.gather(1, actions).squeeze(1) for each in values])

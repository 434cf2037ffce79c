"""A tanh-squashed normal actor, or a categorical one, and the critics that it learns from."""

import math

import torch
from torch import Tensor, nn

from zoo_core.api import Policy, Spaces
from zoo_core.losses import squashed_sample
from zoo_core.nets import Normalizer, Torso, TwinCritics, linear
from zoo_sac.config import SoftConfig
from zoo_sac.discrete import CategoricalActor, OptionCritics

_LOG_STD_RANGE = (-10.0, 2.0)


class Actor(nn.Module):
    def __init__(self, config: SoftConfig, spaces: Spaces) -> None:
        super().__init__()
        self.torso = Torso(spaces.observation, config, hidden=(256, 256), activation="relu")
        self.head = linear(self.torso.size, 2 * spaces.action.width, gain=0.01)
        # The paper's log_alpha.
        self.log_temperature = nn.Parameter(torch.full((1,), math.log(config.temperature)), config.learn_temperature)

    def forward(self, inputs: Tensor | dict[str, Tensor], noise: Tensor | None) -> tuple[Tensor, Tensor]:
        """Actions and their log-densities. With no noise, the squashed mean."""
        means, log_stds = self.head(self.torso(inputs)).chunk(2, 1)
        noise = torch.zeros_like(means) if noise is None else noise
        return squashed_sample(means, log_stds.clamp(*_LOG_STD_RANGE), noise)


class SquashedPolicy(Policy):
    """The critics play no part in acting. They are kept here so that `--init-from` brings them along."""

    def __init__(self, config: SoftConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.normalizer = Normalizer(spaces.observation, config.normalize_observations)
        self.actor = CategoricalActor(config, spaces) if spaces.action.choices else Actor(config, spaces)
        self.critics = self.new_critics(config, spaces)

    def new_critics(self, config: SoftConfig, spaces: Spaces) -> nn.Module:
        return OptionCritics(config, spaces) if spaces.action.choices else TwinCritics(config, spaces)

    def forward(
        self, observations: Tensor, masks: Tensor | None, state: Tensor, noise: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        inputs = self.normalizer(observations)
        if self.spaces.action.choices:
            return self.actor(inputs, masks).sample(noise), state
        return self.actor(inputs, noise)[0], state

    def inspect_probabilities(self, observations: Tensor, masks: Tensor | None, state: Tensor) -> Tensor | None:
        if not self.spaces.action.choices:
            return None
        return self.actor(self.normalizer(observations), masks).logits.softmax(1)

    def inspect_q_values(
        self, observations: Tensor, masks: Tensor | None, state: Tensor, actions: Tensor | None
    ) -> Tensor:
        """The lower critic's soft value, which includes the entropy bonus of later steps."""
        return self.critics(self.normalizer(observations), actions).amin(0)

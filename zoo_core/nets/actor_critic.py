"""A stochastic policy with a value estimate, for any spaces, with or without memory."""

import torch
from torch import Tensor, nn

from zoo_core.api import ActorCriticConfig, InputError, Policy, Spaces
from zoo_core.nets.distributions import ActionDistribution, ActionHead
from zoo_core.nets.encoders import linear
from zoo_core.nets.memory import Memory
from zoo_core.nets.normalizer import Normalizer
from zoo_core.nets.torso import Torso


class ActorCritic(Policy):
    """The actor reads the first torso and the critic the last, which are one and the same when shared."""

    def __init__(self, config: ActorCriticConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        layout = spaces.observation
        critic_hidden = getattr(config, "critic_hidden", None)
        if critic_hidden is not None and config.share_encoder:
            raise InputError("A critic that shares the encoder has no layers of its own. Leave out `critic_hidden`.")
        shared = layout.has_images and critic_hidden is None if config.share_encoder is None else config.share_encoder
        critic = config if critic_hidden is None else config.model_copy(update={"hidden": critic_hidden})
        torsos = [Torso(layout, own) for own in ([config] if shared else [config, critic])]
        cell = "gru" if getattr(config, "memory", None) == "gru" else "lstm"  # a plugin's config may lack it
        memories = [Memory(torso.size, config.recurrent_size, cell) for torso in torsos if config.recurrent]
        sizes = [config.recurrent_size if config.recurrent else torso.size for torso in torsos]
        self.normalizer = Normalizer(layout, config.normalize_observations)
        self.torsos, self.memories = nn.ModuleList(torsos), nn.ModuleList(memories)
        self.actor = ActionHead(sizes[0], spaces.action, config.initial_log_std)
        self.critic = linear(sizes[-1], 1, gain=1.0)
        self.state_size = sum(memory.state_size for memory in memories)
        self._has_critic = getattr(config, "baseline", True) is not False
        # Only the trainer knows by how much it scales rewards.
        self.value_unit = None if getattr(config, "normalize_returns", True) else 1.0

    def forward(
        self, observations: Tensor, masks: Tensor | None, state: Tensor, noise: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        distribution, state = self._choices(observations, masks, state)
        return distribution.sample(noise), state

    def forward_with_extras(
        self, observations: Tensor, masks: Tensor | None, state: Tensor, noise: Tensor | None
    ) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """It can record `log_prob`, that of each action."""
        distribution, state = self._choices(observations, masks, state)
        actions = distribution.sample(noise)
        return actions, state, {"log_prob": distribution.log_prob(actions)}

    def assess(
        self, observations: Tensor, masks: Tensor | None, state: Tensor, resets: Tensor | None = None
    ) -> tuple[ActionDistribution, Tensor]:
        """The action distribution and the value of each observation, given the state that it was met with.

        With [steps, rows] `resets`, the observations are whole sequences, flattened step-major, and `state` is that of
        their first step. Gradients then flow through time.
        """
        features, _ = self._features(observations, state, resets)
        return self.actor(features[0], masks), self.critic(features[-1]).squeeze(1)

    def value(self, observations: Tensor, state: Tensor) -> Tensor:
        """The critic's [rows] values."""
        return self.critic(self._features(observations, state)[0][-1]).squeeze(1)

    def inspect_probabilities(self, observations: Tensor, masks: Tensor | None, state: Tensor) -> Tensor:
        logits = self.assess(observations, masks, state)[0].logits
        return torch.cat([own.softmax(1) for own in logits.split(list(self.spaces.action.choices), 1)], 1)

    def inspect_values(self, observations: Tensor, masks: Tensor | None, state: Tensor) -> Tensor | None:
        if not self._has_critic:
            raise InputError("This policy was trained with baseline=false, so it has learnt no value estimate.")
        return self.value(observations, state)

    def _choices(self, observations: Tensor, masks: Tensor | None, state: Tensor) -> tuple[ActionDistribution, Tensor]:
        if self.state_size:
            features, state = self._features(observations, state)
        else:
            features = [self.torsos[0](self.normalizer(observations))]
        return self.actor(features[0], masks), state

    def _features(
        self, observations: Tensor, state: Tensor, resets: Tensor | None = None
    ) -> tuple[list[Tensor], Tensor]:
        inputs = self.normalizer(observations)
        features = [torso(inputs) for torso in self.torsos]
        if not self.state_size:
            return features, state
        inward = list(zip(self.memories, features, state.chunk(len(features), 1), strict=True))
        if resets is not None:
            return [memory.unroll(x, part, resets) for memory, x, part in inward], state  # type: ignore[operator]
        features, states = map(list, zip(*(memory(x, part) for memory, x, part in inward), strict=True))
        return features, torch.cat(states, 1)

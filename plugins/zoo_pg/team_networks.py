"""MAPPO's networks: actors that see only their own agent's observation, and a critic that sees the whole world."""

import math

import torch
from torch import Tensor, nn

from zoo_core.api import Extra, InputError, ObservationLayout, Part, Policy, Spaces
from zoo_core.nets import ActionDistribution, ActionHead, Memory, Normalizer, Torso, linear
from zoo_pg.config import MAPPOConfig


class Actor(nn.Module):
    def __init__(self, config: MAPPOConfig, spaces: Spaces) -> None:
        super().__init__()
        self.torso = Torso(spaces.observation, config)
        size = config.recurrent_size if config.recurrent else self.torso.size
        self.memory = Memory(self.torso.size, size, config.memory or "lstm") if config.recurrent else None
        self.head = ActionHead(size, spaces.action, config.initial_log_std)

    def forward(
        self, inputs: Tensor, masks: Tensor | None, state: Tensor, resets: Tensor | None
    ) -> tuple[ActionDistribution, Tensor]:
        features = self.torso(inputs)
        if self.memory is not None and resets is not None:
            features = self.memory.unroll(features, state, resets)
        elif self.memory is not None:
            features, state = self.memory(features, state)
        return self.head(features, masks), state


class TeamPolicy(Policy):
    """One actor for all agents, or one for each, chosen by the `agent` part of the observation."""

    def __init__(self, config: MAPPOConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        ids = [part.size for part in spaces.observation.parts if part.name == "agent" and part.categorical]
        if not config.share_actor and not ids:
            raise InputError(
                "With share_actor=false, the observation must say whose it is. Make agent-id the last preprocessor, "
                "and train in environments with the same spaces."
            )
        actors = [Actor(config, spaces) for _ in range(1 if config.share_actor else ids[0])]
        self.normalizer = Normalizer(spaces.observation, config.normalize_observations)
        self.actors = nn.ModuleList(actors)
        self.state_size = 0 if actors[0].memory is None else actors[0].memory.state_size
        self.critic_fields: dict[str, Extra] = {}
        """What the trainer wants recorded for its critic."""

    def forward(
        self, observations: Tensor, masks: Tensor | None, state: Tensor, noise: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        distribution, state = self.distribution(observations, masks, state)
        return distribution.sample(noise), state

    def distribution(
        self, observations: Tensor, masks: Tensor | None, state: Tensor, resets: Tensor | None = None
    ) -> tuple[ActionDistribution, Tensor]:
        """With the next state. With [steps, rows] `resets`, of whole sequences that begin in `state`."""
        inputs = self.normalizer(observations)
        results = [actor(inputs, masks, state, resets) for actor in self.actors]
        if len(results) == 1:
            return results[0]
        # Every actor runs on every row, so that shapes stay the same whoever is alive.
        owners = self.spaces.observation.split(observations)["agent"]
        packed = _of_owner([distribution.pack() for distribution, _ in results], owners)
        if self.state_size and resets is None:
            state = _of_owner([state for _, state in results], owners)
        return ActionDistribution.unpack(self.spaces.action, packed), state

    def extra_fields(self) -> dict[str, Extra]:
        return {**super().extra_fields(), **self.critic_fields}

    def inspect_probabilities(self, observations: Tensor, masks: Tensor | None, state: Tensor) -> Tensor:
        logits = self.distribution(observations, masks, state)[0].logits
        return torch.cat([own.softmax(1) for own in logits.split(list(self.spaces.action.choices), 1)], 1)

    def inspect_values(self, observations: Tensor, masks: Tensor | None, state: Tensor) -> Tensor:
        raise InputError("A mappo policy has no value estimate: its critic needs the whole world, and is not saved.")


def _of_owner(outputs: list[Tensor], owners: Tensor) -> Tensor:
    return (torch.stack(outputs, 1) * owners.unsqueeze(2)).sum(1)


class CentralCritic(nn.Module):
    """An agent's value, from its own observation, the world as a whole, and `extra` plain numbers."""

    def __init__(
        self, config: MAPPOConfig, own: ObservationLayout, world: ObservationLayout | None, extra: int
    ) -> None:
        super().__init__()
        hidden = config.hidden if config.critic_hidden is None else config.critic_hidden
        built_in = config.model_copy(update={"encoder": "auto", "convs": None, "hidden": hidden})
        self.own = _Reader(own, config)
        self.world = None if world is None else _Reader(world, built_in)
        size = self.own.size + (0 if self.world is None else self.world.size) + extra
        self.torso = Torso(ObservationLayout((Part("all", (size,)),)), built_in)
        self.value = linear(self.torso.size, 1, gain=1.0)

    def forward(self, observations: Tensor, worlds: Tensor | None, extra: Tensor | None) -> Tensor:
        inputs = [self.own(observations), None if self.world is None else self.world(worlds), extra]
        return self.value(self.torso(torch.cat([each for each in inputs if each is not None], 1))).squeeze(1)


class _Reader(nn.Module):
    """Plain numbers are only normalised, so that the critic's first layer can relate them to the others."""

    def __init__(self, layout: ObservationLayout, config: MAPPOConfig) -> None:
        super().__init__()
        plain = layout.dtype == "float32" and layout.is_flat and config.encoder in ("auto", "mlp")
        self.normalizer = Normalizer(layout, config.normalize_observations)
        self.encoder = nn.Flatten() if plain else Torso(layout, config)
        self.size = self.encoder.size if isinstance(self.encoder, Torso) else math.prod(layout.shape)

    def forward(self, values: Tensor) -> Tensor:
        return self.encoder(self.normalizer(values))

"""A deterministic tanh actor, and the critics that it learns from."""

from torch import Tensor, nn

from zoo_core.api import Policy, Spaces
from zoo_core.nets import Normalizer, Torso, TwinCritics, linear
from zoo_td3.config import TD3Config


class Actor(nn.Module):
    def __init__(self, config: TD3Config, spaces: Spaces) -> None:
        super().__init__()
        self.torso = Torso(spaces.observation, config, hidden=(256, 256), activation="relu")
        self.head = linear(self.torso.size, spaces.action.width, gain=0.01)

    def forward(self, inputs: Tensor | dict[str, Tensor]) -> Tensor:
        return self.head(self.torso(inputs)).tanh()


class DeterministicPolicy(Policy):
    """The critics play no part in acting. They are kept here so that `--init-from` brings them along."""

    def __init__(self, config: TD3Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.normalizer = Normalizer(spaces.observation, config.normalize_observations)
        self.actor = Actor(config, spaces)
        self.critics = TwinCritics(config, spaces, critics=config.critics)
        self.action_noise = config.action_noise

    def forward(
        self, observations: Tensor, masks: Tensor | None, state: Tensor, noise: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        actions = self.actor(self.normalizer(observations))
        # Clipped here as well as by the core, so that replay holds the action that was really taken.
        return actions if noise is None else (actions + self.action_noise * noise).clamp(-1, 1), state

    def inspect_q_values(
        self, observations: Tensor, masks: Tensor | None, state: Tensor, actions: Tensor | None
    ) -> Tensor:
        """The lowest critic's value."""
        return self.critics(self.normalizer(observations), actions).amin(0)

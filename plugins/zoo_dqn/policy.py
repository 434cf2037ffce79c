"""Action values, and epsilon-greedy acting on them."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from zoo_core.api import Policy, Spaces
from zoo_core.caching import njit
from zoo_core.losses import best_actions
from zoo_core.nets import Normalizer, Torso, linear
from zoo_dqn.config import DQNConfig

_OUTWEIGHING = np.float32(1e30)


@njit(_nrt=False)
def _epsilon_greedy_noise(noise: np.ndarray, threshold: float) -> None:
    """Scale up the rows that explore and zero the others. Compiled, as each NumPy call costs what the network does."""
    steps, rows, options = noise.shape
    for step in range(steps):
        for row in range(rows):
            explores = False
            for option in range(options):  # `max()` would add a second to the first run
                explores |= noise[step, row, option] > threshold
            for option in range(options):
                noise[step, row, option] *= _OUTWEIGHING if explores else np.float32(0)


def dueling_outputs(state_outputs: Tensor, advantages: Tensor) -> Tensor:
    """Join a state's [rows, n] outputs with the [rows, options, n] advantages of its actions."""
    return advantages + (state_outputs[:, None] - advantages.mean(1, keepdim=True))


def of_actions(outputs: Tensor, actions: Tensor) -> Tensor:
    """From [rows, options, n] outputs, the [rows, n] of the [rows, 1] actions."""
    return outputs.gather(1, actions[:, :, None].expand(-1, 1, outputs.shape[2])).squeeze(1)


class QNetwork(nn.Module):
    def __init__(self, config: DQNConfig, spaces: Spaces) -> None:
        super().__init__()
        self.torso = Torso(spaces.observation, config, hidden=(128, 128), activation="relu")
        self.head = linear(self.torso.size, spaces.action.options, gain=0.1)
        self.state_value = linear(self.torso.size, 1, gain=0.1) if config.dueling else None

    def forward(self, inputs: Tensor | dict[str, Tensor]) -> Tensor:
        """The [rows, options] action values."""
        features = self.torso(inputs)
        outputs = self.head(features)
        if self.state_value is None:
            return outputs
        return outputs + (self.state_value(features) - outputs.mean(1, keepdim=True))

    def scores(self, inputs: Tensor | dict[str, Tensor]) -> Tensor:
        """Numbers that rank each row's actions as their values do, for less work."""
        return self.head(self.torso(inputs))


class QPolicy(Policy):
    network_class: ClassVar[Any] = QNetwork
    """Built from the config and the spaces, with `forward` and `scores` as on `QNetwork`."""
    epsilon_spread = 0.0
    """Only the trainer's live network has one, since its rows are always the same environment copies."""

    def __init__(self, config: DQNConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.normalizer = Normalizer(spaces.observation, config.normalize_observations)
        self.q = self.network_class(config, spaces)
        self.epsilon = config.epsilon_end
        self.hold = config.exploration_hold

    def forward(
        self, observations: Tensor, masks: Tensor | None, state: Tensor, noise: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        scores = self.q.scores(self.normalizer(observations))
        return best_actions(scores if noise is None else scores + noise, masks), state

    def inspect_q_values(
        self, observations: Tensor, masks: Tensor | None, state: Tensor, actions: Tensor | None
    ) -> Tensor:
        return self.q(self.normalizer(observations))

    def inspect_probabilities(self, observations: Tensor, masks: Tensor | None, state: Tensor) -> Tensor:
        best = self(observations, masks, state, None)[0]
        allowed = torch.ones(len(best), self.spaces.action.options) if masks is None else masks.float()
        chances = self.epsilon * allowed / allowed.sum(1, keepdim=True)
        return chances.scatter_add(1, best, torch.full(best.shape, 1 - self.epsilon))

    def draw_noise(self, rng: np.random.Generator, steps: int, rows: int) -> np.ndarray:
        """With chance epsilon, a row gets random scores that outweigh its Q values. The others get zeros."""
        options = self.spaces.action.options
        noise = rng.random((-(-steps // self.hold), rows, options), np.float32)
        if self.epsilon_spread:
            epsilons = self.epsilon ** np.linspace(1, 1 + self.epsilon_spread, rows)
            explores = noise.max(2) > (1 - epsilons) ** (1 / options)
            return self._held(noise * (explores[..., None] * _OUTWEIGHING), steps)
        _epsilon_greedy_noise(noise, (1 - self.epsilon) ** (1 / options))
        return self._held(noise, steps)

    def _held(self, noise: np.ndarray, steps: int) -> np.ndarray:
        """Each draw, repeated for `exploration_hold` steps."""
        return noise if self.hold == 1 else noise[np.arange(steps) // self.hold]

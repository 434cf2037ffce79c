"""DQN that learns quantiles of each action's return, and acts on their mean."""

import torch
from torch import Tensor, nn

from zoo_core.api import Context, Spaces
from zoo_core.experience import weighted_mean
from zoo_core.losses import best_actions, quantile_huber
from zoo_core.nets import Torso, linear
from zoo_dqn.config import QRDQNConfig
from zoo_dqn.policy import QPolicy, dueling_outputs, of_actions
from zoo_dqn.trainer import DQN


class QuantileNetwork(nn.Module):
    def __init__(self, config: QRDQNConfig, spaces: Spaces) -> None:
        super().__init__()
        self.shape = (spaces.action.options, config.quantiles)
        self.torso = Torso(spaces.observation, config, hidden=(128, 128), activation="relu")
        self.head = linear(self.torso.size, spaces.action.options * config.quantiles, gain=0.1)
        self.state_value = linear(self.torso.size, config.quantiles, gain=0.1) if config.dueling else None

    def quantiles(self, inputs: Tensor | dict[str, Tensor]) -> Tensor:
        """[rows, options, quantiles]."""
        features = self.torso(inputs)
        outputs = self.head(features).unflatten(1, self.shape)
        return outputs if self.state_value is None else dueling_outputs(self.state_value(features), outputs)

    def forward(self, inputs: Tensor | dict[str, Tensor]) -> Tensor:
        return self.quantiles(inputs).mean(2)

    def scores(self, inputs: Tensor | dict[str, Tensor]) -> Tensor:
        return self.head(self.torso(inputs)).unflatten(1, self.shape).mean(2)


class QuantilePolicy(QPolicy):
    network_class = QuantileNetwork


class QRDQN(DQN):
    config: QRDQNConfig

    def __init__(self, config: QRDQNConfig, context: Context) -> None:
        super().__init__(config, context)
        self.fast_gradient = context.accel.gradient(self.loss, self.optimizer.parameters)

    def loss(
        self,
        observations: Tensor,
        actions: Tensor,
        returns: Tensor,
        discounts: Tensor,
        successors: Tensor,
        successor_masks: Tensor | None,
        weights: Tensor | None,
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """The weighted loss of a batch, with each sample's value and the error of that value."""
        q, normalizer = self.network.q, self.network.normalizer
        with torch.no_grad():
            next_obs = normalizer(successors)
            next_quantiles = self.target.quantiles(next_obs)
            next_scores = q.scores(next_obs) if self.config.double else next_quantiles.mean(2)
            next_quantiles = of_actions(next_quantiles, best_actions(next_scores, successor_masks))
            targets = returns[:, None] + discounts[:, None] * next_quantiles
        quantiles = of_actions(q.quantiles(normalizer(observations)), actions)
        losses, values = quantile_huber(quantiles, targets, self.config.huber_delta), quantiles.mean(1)
        return weighted_mean(losses, weights), (values, values - targets.mean(1))

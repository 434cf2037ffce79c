"""SAC whose critics learn quantiles of the return, and whose targets leave out the highest of them."""

from typing import Any

import torch
from torch import Tensor, nn

from zoo_core.api import Spaces
from zoo_core.experience import ReplayBatch
from zoo_core.losses import quantile_huber, truncated_quantiles
from zoo_core.nets import TwinCritics
from zoo_sac.config import TQCConfig
from zoo_sac.policy import SquashedPolicy
from zoo_sac.trainer import SAC


class QuantilePolicy(SquashedPolicy):
    def new_critics(self, config: TQCConfig, spaces: Spaces) -> TwinCritics:  # type: ignore[override]
        return TwinCritics(config, spaces, critics=config.critics, outputs=config.quantiles)

    def inspect_q_values(
        self, observations: Tensor, masks: Tensor | None, state: Tensor, actions: Tensor | None
    ) -> Tensor:
        """The mean of all quantiles, which includes the entropy bonus of later steps."""
        return self.critics(self.normalizer(observations), actions).mean((0, 2))


class TQC(SAC):
    config: TQCConfig  # type: ignore[assignment]

    def critic_loss(self, batch: ReplayBatch, noise: Tensor) -> tuple[Tensor, tuple[Tensor, dict[str, Tensor]]]:
        actor, normalizer = self.network.actor, self.network.normalizer
        with torch.no_grad():
            next_obs = normalizer(batch.successors)
            actions, log_probs = actor(next_obs, noise)
            kept = truncated_quantiles(self.target(next_obs, actions), self.config.dropped_quantiles)
            soft = kept - actor.log_temperature.exp() * log_probs[:, None]
            targets = batch.returns[:, None] + batch.discounts[:, None] * soft
        quantiles = self.network.critics(normalizer(batch.observations), batch.actions)
        loss = (batch.weights * quantile_huber(quantiles, targets)).mean()
        values = quantiles.detach().mean(2)
        td_errors = (values - targets.mean(1)).abs().mean(0)
        return loss, (td_errors, {"critic_loss": loss, "q": values.mean(), "td_error": td_errors.mean()})

    def _soft_values(
        self, critics: nn.Module, inputs: Any, noise: Tensor, masks: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The actor sees every quantile: only targets are truncated."""
        actor = self.network.actor
        actions, log_probs = actor(inputs, noise)
        values = critics(inputs, actions).mean((0, 2))
        return values - actor.log_temperature.detach().exp() * log_probs, log_probs

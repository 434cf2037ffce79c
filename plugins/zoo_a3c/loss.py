"""The loss of all three algorithms, which differ in where their advantages and targets come from."""

import numpy as np
import torch
from torch import Tensor

from zoo_a3c.config import A2CConfig
from zoo_core.experience import weighted_mean
from zoo_core.losses import LossWeight
from zoo_core.nets import ActionDistribution


def actor_critic_loss(
    config: A2CConfig,
    entropy_weight: LossWeight,
    distribution: ActionDistribution,
    values: Tensor,
    actions: Tensor,
    advantages: Tensor,
    targets: Tensor,
    weights: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """The loss, and its three terms in one tensor."""
    policy_loss = -weighted_mean(distribution.log_prob(actions) * advantages, weights)
    value_loss = weighted_mean((values - targets).square(), weights)
    entropy = weighted_mean(distribution.entropy(), weights)
    loss = policy_loss + config.value_coefficient * value_loss
    if entropy_weight.nonzero:
        loss = loss - entropy_weight.tensor * entropy
    return loss, torch.stack([policy_loss, value_loss, entropy])


def named_terms(terms: np.ndarray) -> dict[str, np.ndarray]:
    return {"policy_loss": terms[0], "value_loss": terms[1], "entropy": terms[2]}

"""Q-learning (Mnih et al. 2015, "Human-level control through deep reinforcement learning")."""

import torch
from torch import Tensor


def best_actions(scores: Tensor, masks: Tensor | None) -> Tensor:
    """The [rows, 1] allowed actions with the highest scores."""
    allowed = scores if masks is None else torch.where(masks, scores, -torch.inf)
    return allowed.argmax(1, keepdim=True)


def q_targets(returns: Tensor, discounts: Tensor, values: Tensor, choosing: Tensor, masks: Tensor | None) -> Tensor:
    """Bootstrap from `values` at the allowed action that `choosing` rates best.

    If the two differ, this is double Q-learning (van Hasselt et al. 2016).
    """
    return returns + discounts * values.gather(1, best_actions(choosing, masks)).squeeze(1)


def huber(errors: Tensor, delta: float) -> Tensor:
    """Half the square of an error up to `delta`, and linear beyond (Huber 1964)."""
    # The slope, held constant, makes the backward pass a single product.
    slopes = errors.detach().clamp(-delta, delta)
    return slopes * (errors - 0.5 * slopes)

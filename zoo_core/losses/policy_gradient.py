"""Policy gradients (Schulman et al. 2017, "Proximal policy optimization algorithms")."""

import torch
from torch import Tensor


def clipped_surrogate(ratio: Tensor, advantages: Tensor, clip: Tensor) -> Tensor:
    """PPO's loss, which stops rewarding a change of probability beyond `clip` (equation 7, negated)."""
    with torch.no_grad():
        # The same as min(ratio * A, clip(ratio) * A), with a much shorter backward pass.
        clipped = torch.clamp(ratio, 1 - clip, 1 + clip) * advantages
    plain = ratio * advantages
    return -torch.where(plain <= clipped, plain, clipped)


def adapt_kl_coefficient(coefficient: float, kl: float, target: float) -> float:
    """The next weight of the KL penalty (Heess et al. 2017): larger if `kl` was far over its target, less if under."""
    if kl > 2 * target:
        return coefficient * 1.5
    # The floor keeps a long calm stretch from leaving a weight too small ever to recover.
    return max(coefficient * 0.5, min(coefficient, 1e-6)) if kl < target / 2 else coefficient

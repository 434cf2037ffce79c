"""Deterministic policy gradients (Fujimoto et al. 2018, "Addressing function approximation error")."""

from torch import Tensor


def smoothed_actions(actions: Tensor, noise: Tensor, deviation: float, limit: float) -> Tensor:
    """Target policy smoothing (section 5.3): actions in [-1, 1] plus standard normal noise, scaled and then clipped."""
    return (actions + (deviation * noise).clamp(-limit, limit)).clamp(-1, 1)

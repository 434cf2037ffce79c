"""Soft actor-critic (Haarnoja et al. 2018, "Soft actor-critic algorithms and applications")."""

import math

import torch
from torch import Tensor
from torch.nn.functional import softplus


def squashed_sample(means: Tensor, log_stds: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The tanh of a normal draw, and its log-density (appendix C)."""
    raw = means + log_stds.exp() * noise
    # log(1 - tanh(raw)^2), in a form that stays finite where tanh rounds to 1.
    log_slopes = 2 * (math.log(2) - raw - softplus(-2 * raw))
    log_densities = -0.5 * (noise.square() + math.log(2 * math.pi)) - log_stds - log_slopes
    return raw.tanh(), log_densities.sum(1)


def soft_values(twin_values: Tensor, log_probs: Tensor, temperature: Tensor) -> Tensor:
    """The lower of the twin critics' [2, rows] values (Fujimoto et al. 2018), plus the entropy bonus."""
    return torch.minimum(twin_values[0], twin_values[1]) - temperature * log_probs


def expected_soft_values(twin_values: Tensor, logits: Tensor, temperature: Tensor) -> tuple[Tensor, Tensor]:
    """For [2, rows, options] values, the means of `soft_values` and of the log-probability (Christodoulou 2019)."""
    log_probs = logits.log_softmax(1)
    probabilities = log_probs.exp()
    return (probabilities * soft_values(twin_values, log_probs, temperature)).sum(1), (probabilities * log_probs).sum(1)


def temperature_losses(log_temperature: Tensor, log_probs: Tensor, target_entropy: float | Tensor) -> Tensor:
    """The loss of `log_temperature`, which is often called `log_alpha` (section 5).

    Descending it raises the temperature while entropy is below its target, and leaves the actor alone.
    """
    return -log_temperature * (log_probs.detach() + target_entropy)

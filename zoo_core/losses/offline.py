"""Losses for learning from a dataset without leaving its actions."""

import math

import torch
from torch import Tensor


def expectile_loss(errors: Tensor, expectile: float) -> Tensor:
    """For `errors` of target minus estimate, least at that expectile of the targets (Kostrikov et al. 2022)."""
    return torch.where(errors > 0, expectile, 1 - expectile) * errors.square()


def advantage_weights(advantages: Tensor, beta: float, most: float) -> Tensor:
    """exp(beta * advantage), at most `most`: the weights of advantage-weighted regression (Peng et al. 2019)."""
    return (beta * advantages).clamp(max=math.log(most)).exp()

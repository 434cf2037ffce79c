"""Losses on the whole distribution of a return, held as quantiles or as probabilities of fixed atoms."""

import torch
from torch import Tensor


def quantile_huber(quantiles: Tensor, targets: Tensor, delta: float = 1.0) -> Tensor:
    """Quantile regression of [..., n] quantiles on [..., m] fixed samples (Dabney et al. 2018, equation 10).

    Quantile i is for the level (i + 1/2) / n. The result is the mean over all n x m pairs.
    """
    count = quantiles.shape[-1]
    levels = (torch.arange(count, dtype=quantiles.dtype, device=quantiles.device) + 0.5) / count
    with torch.no_grad():
        # The two sums share no n x m term, so that the compiler stores none.
        excess = (quantiles.unsqueeze(-2) - targets.unsqueeze(-1)).clamp(-delta, delta)
        slopes = (torch.where(excess > 0, 1 - levels, levels) * excess).mean(-2)
        errors = targets.unsqueeze(-1) - quantiles.unsqueeze(-2)
        clipped = errors.clamp(-delta, delta)
        losses = (torch.where(errors < 0, 1 - levels, levels) * clipped * (errors - 0.5 * clipped)).mean(-2)
    # The slopes are summed first, so that the backward pass has n terms in place of n x m.
    return (losses + slopes * (quantiles - quantiles.detach())).mean(-1)


def truncated_quantiles(quantiles: Tensor, dropped: int) -> Tensor:
    """Pool [critics, rows, n] quantiles, and drop the highest `dropped` for each critic (Kuznetsov et al. 2020)."""
    critics, _, count = quantiles.shape
    return quantiles.transpose(0, 1).flatten(1).sort(1).values[:, : critics * (count - dropped)]


def categorical_projection(values: Tensor, probabilities: Tensor, atoms: Tensor) -> Tensor:
    """Move the probabilities of [..., m] values onto n rising atoms (Bellemare et al. 2017, equation 7).

    Each is shared between its two neighbours so that the mean is kept. A value beyond the atoms goes to the nearest.
    """
    gaps = atoms[1:] - atoms[:-1]
    below, above = torch.cat([gaps[:1], gaps]), torch.cat([gaps, gaps[-1:]])
    offsets = values.clamp(atoms[0], atoms[-1]).unsqueeze(-1) - atoms
    shares = (1 - torch.maximum(offsets * above.reciprocal(), offsets * -below.reciprocal())).clamp(min=0)
    return (shares * probabilities.unsqueeze(-1)).sum(-2)

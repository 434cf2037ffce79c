"""One distribution for every action layout: a categorical for each choice and a Gaussian for each real number."""

import functools
import math
import operator

import torch
from torch import Tensor, nn

from zoo_core.api import ActionLayout
from zoo_core.nets.encoders import linear

FORBIDDEN = -1e9
"""The logit of a masked option. Finite, so that its probability times its logarithm is 0 and not NaN."""
_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class ActionDistribution:
    """Every result is per sample. `outputs` holds the logits of all options, then the means."""

    def __init__(self, layout: ActionLayout, outputs: Tensor, log_std: Tensor, masks: Tensor | None = None) -> None:
        self.layout, self.log_std = layout, log_std
        self.logits, self.mean = self._split(outputs, layout.options)
        if masks is not None:
            self.logits = torch.where(masks, self.logits, FORBIDDEN)

    @classmethod
    def unpack(cls, layout: ActionLayout, packed: Tensor) -> "ActionDistribution":
        """The distribution whose parameters `pack` gave."""
        width = layout.options + layout.continuous
        return cls(layout, packed[:, :width], packed[:, width:])

    def pack(self) -> Tensor:
        """The parameters as one [rows, n] tensor, to keep until `unpack`."""
        if not self.layout.continuous:
            return self.logits
        pieces = [self.mean, self.log_std.expand_as(self.mean)]
        return torch.cat([self.logits, *pieces] if self.layout.choices else pieces, 1)

    def sample(self, noise: Tensor | None) -> Tensor:
        """Actions for the noise of `Policy.draw_noise`, or the likeliest ones for None."""
        logits, reals = self.logits, self.mean
        if noise is not None:
            gumbel, normal = self._split(noise, self.layout.options)
            logits = logits + gumbel if self.layout.choices else logits
            reals = reals + self.log_std.exp() * normal if self.layout.continuous else reals
        if not self.layout.choices:
            return reals
        chosen = self._by_choice(logits).argmax(-1, keepdim=len(self.layout.choices) == 1)
        return torch.cat([chosen.float(), reals], 1) if self.layout.continuous else chosen

    def log_prob(self, actions: Tensor) -> Tensor:
        """The [rows] log-probabilities of [rows, width] actions."""
        chosen, reals = self._split(actions, len(self.layout.choices))
        terms = []
        if self.layout.choices:
            index = chosen.long() if len(self.layout.choices) == 1 else chosen.long().unsqueeze(-1)
            terms.append(self._log_probs.gather(-1, index))
        if self.layout.continuous:
            distance = (reals - self.mean) * (-self.log_std).exp()
            terms.append(-0.5 * distance * distance - (self.log_std + _HALF_LOG_TWO_PI))
        return _total(terms)

    def entropy(self) -> Tensor:
        """The [rows] entropies, summed over the choices and the real numbers."""
        terms = []
        if self.layout.choices:
            terms.append(-self._log_probs.exp() * self._log_probs)
        if self.layout.continuous:
            terms.append((self.log_std + (0.5 + _HALF_LOG_TWO_PI)).expand_as(self.mean))
        return _total(terms)

    def kl(self, other: "ActionDistribution") -> Tensor:
        """KL(self || other)."""
        terms = []
        if self.layout.choices:
            terms.append(self._log_probs.exp() * (self._log_probs - other._log_probs))
        if self.layout.continuous:
            log_ratio, distance = self.log_std - other.log_std, (self.mean - other.mean) * (-other.log_std).exp()
            terms.append(0.5 * ((2 * log_ratio).exp() + distance * distance - 1) - log_ratio)
        return _total(terms)

    @functools.cached_property
    def _log_probs(self) -> Tensor:
        return self._by_choice(self.logits).log_softmax(-1)

    def _by_choice(self, logits: Tensor) -> Tensor:
        """[rows, options] for one choice, else [rows, choices, options] with short choices padded."""
        sizes = self.layout.choices
        if len(sizes) == 1:
            return logits
        if len(set(sizes)) == 1:
            return logits.reshape(-1, len(sizes), sizes[0])
        pieces = logits.split(list(sizes), 1)
        return torch.stack([nn.functional.pad(x, (0, max(sizes) - x.shape[1]), value=FORBIDDEN) for x in pieces], 1)

    def _split(self, values: Tensor, discrete_width: int) -> tuple[Tensor, Tensor]:
        if self.layout.choices and self.layout.continuous:
            return values[:, :discrete_width], values[:, discrete_width:]
        return values, values  # only one of the two is read


def _total(terms: list[Tensor]) -> Tensor:
    flat = [term.flatten(1) for term in terms]
    return functools.reduce(operator.add, [x.squeeze(1) if x.shape[1] == 1 else x.sum(1) for x in flat])


class ActionHead(nn.Module):
    """Features to an `ActionDistribution` that starts out near uniform, with a spread that ignores the state."""

    def __init__(self, features: int, layout: ActionLayout, initial_log_std: float = 0.0) -> None:
        super().__init__()
        self.layout = layout
        self.outputs = linear(features, layout.options + layout.continuous, gain=0.01)
        self.log_std = nn.Parameter(torch.full((layout.continuous,), initial_log_std)) if layout.continuous else None

    def forward(self, features: Tensor, masks: Tensor | None) -> ActionDistribution:
        outputs = self.outputs(features)
        return ActionDistribution(self.layout, outputs, outputs if self.log_std is None else self.log_std, masks)

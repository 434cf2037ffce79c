"""DQN with the last two parts of Rainbow: a categorical distribution of returns, and noisy layers that explore."""

import dataclasses
import logging
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from zoo_core.accel import standard_normal
from zoo_core.api import Context, Report, Spaces
from zoo_core.experience import weighted_mean
from zoo_core.losses import best_actions, categorical_projection, huber
from zoo_core.nets import Torso, linear
from zoo_dqn.config import RainbowConfig
from zoo_dqn.policy import QPolicy, dueling_outputs, of_actions
from zoo_dqn.trainer import DQN

_MOST_CLIPPED = 0.05


class NoisyLinear(nn.Module):
    """A dense layer whose weights have factorised Gaussian noise of a learnt size (Fortunato et al. 2018)."""

    def __init__(self, inputs: int, outputs: int, gain: float, sigma: float | None) -> None:
        super().__init__()
        self.mean = linear(inputs, outputs, gain)
        if sigma is not None:
            self.weight_sigma = nn.Parameter(torch.full((outputs, inputs), sigma / math.sqrt(inputs)))
            self.bias_sigma = nn.Parameter(torch.full((outputs,), sigma / math.sqrt(inputs)))
        self.noise_size = 0 if sigma is None else inputs + outputs

    def forward(self, inputs: Tensor, noise: Tensor | None) -> Tensor:
        """`noise` is standard normal: [rows, noise_size] to give each row its own weights, or [noise_size] for all."""
        if noise is None:
            return self.mean(inputs)
        before, after = (noise.sign() * noise.abs().sqrt()).split([self.mean.in_features, self.mean.out_features], -1)
        if noise.ndim == 2:
            return self.mean(inputs) + after * nn.functional.linear(inputs * before, self.weight_sigma, self.bias_sigma)
        weight = self.mean.weight + self.weight_sigma * after[:, None] * before
        return nn.functional.linear(inputs, weight, self.mean.bias + self.bias_sigma * after)


class RainbowNetwork(nn.Module):
    atoms: Tensor

    def __init__(self, config: RainbowConfig, spaces: Spaces) -> None:
        super().__init__()
        self.categorical, self.dueling = config.categorical, config.dueling
        self.shape = (config.dueling + spaces.action.options, config.atoms if config.categorical else 1)
        sigma = config.noise_sigma if config.noisy else None
        self.torso = Torso(spaces.observation, config, hidden=(128,), activation="relu")
        self.hidden = NoisyLinear(self.torso.size, config.head_size, math.sqrt(2), sigma)
        self.head = NoisyLinear(config.head_size, math.prod(self.shape), 0.1, sigma)
        self.noise_sizes = [self.hidden.noise_size, self.head.noise_size]
        if config.categorical:
            self.register_buffer("atoms", place_atoms(config))
            # Far atoms start unlikely, or the smallest change in their logits would swamp the values.
            self.head.mean.bias.data.view(self.shape).copy_(
                -self.atoms.square().log1p() * (config.atom_spacing == "log")
            )

    def outputs(self, inputs: Tensor | dict[str, Tensor], noise: Tensor | None) -> Tensor:
        """[rows, options, atoms] logits, or without `categorical` the [rows, options, 1] values."""
        first, second = (None, None) if noise is None else noise.split(self.noise_sizes, -1)
        outputs = self.head(self.hidden(self.torso(inputs), first).relu(), second).unflatten(1, self.shape)
        return dueling_outputs(outputs[:, 0], outputs[:, 1:]) if self.dueling else outputs

    def expected(self, outputs: Tensor) -> Tensor:
        return (outputs.softmax(-1) * self.atoms).sum(-1) if self.categorical else outputs.squeeze(-1)

    def forward(self, inputs: Tensor | dict[str, Tensor], noise: Tensor | None = None) -> Tensor:
        return self.expected(self.outputs(inputs, noise))

    scores = forward


def place_atoms(config: RainbowConfig) -> Tensor:
    if config.atom_spacing == "even":
        return torch.linspace(config.v_min, config.v_max, config.atoms)
    return torch.linspace(math.asinh(config.v_min), math.asinh(config.v_max), config.atoms).sinh()


class RainbowPolicy(QPolicy):
    network_class = RainbowNetwork

    def __init__(self, config: RainbowConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.noise_size = sum(self.q.noise_sizes)

    def forward(
        self, observations: Tensor, masks: Tensor | None, state: Tensor, noise: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        if not self.noise_size:
            return super().forward(observations, masks, state, noise)
        return best_actions(self.q(self.normalizer(observations), noise), masks), state

    def inspect_probabilities(self, observations: Tensor, masks: Tensor | None, state: Tensor) -> Any:
        """Noisy layers give theirs in no closed form."""
        return None if self.noise_size else super().inspect_probabilities(observations, masks, state)

    def draw_noise(self, rng: np.random.Generator, steps: int, rows: int) -> np.ndarray:
        if not self.noise_size:
            return super().draw_noise(rng, steps, rows)
        return self._held(rng.standard_normal((-(-steps // self.hold), rows, self.noise_size), np.float32), steps)


class Rainbow(DQN):
    config: RainbowConfig
    network: RainbowPolicy
    saved = (*DQN.saved, "rng")

    def __init__(self, config: RainbowConfig, context: Context) -> None:
        super().__init__(config, context)
        self.rng = context.rng("noisy layers")
        self.gradient = context.accel.gradient(self.loss, self.optimizer.parameters)
        self.fast_gradient = self._gradient_with_noise
        self.clipped = torch.zeros((), device=context.device)
        """The share of the last update's target that lay beyond the atoms."""
        self._warned = False

    def step(self) -> Report:
        config, report = self.config, super().step()
        metrics = dict(report.metrics)
        if config.noisy:
            del metrics["epsilon"]
            metrics["noise_sigma"] = self.network.q.head.weight_sigma.detach().abs().mean().item()
        if config.categorical and report.updates:
            metrics["clipped_targets"] = self.clipped.item()
            if metrics["clipped_targets"] > _MOST_CLIPPED and not self._warned:
                self._warned = True
                logging.getLogger("zoo").warning(
                    f"{metrics['clipped_targets']:.0%} of the returns lie outside v_min={config.v_min:g} and "
                    f"v_max={config.v_max:g}, so rainbow cannot tell them apart. Widen that range in a new run."
                )
        return dataclasses.replace(report, metrics=metrics)

    def _gradient_with_noise(self, *batch: Any) -> Any:
        size = self.network.noise_size
        return self.gradient(standard_normal(self.rng, (3, size)) if size else None, *batch)

    def loss(
        self,
        noise: Tensor | None,
        observations: Tensor,
        actions: Tensor,
        returns: Tensor,
        discounts: Tensor,
        successors: Tensor,
        successor_masks: Tensor | None,
        weights: Tensor | None,
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """The weighted loss of a batch, with each sample's value and error. Each pass has its own row of noise."""
        config, q, normalizer = self.config, self.network.q, self.network.normalizer
        live_noise, choosing_noise, target_noise = (None,) * 3 if noise is None else noise
        with torch.no_grad():
            next_obs = normalizer(successors)
            next_outputs = self.target.outputs(next_obs, target_noise)
            next_scores = q(next_obs, choosing_noise) if config.double else q.expected(next_outputs)
            next_outputs = of_actions(next_outputs, best_actions(next_scores, successor_masks))
        outputs = of_actions(q.outputs(normalizer(observations), live_noise), actions)
        values = q.expected(outputs)
        if config.categorical:
            losses = errors = self._divergences(outputs, returns, discounts, next_outputs.softmax(1))
        else:
            errors = values - (returns + discounts * q.expected(next_outputs))
            losses = huber(errors, config.huber_delta)
        return weighted_mean(losses, weights), (values, errors)

    def _divergences(self, logits: Tensor, returns: Tensor, discounts: Tensor, next_probabilities: Tensor) -> Tensor:
        """The KL divergence from each target distribution, which is both the loss and the priority."""
        atoms = self.network.q.atoms
        shifted = returns[:, None] + discounts[:, None] * atoms
        margin = 1e-3 * (atoms[-1] - atoms[0])  # a range that fits exactly is not reported for its rounding
        beyond = (shifted < atoms[0] - margin) | (shifted > atoms[-1] + margin)
        self.clipped.copy_((next_probabilities * beyond).sum(1).mean())
        targets = categorical_projection(shifted, next_probabilities, atoms)
        return (targets * (targets.clamp(min=1e-20).log() - logits.log_softmax(1))).sum(1)

"""CMA-ES, after Hansen's tutorial (2016), with the diagonal form of Ros and Hansen (2008) for many weights."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo_core.api import InputError, Stateful, require_memory
from zoo_es.batched import one_thread
from zoo_es.config import MOST_FOR_FULL_COVARIANCE, ESConfig
from zoo_es.noise import NoiseTable, Perturbations
from zoo_es.strategies import Population, Strategy, by_rank

_WORST_CONDITION = 1e14


class Rates:
    """The tutorial's default constants, for `size` weights."""

    def __init__(self, size: int, members: int, diagonal: bool) -> None:
        raw = math.log((members + 1) / 2) - np.log(np.arange(members, 0, -1))
        good, bad = raw.clip(min=0), (-raw).clip(min=0)
        parents, rejects = _effective_count(good), _effective_count(bad)
        self.step_path = (parents + 2) / (size + parents + 5)
        self.damping = 1 + 2 * max(0, math.sqrt((parents - 1) / (size + 1)) - 1) + self.step_path
        self.shape_path = (4 + parents / size) / (size + 4 + 2 * parents / size)
        faster = (size + 2) / 3 if diagonal else 1  # a diagonal has fewer numbers to learn
        self.rank_one = faster * 2 / ((size + 1.3) ** 2 + parents)
        self.rank_mu = min(1 - self.rank_one, faster * 2 * (parents - 1.75 + 1 / parents) / ((size + 2) ** 2 + parents))
        # The worse half shrinks a full covariance, as far as keeps it positive definite.
        unlearning = min(
            1 + self.rank_one / self.rank_mu,
            1 + 2 * rejects / (parents + 2),
            (1 - self.rank_one - self.rank_mu) / (size * self.rank_mu),
        )
        self.good, self.bad = good / good.sum(), bad / bad.sum() * (0 if diagonal else unlearning)
        """Weights by rank, worst first."""


class FullCovariance(Stateful):
    """Members travel whole. The square root is brought up to date only when the matrix may have moved enough."""

    saved = ("matrix", "root", "spreads", "drift")

    def __init__(self, size: int) -> None:
        require_memory(64 * size**2, f"A full covariance of {size:,} weights", "Set covariance=diagonal.")
        self.matrix, self.root = (torch.eye(size, dtype=torch.float64) for _ in range(2))
        self.spreads = np.ones(size)
        """Along the principal axes."""
        self.drift = 0.0

    def sample(self, rng: np.random.Generator, mean: np.ndarray, sigma: float, members: int) -> np.ndarray:
        # PyTorch's own memory and one thread, since rounding depends on both.
        self._normals = torch.tensor(rng.standard_normal((members, len(mean))))
        with one_thread():
            self._steps = self._normals @ self.root
        return (mean + sigma * self._steps.numpy()).astype(np.float32)

    def recombine(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weighted sum of the last sample's normal noise, and of the steps that were made of it."""
        return (weights[:, None] * self._normals.numpy()).sum(0), (weights[:, None] * self._steps.numpy()).sum(0)

    def adapt(self, keep: float, path: np.ndarray, good: np.ndarray, bad: np.ndarray, rates: Rates) -> None:
        size, steps = len(path), self._steps
        weights = torch.tensor(good - bad * size / np.square(self._normals.numpy()).sum(1))
        with one_thread():
            self.matrix.addmm_(steps.T * weights, steps, beta=keep, alpha=rates.rank_mu)
            self.matrix.addr_(line := torch.tensor(path), line, alpha=rates.rank_one)
            self.drift += rates.rank_one + rates.rank_mu
            if self.drift * size >= 0.1:
                self._decompose(*torch.linalg.eigh(self.matrix))

    def _decompose(self, variances: Tensor, axes: Tensor) -> None:
        shift = max(0.0, float(variances[-1] / _WORST_CONDITION - variances[0]))
        self.matrix.diagonal().add_(shift)
        spreads = (variances + shift).clamp(min=0).sqrt()
        self.root.copy_((axes * spreads) @ axes.T)
        self.spreads, self.drift = spreads.numpy(), 0.0


class DiagonalCovariance(Stateful):
    """Members travel as offsets into the noise table."""

    saved = ("variances",)

    def __init__(self, noise: NoiseTable) -> None:
        self._noise, self.variances = noise, np.ones(noise.width)

    @property
    def spreads(self) -> np.ndarray:
        return np.sqrt(self.variances)

    def sample(self, rng: np.random.Generator, mean: np.ndarray, sigma: float, members: int) -> Perturbations:
        self._offsets, scale = self._noise.draw(rng, members), (sigma * self.spreads).astype(np.float32)
        return Perturbations(mean.astype(np.float32), scale, self._offsets, np.ones(members, np.int8))

    def recombine(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        normal = self._combine(weights, power=1)
        return normal, self.spreads * normal

    def adapt(self, keep: float, path: np.ndarray, good: np.ndarray, bad: np.ndarray, rates: Rates) -> None:
        variances = self.variances * (keep + rates.rank_mu * self._combine(good, power=2)) + rates.rank_one * path**2
        self.variances = variances.clip(min=variances.max() / _WORST_CONDITION)

    def _combine(self, weights: np.ndarray, power: int) -> np.ndarray:
        return self._noise.combine(self._offsets[weights > 0], weights[weights > 0], power).astype(np.float64)


class CMA(Strategy):
    """Members are `mean + sigma * N(0, covariance)`. Two fading sums of the mean's steps adapt the last two."""

    saved = ("mean", "sigma", "covariance", "step_path", "shape_path", "generations")

    def __init__(self, config: ESConfig, mean: np.ndarray, noise: NoiseTable) -> None:
        super().__init__(config, mean.astype(np.float64), noise)
        size = len(mean)
        diagonal = size > MOST_FOR_FULL_COVARIANCE if config.covariance == "auto" else config.covariance == "diagonal"
        self.covariance = DiagonalCovariance(noise) if diagonal else FullCovariance(size)
        self.rates = Rates(size, config.population, diagonal)
        self.sigma, self.learning_rate = config.sigma or 0.1, config.learning_rate or 1.0
        self.step_path, self.shape_path, self.generations = np.zeros(size), np.zeros(size), 0

    def sample(self, rng: np.random.Generator) -> Population:
        return self.covariance.sample(rng, self.mean, self.sigma, self.config.population)

    def evolve(self, population: Population, fitnesses: np.ndarray) -> dict[str, float]:
        if fitnesses.min() < fitnesses.max():
            self._move(by_rank(fitnesses, self.rates.good), by_rank(fitnesses, self.rates.bad))
        spreads = self.covariance.spreads
        return {"sigma": self.sigma * float(spreads.mean()), "axis_ratio": float(spreads.max() / spreads.min())}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state.get("covariance", {}).keys() != set(self.covariance.saved):
            raise InputError(
                "The checkpoint was written with another `strategy` or `covariance`. Undo that change, or begin a new "
                "run from this one with --init-from."
            )
        super().load_state_dict(state)

    def _move(self, good: np.ndarray, bad: np.ndarray) -> None:
        rates, size = self.rates, len(self.mean)
        normal, step = self.covariance.recombine(good)
        self.mean += self.learning_rate * self.sigma * step
        self.generations += 1

        # Scaled by these very weights, ties included, so that a random ranking leaves a path standard normal.
        parents = _effective_count(good)
        self.step_path = _faded(self.step_path, rates.step_path, math.sqrt(parents) * normal)
        expected = math.sqrt(size) * (1 - 1 / (4 * size) + 1 / (21 * size**2))
        length = math.sqrt(np.square(self.step_path).sum()) / expected
        self.sigma *= math.exp(min(1.0, rates.step_path / rates.damping * (length - 1)))

        # While sigma is growing fast, the steps say little of the shape.
        steady = length < (1.4 + 2 / (size + 1)) * math.sqrt(1 - (1 - rates.step_path) ** (2 * self.generations))
        self.shape_path = _faded(self.shape_path, rates.shape_path, steady * math.sqrt(parents) * step)
        missed = (not steady) * rates.shape_path * (2 - rates.shape_path)
        keep = 1 - rates.rank_one * (1 - missed) - rates.rank_mu * (1 - bad.sum())
        self.covariance.adapt(keep, self.shape_path, good, bad, rates)


def _effective_count(weights: np.ndarray) -> float:
    return float(weights.sum() ** 2 / np.square(weights).sum())


def _faded(path: np.ndarray, rate: float, step: np.ndarray) -> np.ndarray:
    return (1 - rate) * path + math.sqrt(rate * (2 - rate)) * step

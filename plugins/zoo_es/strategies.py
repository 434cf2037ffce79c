"""How a distribution over weight vectors is sampled and moved. Nothing here knows of networks or environments."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch

from zoo_core.api import InputError, Stateful
from zoo_core.nets import Adam
from zoo_es.config import ESConfig
from zoo_es.noise import NoiseTable, Perturbations

__all__ = ["NoiseTable", "Perturbations", "Strategy", "centred_ranks"]

Population = Perturbations | np.ndarray


class Strategy(Stateful, ABC):
    """`mean` is the policy that is evaluated and saved. Add to `saved` whatever else changes."""

    saved: ClassVar[tuple[str, ...]] = ("mean",)

    def __init__(self, config: ESConfig, mean: np.ndarray, noise: NoiseTable) -> None:
        self.config, self.mean, self.noise = config, mean, noise

    @abstractmethod
    def sample(self, rng: np.random.Generator) -> Population:
        """The next generation: `Perturbations`, or a [members, weights] array, which travels whole."""

    @abstractmethod
    def evolve(self, population: Any, fitnesses: np.ndarray) -> Mapping[str, float] | None:
        """Move the distribution towards higher fitness. May give figures to log."""


def centred_ranks(fitnesses: np.ndarray) -> np.ndarray:
    """Ranks from -0.5 to 0.5. Ties share their mean rank, so that the order of members moves nothing."""
    return by_rank(fitnesses, np.linspace(-0.5, 0.5, len(fitnesses)))


def log_utilities(fitnesses: np.ndarray) -> np.ndarray:
    """Utilities that sum to 0, fall with the logarithm of the rank, and are flat over the worse half."""
    count = len(fitnesses)
    raw = np.maximum(0, math.log(count / 2 + 1) - np.log(np.arange(count, 0, -1)))
    return by_rank(fitnesses, raw / raw.sum() - 1 / count)


def by_rank(fitnesses: np.ndarray, worst_first: np.ndarray) -> np.ndarray:
    """For each member, the value of its rank. Ties share the mean of theirs."""
    _, groups, counts = np.unique(fitnesses, return_inverse=True, return_counts=True)
    return (np.add.reduceat(worst_first, counts.cumsum() - counts) / counts)[groups]


class Mirrored(Strategy):
    """A Gaussian that is sampled in mirrored pairs."""

    default_sigma, default_learning_rate = 0.05, 0.02

    def __init__(self, config: ESConfig, mean: np.ndarray, noise: NoiseTable) -> None:
        super().__init__(config, mean, noise)
        if config.population % 2:
            raise InputError(f"Members come in mirrored pairs, so population={config.population} must be made even.")
        self.sigma: Any = config.sigma or self.default_sigma
        self.learning_rate = config.learning_rate or self.default_learning_rate

    def sample(self, rng: np.random.Generator) -> Perturbations:
        return Perturbations.mirrored(self.mean, self.sigma, self.noise.draw(rng, self.config.population // 2))


class OpenAI(Mirrored):
    """Salimans et al. (2017): Adam follows the gradient of the centred ranks."""

    saved = ("mean", "optimizer")

    def __init__(self, config: ESConfig, mean: np.ndarray, noise: NoiseTable) -> None:
        super().__init__(config, mean, noise)
        self.optimizer = Adam([torch.nn.Parameter(torch.tensor(mean))], weight_decay=config.weight_decay)
        self.mean = self.optimizer.parameters.values.numpy()

    def evolve(self, population: Perturbations, fitnesses: np.ndarray) -> dict[str, float]:
        ranks = centred_ranks(fitnesses)
        ascent = self.noise.combine(population.offsets[::2], (ranks[::2] - ranks[1::2]) / len(ranks))
        self.optimizer.parameters.gradients.numpy()[:] = -ascent
        return {"gradient_norm": self.optimizer.step(self.learning_rate)}


class ARS(Mirrored):
    """Mania et al. (2018): the best pairs move the mean, in units of the spread of their fitnesses."""

    def evolve(self, population: Perturbations, fitnesses: np.ndarray) -> None:
        pairs = fitnesses.reshape(-1, 2)
        count = max(1, round(self.config.top_fraction * len(pairs)))
        best = np.argsort(-pairs.max(1), kind="stable")[:count]
        if spread := pairs[best].std():
            gains = (pairs[best, 0] - pairs[best, 1]) / (count * spread)
            self.mean += self.learning_rate * self.noise.combine(population.offsets[::2][best], gains)


class SNES(Mirrored):
    """Schaul et al. (2011): the natural gradient moves the mean, and a spread for each weight."""

    saved = ("mean", "sigma")
    default_sigma, default_learning_rate = 0.1, 1.0

    def __init__(self, config: ESConfig, mean: np.ndarray, noise: NoiseTable) -> None:
        super().__init__(config, mean, noise)
        self.sigma = np.full_like(mean, self.sigma)
        usual = (3 + math.log(len(mean))) / (5 * math.sqrt(len(mean)))
        self.sigma_learning_rate = usual if config.sigma_learning_rate is None else config.sigma_learning_rate

    def evolve(self, population: Perturbations, fitnesses: np.ndarray) -> dict[str, float]:
        utilities, offsets = log_utilities(fitnesses), population.offsets[::2]
        self.mean += self.learning_rate * self.sigma * self.noise.combine(offsets, utilities[::2] - utilities[1::2])
        # The paper sums u * (s**2 - 1); the utilities sum to 0, so the 1 drops out.
        widening = self.noise.combine(offsets, utilities[::2] + utilities[1::2], power=2)
        self.sigma *= np.exp(self.sigma_learning_rate / 2 * widening)
        return {"sigma": float(self.sigma.mean())}


BUILT_IN = {"openai": OpenAI, "ars": ARS, "snes": SNES}

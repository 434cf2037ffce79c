"""Which rows of the noise table are being tried, and how their lives went."""

import math
from statistics import fmean

import numpy as np

from zoo_core.api import Stateful
from zoo_es.config import OnlineESConfig
from zoo_es.noise import NoiseTable


class Ledger(Stateful):
    """It holds a row only from its first birth to the update that uses it, so it does not grow with time."""

    saved = ("_rng", "_births", "_offsets", "_lives", "judged")

    def __init__(self, config: OnlineESConfig, noise: NoiseTable, rng: np.random.Generator) -> None:
        self._config, self._noise, self._rng = config, noise, rng
        self.clear()

    def clear(self) -> None:
        self._births = 0
        self._offsets: dict[int, int] = {}
        self._lives: dict[int, list[float]] = {}
        self.judged: list[tuple[int, float]] = []
        """The offset and the fitness of each row that has had all its lives."""

    def birth(self) -> tuple[int, int]:
        """The ticket to credit the life to, and its row's offset."""
        ticket, life = divmod(self._births, self._config.lives)
        self._births += 1
        if life == 0:
            self._offsets[ticket], self._lives[ticket] = int(self._noise.draw(self._rng, 1)[0]), []
        return ticket, self._offsets[ticket]

    def death(self, ticket: int, fitness: float) -> None:
        lives = self._lives[ticket]
        lives.append(fitness)
        if len(lives) == self._config.lives:
            del self._lives[ticket]
            self.judged.append(
                (self._offsets.pop(ticket), min(lives) if self._config.combine == "min" else fmean(lives))
            )

    def take(self) -> tuple[np.ndarray, np.ndarray]:
        offsets, fitnesses = map(np.array, zip(*self.judged, strict=True))
        self.judged = []
        return offsets, fitnesses


def top_weights(fitnesses: np.ndarray, fraction: float) -> np.ndarray:
    """Dense ranks within the top fraction, summing to 1. Equals get equal weight, and the very worst none."""
    cut = np.sort(fitnesses)[-math.ceil(fraction * len(fitnesses))]
    top = (fitnesses >= cut) & (fitnesses > fitnesses.min())
    weights = np.zeros(len(fitnesses))
    weights[top] = np.unique(fitnesses[top], return_inverse=True)[1] + 1
    return weights / max(weights.sum(), 1)

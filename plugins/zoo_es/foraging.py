"""A world that never ends, in which agents must keep finding both food and water. It needs the `multiagent` extra."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from zoo_core.api import Stateful

MOVES = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]], np.int16)
_CELL_PIXELS = 4
_COLOURS = {"ground": (24, 28, 24), "food": (90, 200, 80), "ponds": (60, 130, 240), "places": (245, 235, 215)}


class Foraging(Stateful, ParallelEnv):
    """Agents walk on a grid that wraps around. Food within a step is eaten, and grows again elsewhere; ponds stay.

    An agent senses what is left of its two reserves, and the directions of the nearest food and the nearest pond, each
    the more strongly the more it needs it. It earns 1 for each tick. It dies after `hunger` ticks without food or
    `thirst` without water, or is cut off at `max_age`, and in that tick another is born.
    """

    metadata: ClassVar[dict[str, Any]] = {"name": "foraging_v0", "render_modes": ["rgb_array"], "render_fps": 20}
    saved = ("agents", "births", "places", "reserves", "ages", "food", "ponds", "rng")

    def __init__(
        self,
        population: int = 256,
        size: int = 96,
        food: int = 128,
        ponds: int = 32,
        hunger: int = 40,
        thirst: int = 80,
        max_age: int = 500,
        render_mode: str | None = None,
    ) -> None:
        if min(population, size, food, ponds, hunger, thirst, max_age) < 1 or size > 10_000:
            raise ValueError("every number must be at least 1, and size at most 10,000")
        self.population, self.size, self.max_age = population, size, max_age
        self._full = np.array([hunger, thirst])
        self._sources, self.render_mode = (food, ponds), render_mode
        self._observation_space, self._action_space = spaces.Box(-1, 1, (6,)), spaces.Discrete(len(MOVES))
        self.agents: list[str] = []
        self.rng = np.random.default_rng()

    @property
    def max_num_agents(self) -> int:
        return self.population

    def observation_space(self, agent: str) -> spaces.Space:
        return self._observation_space

    def action_space(self, agent: str) -> spaces.Space:
        return self._action_space

    def reset(self, seed: int | None = None, options: Mapping[str, Any] | None = None) -> Any:
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.food, self.ponds = map(self._scatter, self._sources)
        self.agents, self.births = [""] * self.population, 0
        self.places = np.zeros((self.population, 2), np.int16)
        self.reserves, self.ages = np.zeros((self.population, 2), np.int64), np.zeros(self.population, np.int64)
        observations = self._give_birth(np.arange(self.population))
        return observations, {name: {} for name in observations}

    def step(self, actions: Mapping[str, Any]) -> Any:
        self.places = (self.places + MOVES[[actions[name] for name in self.agents]]) % np.int16(self.size)
        self.ages += 1
        self.reserves -= 1
        fed, watered = (self._distances(self.places, sources) <= 1 for sources in (self.food, self.ponds))
        self.reserves = np.where(np.stack([fed.any(axis=1), watered.any(axis=1)], axis=1), self._full, self.reserves)
        eaten = fed.any(axis=0)
        self.food[eaten] = self._scatter(int(eaten.sum()))

        starved = self.reserves.min(axis=1) <= 0
        aged = ~starved & (self.ages >= self.max_age)
        acted = list(self.agents)
        observations = dict(zip(acted, self._observe(slice(None)), strict=True))
        newborn = self._give_birth(np.flatnonzero(starved | aged))
        observations |= newborn
        rewards = dict.fromkeys(acted, 1.0) | dict.fromkeys(newborn, 0.0)
        terminations, truncations = (
            dict(zip(acted, flags.tolist(), strict=True)) | dict.fromkeys(newborn, False) for flags in (starved, aged)
        )
        return observations, rewards, terminations, truncations, {name: {} for name in observations}

    def render(self) -> np.ndarray:
        picture = np.full((self.size, self.size, 3), _COLOURS["ground"], np.uint8)
        for kind in ("food", "ponds", "places"):
            picture[tuple(getattr(self, kind).T)] = _COLOURS[kind]
        return picture.repeat(_CELL_PIXELS, 0).repeat(_CELL_PIXELS, 1)

    def _give_birth(self, slots: np.ndarray) -> dict[str, np.ndarray]:
        self.places[slots], self.reserves[slots], self.ages[slots] = self._scatter(len(slots)), self._full, 0
        for slot in slots:
            self.agents[slot] = f"forager_{self.births}"
            self.births += 1
        return {self.agents[slot]: seen for slot, seen in zip(slots, self._observe(slots), strict=True)}

    def _observe(self, who: slice | np.ndarray) -> np.ndarray:
        places, left = self.places[who], self.reserves[who] / self._full
        ways = np.stack([self._way_to_nearest(places, sources) for sources in (self.food, self.ponds)], axis=1)
        scents = ways / np.abs(ways).max(axis=2, keepdims=True).clip(1) * (1 - left)[..., None]
        return np.concatenate([left, scents.reshape(-1, 4)], axis=1).astype(np.float32)

    def _way_to_nearest(self, places: np.ndarray, sources: np.ndarray) -> np.ndarray:
        nearest = self._distances(places, sources).argmin(axis=1)
        return (sources[nearest] - places + self.size // 2) % self.size - self.size // 2

    def _scatter(self, count: int) -> np.ndarray:
        return self.rng.integers(self.size, size=(count, 2), dtype=np.int16)

    def _distances(self, places: np.ndarray, sources: np.ndarray) -> np.ndarray:
        """[places, sources] numbers of steps."""
        across, down = (np.abs(places[:, axis, None] - sources[:, axis].copy()) for axis in (0, 1))
        return np.minimum(across, self.size - across) + np.minimum(down, self.size - down)

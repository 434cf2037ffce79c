"""Steady-state evolution: each newborn tries the mean plus a row of noise, and the best lives move the mean."""

import contextlib
from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from zoo_core.api import Context, Episode, Report, Trainer, require_memory
from zoo_core.losses import scheduled
from zoo_es.batched import BatchedPolicy
from zoo_es.config import OnlineESConfig
from zoo_es.ledger import Ledger, top_weights
from zoo_es.noise import NoiseTable
from zoo_es.policy import EvolvedPolicy

_BODIES = 32
_MOST_TICKS = 16
_UNBORN = -1


class OnlineEvolution(Trainer):
    config: OnlineESConfig
    network: EvolvedPolicy
    saved = ("network", "env", "ledger", "rng", "ticks", "weights", "tickets", "returns", "ages")
    live_settings = ("learning_rate",)

    def __init__(self, config: OnlineESConfig, context: Context) -> None:
        super().__init__(config, context)
        self.network = context.new_policy()
        self.batched = BatchedPolicy(self.network)
        width = len(self.network.vector())
        self.noise = NoiseTable.generate(context.rng("noise table"), config.noise_size, width)
        self.ledger = Ledger(config, self.noise, context.rng("rows"))
        self.rng = context.rng("actions")
        with contextlib.closing(context.envs.open([0], native=False)) as one:
            copies = config.num_envs or -(-_BODIES // one.rows)
            require_memory(4 * copies * one.rows * width, "The weights of all bodies", "Lower `num_envs`.")
        self.env = context.envs.open(range(copies))
        self.env.reset()
        self.ticks, rows = 0, self.env.rows
        self.weights = np.zeros((rows, width), np.float32)
        self.tickets, self.returns, self.ages = np.full(rows, _UNBORN), np.zeros(rows), np.zeros(rows, np.int64)
        self.actions = np.zeros((rows, context.spaces.action.width), context.spaces.action.dtype)

    def step(self) -> Report:
        config, env, normalizer = self.config, self.env, self.network.normalizer
        self.batched.normalize_by(normalizer.shift.numpy(force=True), normalizer.scale.numpy(force=True))
        mean = self.network.vector()
        ticks = min(_MOST_TICKS, config.update_ticks - self.ticks % config.update_ticks)
        episodes: list[Episode] = []
        metrics = {"alive": float(env.active.sum())}
        seen = env.observations[env.active]
        for _ in range(ticks):
            episodes += self.tick(mean)
        normalizer.update(seen)
        self.ticks += ticks
        due = self.ticks % config.update_ticks == 0 and len(self.ledger.judged) >= config.least_rows
        if due:
            metrics |= self.move(mean)
        return Report(env_steps=ticks * env.copies, updates=int(due), episodes=episodes, metrics=metrics)

    def tick(self, mean: np.ndarray) -> list[Episode]:
        config, env = self.config, self.env
        live = env.active.nonzero()[0]
        for row in live[self.tickets[live] == _UNBORN]:
            self.tickets[row], offset = self.ledger.birth()
            self.weights[row] = mean + config.sigma * self.noise.rows(np.array(offset))
        noise = self.network.draw_noise(self.rng, 1, len(live))[0] if config.action_noise else None
        masks = None if env.masks is None else env.masks[live]
        self.actions[live] = self.batched.act(self.weights, live, env.observations[live], masks, noise)
        episodes = env.step(self.actions)
        self.returns[live] += env.rewards[live]
        self.ages[live] += 1
        self.bury(env.resets | (self.ages >= config.max_lifetime))
        return episodes

    def bury(self, dead: np.ndarray) -> None:
        fitnesses = self.returns if self.config.fitness == "return" else self.ages
        for row in (dead & (self.tickets != _UNBORN)).nonzero()[0]:
            self.ledger.death(int(self.tickets[row]), float(fitnesses[row]))
            self.tickets[row], self.returns[row], self.ages[row] = _UNBORN, 0, 0

    def move(self, mean: np.ndarray) -> dict[str, float]:
        config = self.config
        offsets, fitnesses = self.ledger.take()
        weights = top_weights(fitnesses, config.top_fraction)
        learning_rate = scheduled(config.learning_rate, config.learning_rate_schedule, self.context.progress)
        change = learning_rate * config.sigma * self.noise.combine(offsets[weights > 0], weights[weights > 0])
        self.network.set_vector(mean + change)
        return {
            "fitness_mean": fitnesses.mean(),
            "fitness_best": fitnesses.max(),
            "rows": len(offsets),
            "weight_norm": float(np.linalg.norm(mean + change)),
            "update_norm": float(np.linalg.norm(change)),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.bury(self.env.resets)  # of the copies that could not be restored

    def settings_changed(self, names: Set[str]) -> None:
        super().settings_changed(names)
        if names & {"lives", "noise_size"}:  # the lives under way were counted by the one, and drawn from the other
            self.ledger.clear()
            self.tickets[:], self.returns[:], self.ages[:] = _UNBORN, 0, 0

    def close(self) -> None:
        self.env.close()

"""A generation: the strategy samples, the workers score every member on the same episodes, the strategy evolves."""

import copy
import functools
import itertools
import logging
import math
import time
from collections import deque
from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from zoo_core.api import Context, InputError, Report, RunError, Trainer, require_memory, unknown
from zoo_core.losses import scheduled
from zoo_core.nets import Moments
from zoo_es.cma import CMA
from zoo_es.config import ESConfig
from zoo_es.noise import NoiseTable, Perturbations
from zoo_es.policy import EvolvedPolicy
from zoo_es.scoring import Outcomes, Scorer, Trials
from zoo_es.strategies import BUILT_IN, SNES, Population, Strategy
from zoo_es.tasks import training_draw

_log = logging.getLogger("zoo")
_STRATEGIES: dict[str, type[Strategy]] = {**BUILT_IN, "cma": CMA}
_LEAST_BYTES_A_COPY = 10_000
_LEAST_BYTES_A_GAME = 400
_CRAWLING_RATE = 0.1  # for a strategy whose usual rate is 1
_LEAST_SECONDS_A_PIECE = 0.004  # ten times what a message and its answer take


class Evolution(Trainer):
    config: ESConfig
    network: EvolvedPolicy
    saved = ("network", "strategy", "population_rng", "trial_rng")
    _one_by_one = False
    _in_checkpoint: Set[str] = frozenset()
    _member_seconds = _LEAST_SECONDS_A_PIECE
    live_settings = ("learning_rate", "episodes", "tasks_per_generation")

    def __init__(self, config: ESConfig, context: Context) -> None:
        super().__init__(config, context)
        self.network = context.new_policy()
        mean = self.network.vector()
        self.draw_tasks = training_draw(config.tasks, config.eval_tasks, context.load)
        noise = NoiseTable.generate(context.rng("noise table"), config.noise_size, len(mean))
        self.strategy = self.strategy_class()(config, mean, noise)
        self._first_rate = self._last_rate = getattr(self.strategy, "learning_rate", None)
        self._given_rate = config.learning_rate
        if type(self.strategy) in (SNES, CMA) and (config.learning_rate or 1) <= _CRAWLING_RATE:
            _log.warning(
                f"With learning_rate={config.learning_rate:g}, this strategy's mean takes only that share of its usual "
                "step. If the rate is from a preset for openai or ars, set learning_rate=1."
            )
        self.population_rng, self.trial_rng = context.rng("populations"), context.rng("trials")
        # A cap that was chosen is no surprise, and is only logged.
        self.warn_of_cap = config.max_episode_steps == ESConfig.model_fields["max_episode_steps"].default

        workers = min(context.workers, config.population)
        trials = config.episodes * (1 if config.tasks is None else config.tasks_per_generation)
        copies = min(config.num_envs, -(-config.population // workers) * trials)
        require_memory(
            copies * (_LEAST_BYTES_A_COPY + mean.nbytes) + config.population * trials * _LEAST_BYTES_A_GAME,
            "A generation",
            "Lower `num_envs`, `population` or `episodes`.",
        )
        shared = (copy.deepcopy(self.network).cpu(), context.publish(noise.values), config.max_episode_steps)
        scorer = functools.partial(Scorer, context.envs, accel=context.accel.enabled)
        shares = [range(index * copies, (index + 1) * copies) for index in range(workers)]
        self.workers = context.start_workers([functools.partial(scorer, share, *shared) for share in shares])
        self._one_by_one = all(self.workers.map("plays_one_by_one"))

    def step(self) -> Report:
        self._set_learning_rate()
        population = self.strategy.sample(self.population_rng)
        outcomes = self.score(population, self.draw_trials())
        fitnesses = outcomes.returns.reshape(len(population), -1).mean(1)
        before = np.array(self.strategy.mean)
        figures = self.strategy.evolve(population, fitnesses)

        mean = np.array(self.strategy.mean, np.float32)
        if not np.isfinite(mean).all():
            raise RunError("The weights are no longer finite, so training has diverged. Lower `learning_rate`.")
        self.network.set_vector(mean)
        if self.network.normalizer.enabled:
            games = zip(outcomes.steps.tolist(), outcomes.moments, strict=True)
            self.network.normalizer.absorb(functools.reduce(Moments.merge, (Moments(n, *m) for n, m in games)))

        capped = int(outcomes.capped.sum())
        if capped and self.warn_of_cap:
            self.warn_of_cap = False
            _log.warning(
                f"{capped} training episodes were stopped at {self.config.max_episode_steps:,} steps and scored as "
                "they stood. Raise `max_episode_steps` to let them go on."
            )
        metrics = {
            "fitness_mean": fitnesses.mean(),
            "fitness_best": fitnesses.max(),
            "fitness_std": fitnesses.std(),
            "weight_norm": np.sqrt(np.square(mean).sum()),
            "update_norm": np.sqrt(np.square(mean - before).sum()),
            "capped": capped,
            **(figures or {}),
        }
        return Report(env_steps=int(outcomes.ticks.sum()), updates=1, episodes=outcomes.episodes, metrics=metrics)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._in_checkpoint = frozenset(state.get("strategy", ()))

    def settings_changed(self, names: Set[str]) -> None:
        super().settings_changed(names)
        # A mean stands alone, but the rest makes sense only as a whole: cma's sigma is nothing without its covariance.
        if "strategy" in names and {"mean"} < self.strategy.state_dict().keys() < self._in_checkpoint:
            raise InputError(
                "The checkpoint holds what another `strategy` has adapted, and this one cannot go on from it. Undo "
                "that change, or begin a new run from this one with --init-from."
            )
        for name in names & set(self.strategy.saved):
            raise InputError(
                f"This strategy adapts its {name}, and the checkpoint has it as it was adapted. Leave the setting "
                "as it was, or begin a new run from this one with --init-from."
            )

    def _set_learning_rate(self) -> None:
        config = self.config
        if self._first_rate is None:
            if config.learning_rate_schedule != "constant":
                raise InputError("This strategy has no `learning_rate` attribute. Remove learning_rate_schedule.")
            return
        peak = self._first_rate if config.learning_rate in (None, self._given_rate) else config.learning_rate
        rate = scheduled(peak, config.learning_rate_schedule, self.context.progress)
        if rate is not self._last_rate:  # or else a strategy may adapt its own
            self.strategy.learning_rate = self._last_rate = rate  # type: ignore[attr-defined]

    def draw_trials(self) -> Trials:
        config, normalizer = self.config, self.network.normalizer
        options: list[dict[str, object] | None] = [None]
        if self.draw_tasks is not None:
            options = [{"task": task} for task in self.draw_tasks(self.trial_rng, config.tasks_per_generation)]
        options *= config.episodes
        seeds = self.trial_rng.integers(2**31, size=len(options)).tolist()
        return Trials(seeds, options, normalizer.shift.numpy(force=True), normalizer.scale.numpy(force=True))

    def score(self, population: Population, trials: Trials) -> Outcomes:
        width, shape = self.strategy.noise.width, getattr(population, "shape", ())
        if not (isinstance(population, Perturbations) or shape[1:] == (width,)) or not len(population):
            raise InputError(
                f"The strategy's sample() gave a {type(population).__name__} of shape {shape}. "
                f"Return Perturbations, or an array of shape (members, {width})."
            )
        waiting = deque(itertools.pairwise(self._edges(len(population))))
        began, starts, parts = time.perf_counter(), {}, {}

        def hand_out(worker: int) -> None:
            starts[worker], stop = waiting.popleft()
            self.workers.send(worker, "score", population[starts[worker] : stop], trials)

        for worker in range(min(len(self.workers), len(waiting))):
            hand_out(worker)
        while starts:
            # A league counts episodes as they come in, so its equal shares are taken in order.
            worker, outcomes = self.workers.receive(None if self._one_by_one else min(starts))
            parts[starts.pop(worker)] = outcomes
            if waiting:
                hand_out(worker)
        self._member_seconds = (time.perf_counter() - began) * len(self.workers) / len(population)
        return Outcomes.join([parts[start] for start in sorted(parts)])

    def _edges(self, members: int) -> list[int]:
        """Where to cut a population into pieces, each of which goes to the next worker that is free.

        The pieces shrink, so that no worker is left with much when the others run out. Games in lockstep gain from
        large batches instead, and get one piece a worker.
        """
        workers = min(len(self.workers), members)
        if workers == 1 or not self._one_by_one:
            return [members * index // workers for index in range(workers + 1)]
        least = min(math.ceil(_LEAST_SECONDS_A_PIECE / self._member_seconds), math.ceil(members / workers))
        edges = [0]
        while left := members - edges[-1]:
            edges.append(edges[-1] + min(left, max(least, left // (2 * workers))))
        return edges

    def strategy_class(self) -> type[Strategy]:
        name = self.config.strategy
        if isinstance(name, str) and ":" not in name and "." not in name:
            if name not in _STRATEGIES:
                raise unknown("strategy", name, _STRATEGIES, f"Choose {', '.join(_STRATEGIES)} or file.py:name.")
            return _STRATEGIES[name]
        found = self.context.load(name)
        if not (isinstance(found, type) and issubclass(found, Strategy)):
            raise InputError(f"{name!r} is not a strategy class. Subclass zoo_es.strategies.Strategy.")
        if missing := sorted(found.__abstractmethods__):
            raise InputError(f"The strategy {found.__name__} is incomplete. Define {' and '.join(missing)}.")
        return found

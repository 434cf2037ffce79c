"""One agent in training: its trainer, its budget, its evaluations and its policy files."""

import contextlib
import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from zoo_core.api import AlgorithmSpec, EnvSource, InputError, Policy, Report, RunError, Trainer
from zoo_core.api.seeding import derive_seed
from zoo_core.envs.batched.mixed import Clock, MixedSource
from zoo_core.envs.given.instances import Instance
from zoo_core.envs.source import Source
from zoo_core.envs.worlds.source import WorldSource
from zoo_core.inference.evaluation import MOST_COPIES, Evaluation, Evaluator, joined
from zoo_core.inference.players import SelfPlay
from zoo_core.inference.rating import Match, PoolGames, Ratings
from zoo_core.malloc import keep_freed_memory
from zoo_core.registry import references
from zoo_core.settings.objective import Objective
from zoo_core.settings.plan import STEPS_AN_EPISODE, BodyPlan
from zoo_core.settings.run import plain
from zoo_core.storage.folder import RunFolder
from zoo_core.storage.policy_file import save_policy
from zoo_core.training.callbacks.envs import TrackedEnvs
from zoo_core.training.context import RunContext
from zoo_core.training.monitoring.metrics import MetricAverages
from zoo_core.training.monitoring.shrunk_episodes import ShrunkEpisodes
from zoo_core.training.monitoring.unfed_normalizer import unfed_normalizer_note
from zoo_core.training.worker_sync import LeagueState


class LearningAgent:
    def __init__(
        self,
        name: str,
        bodies: Mapping[str, BodyPlan],
        clocks: Mapping[str, Clock],
        opponents: Sequence[Policy],
        closing: contextlib.ExitStack,
        weights: Mapping[str, Any] | None,
        steered: bool = False,
    ) -> None:
        """`bodies` and `clocks` are by environment. With no clocks, the budget is in the steps that it reports."""
        self.name, self.bodies, self.clocks, self.opponents = name, bodies, clocks, opponents
        self.plan = next(iter(bodies.values()))
        settings = self.plan.settings
        self.given_config: dict[str, Any] = plain(self.plan.config)
        """Without the changes that callbacks make."""
        if self.plan.source.spaces.observation.has_images:
            keep_freed_memory()
        plays_itself = any(plan.source.plays_itself for plan in bodies.values())
        self._self_play = SelfPlay(self.plan) if plays_itself else None
        sources = [self._with_rival(plan.source) for plan in bodies.values()]
        rivals = [] if self._self_play is None else [self._self_play.rival.policy]
        self._shared = LeagueState(list(clocks.values()), [*opponents, *rivals])
        envs: EnvSource = MixedSource(sources, self._shared.clocks) if clocks else sources[0]
        self.tracked = [TrackedEnvs(envs)] if steered else []
        """For callbacks: the training environments, and then those of each evaluator."""
        self.context = RunContext(self.plan, weights, envs, self._shared if clocks or rivals else None, *self.tracked)
        closing.callback(self.context.close)
        self._evaluators = {}
        for env, plan in bodies.items() if settings.eval_every and settings.env is not None else ():
            source = plan.source.for_evaluation(plan.settings.eval_env_args)
            if steered:
                self.tracked.append(TrackedEnvs(source))
            copies, seed = min(settings.eval_episodes or 1, MOST_COPIES), derive_seed(settings.seed, "evaluation")
            self._evaluators[env] = Evaluator(
                self.tracked[-1].source if steered else source,
                self.context.accel,
                seed,
                copies,
                settings.eval_max_steps or 1,
            )
            closing.callback(self._evaluators[env].close)
        self._pool_games, self._ratings = None, Ratings()
        self._rating: float | None = None
        if plays_itself and settings.eval_every:
            games = PoolGames([plan for plan in bodies.values() if plan.source.plays_itself])
            self._pool_games = closing.enter_context(games)
        self.trainer: Trainer = references.load(self.plan.algorithm.spec.trainer)(self.plan.config, self.context)
        closing.callback(self.trainer.close)
        self.last_report = Report(env_steps=0, updates=0)
        given = self.plan.source.request.env
        played = given.opening_steps if isinstance(given, Instance) else 0
        self.shrunk_episodes = ShrunkEpisodes(name, played, watching=len(bodies) == 1)  # environments may share rows
        self._objective = Objective.parse(settings.objective)
        self._best: float | None = None
        self._new_best: Policy | None = None
        self._has_updated = self._normalizer_checked = False

    @property
    def progress(self) -> float:
        """The share of its least-spent budget."""
        return min(clock.share for clock in self.clocks.values()) if self.clocks else self.context.progress

    @property
    def total_steps(self) -> int:
        return sum(map(_expected_steps, self.clocks.values())) if self.clocks else self.context.total_steps

    @property
    def ticks(self) -> int:
        return max((clock.steps * clock.every for clock in self.clocks.values()), default=0)

    def step(self, averages: MetricAverages) -> tuple[int, int]:
        """One step of the trainer. Gives the steps that count against the budget, and the updates."""
        if not self.clocks:
            with self._shared.stepping():
                report = self._step_trainer(averages)
            return spent_by(report, self.plan.algorithm.spec), int(report.updates)
        context, progress, clocks = self.context, self.progress, self.clocks.values()
        # The trainer's `progress` becomes that of its slowest environment, whatever the budgets are counted in.
        total = round(context.steps / progress) if progress else max(map(_expected_steps, clocks))
        context.total_steps = max(total, context.steps + 1)
        for clock in clocks:
            clock.stopped = clock.spent
        before = sum(clock.steps for clock in clocks)
        with self._shared.stepping():
            report = self._step_trainer(averages)
        averages.add_episodes(report.episodes, "episode", "info")
        for env, clock in self.clocks.items():
            # Workers bring them in another order, in which their sums would round otherwise.
            clock.finished.sort(key=lambda episode: (episode.score, sorted(episode.info.items())))
            averages.add_episodes(clock.finished, "episode", "info", f"{self.name}/{env}")
            clock.finished = []
        if not (steps := sum(clock.steps for clock in clocks) - before):
            raise RunError(
                f"{self.name} took no step in its environments. Its algorithm must step those of its context."
            )
        return steps, int(report.updates)

    def evaluate(self) -> Evaluation:
        policy, episodes = self.trainer.policy(), self.plan.settings.eval_episodes or 1
        self._check_normalizer(policy)
        deterministic = not self.plan.settings.eval_stochastic
        results = {env: evaluator.run(policy, episodes, deterministic) for env, evaluator in self._evaluators.items()}
        evaluation = joined(results)
        self.keep_if_best(measure(self._objective, evaluation, self._rating), policy)
        return evaluation

    def keep_if_best(self, value: float, policy: Policy) -> None:
        if self._objective.reaches(value, self._best):
            self._best, self._new_best = value, policy

    def play_pool(self) -> list[Match]:
        """In self-play, the results of games against the earlier policies."""
        if self._self_play is None or self._pool_games is None or not self._self_play.pool:
            return []
        matches = self._pool_games.play(self.trainer.policy(), self._self_play.pool, self.context.steps)
        self._rating = self._ratings.rate(matches) if any(match.games for match in matches) else None
        return matches

    def rate(self, matches: Sequence[Match], keep: bool) -> dict[str, float]:
        """The figures to log for the matches that it has just played. Those that it is to `keep` bear on later ones."""
        if self._rating is None:
            return {}
        score = sum(match.points for match in matches) / sum(match.games for match in matches)
        figures = {"rating": self._rating, "pool_score": score}
        if keep:
            self._ratings.keep(matches)
        return {f"eval/{tag}/{self.name}".rstrip("/"): value for tag, value in figures.items()}

    def forget_best(self) -> None:
        self._best = None

    def save_best(self, folder: RunFolder, steps: int) -> None:
        """If it has just had its best evaluation."""
        if self._new_best is not None:
            save_policy(folder.best_of(self.name), self._new_best, self.bodies, steps, folder.identity)
            self._new_best = None

    def save_latest(self, folder: RunFolder, steps: int, policy: Policy) -> None:
        self._check_normalizer(policy)
        save_policy(folder.policy_of(self.name), policy, self.bodies, steps, folder.identity)

    def state_dict(self) -> dict[str, Any]:
        state = {"trainer": self.trainer.state_dict(), "steps": self.context.steps, "best_return": self._best}
        state |= {} if self.plan.dataset is None else {"dataset": self.plan.dataset.checksum}
        if self._self_play is not None:
            state |= {"self_play": self._self_play.state_dict(), "ratings": self._ratings.state_dict()}
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if self.plan.dataset is not None and self.plan.dataset.checksum != state["dataset"]:
            raise InputError(
                "The dataset, as it is now preprocessed, is not the one that this run began with. Put the old one back "
                "or name it with --dataset, or begin a new run from this one with --init-from."
            )
        self.context.steps, self._best = state["steps"], state["best_return"]
        self.trainer.load_state_dict(state["trainer"])
        self._shared.waiting.clear()
        if self._self_play is not None:
            self._self_play.load_state_dict(state["self_play"])
            self._ratings.load_state_dict(state.get("ratings", {"results": []}))

    def _step_trainer(self, averages: MetricAverages) -> Report:
        context = self.context
        if self._self_play is not None:
            self._self_play.choose_rival(self.trainer.policy(), context.steps, context.total_steps)
        report = self.trainer.step()
        for collector in context.async_collectors:
            report = dataclasses.replace(report, metrics={**collector.metrics(), **report.metrics})
        self.last_report = report
        if (spent := spent_by(report, spec := self.plan.algorithm.spec)) <= 0:
            work = "updates" if spec.supports.offline else "environment steps"
            raise RunError(f"{spec.name} reported a step() with no {work}. Count them.")
        context.steps += spent
        self._has_updated |= report.updates > 0
        averages.add(report, self.name)
        self.shrunk_episodes.add(report.episodes)
        return report

    def _check_normalizer(self, policy: Policy) -> None:
        if self._has_updated and not self._normalizer_checked:
            self._normalizer_checked = True
            if note := unfed_normalizer_note(self.plan.algorithm.spec.name, policy):
                logging.getLogger("zoo").warning(note)

    def _with_rival(self, source: Source) -> Source:
        if self._self_play is None or not isinstance(source, WorldSource):
            return source
        return dataclasses.replace(source, rival=self._self_play.rival)


class NoObjectiveError(RunError):
    """An evaluation did not measure the objective."""


def spent_by(report: Report, spec: AlgorithmSpec) -> int:
    """How much of the budget a step has taken."""
    return int(report.updates if spec.supports.offline else report.env_steps)


def measure(objective: Objective, evaluation: Evaluation, rating: float | None) -> float:
    """The objective's value in an evaluation, whose games against earlier policies gave `rating`."""
    if objective.figure == "rating":
        if rating is None:
            raise NoObjectiveError(
                "No game against an earlier policy ended, so there is no rating. Raise --eval-max-steps, or choose "
                "another --objective. The run has a checkpoint for `zoo resume`."
            )
        return rating
    value = evaluation.mean_return if objective.figure == "return" else objective.mean(evaluation.episodes)
    if value is None:
        lacking = sum(objective.mean([episode]) is None for episode in evaluation.episodes)
        remedy = "Put it in the `info` of every episode's last step, or correct --objective"
        if lacking == evaluation.capped:
            remedy = "They were cut off at --eval-max-steps: raise that, or end episodes with --preprocess time-limit"
        raise NoObjectiveError(
            f"{lacking} of {len(evaluation.episodes)} evaluation episodes ended with no number under "
            f"{objective.info_key!r} in their info. {remedy}. The run has a checkpoint for `zoo resume`."
        )
    return value


def _expected_steps(clock: Clock) -> int:
    if clock.spent:
        return clock.steps
    if clock.share:
        return max(round(clock.steps / clock.share), clock.steps + 1)
    return clock.step_budget or clock.steps + (clock.episode_budget or 1) * STEPS_AN_EPISODE

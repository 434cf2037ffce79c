"""Learners that take turns. Each meets the latest snapshots of the others as part of its environments."""

import contextlib
from collections.abc import Mapping
from typing import Any

from zoo_core.api import Report, RunError
from zoo_core.envs.batched.mixed import Clock
from zoo_core.inference.evaluation import Evaluation, joined
from zoo_core.storage.files import atomic_write
from zoo_core.storage.folder import RunFolder
from zoo_core.storage.policy_file import read_policy
from zoo_core.training.learner import Learner
from zoo_core.training.monitoring.metrics import Tally
from zoo_core.training.planning.league import STEPS_AN_EPISODE, LeaguePlan


class League:
    def __init__(self, plan: LeaguePlan, closing: contextlib.ExitStack, fresh: bool) -> None:
        self._plan = plan
        envs, agents = ({entry.name: entry for entry in entries} for entries in (plan.roster.envs, plan.roster.agents))
        self.clocks: dict[str, dict[str, Clock]] = {}
        self.learners: dict[str, Learner] = {}
        for name, bodies in plan.learners.items():
            clocks = self.clocks[name] = {env: _clock(envs[env], plan) for env in bodies}
            first = getattr(agents[name], "init_from", None) if fresh else None
            weights = read_policy(first).weights if first else None
            self.learners[name] = Learner(bodies, closing, weights, name, list(clocks.values()))
        for name in self.learners:
            self._publish(name)

    @property
    def total_steps(self) -> int:
        return sum(_expected_steps(clock) for clocks in self.clocks.values() for clock in clocks.values())

    @property
    def spent(self) -> bool:
        return all(self._progress(name) >= 1 for name in self.learners)

    def step(self, tally: Tally) -> Report:
        """One step of the learner whose clocks are furthest behind."""
        name = min((name for name in self.learners if self._progress(name) < 1), key=self._time)
        learner, clocks = self.learners[name], self.clocks[name]
        self._set_budget(name)
        before = sum(clock.steps for clock in clocks.values())
        report = learner.step(tally)
        self._publish(name)
        tally.add_episodes(report.episodes, "episode", "info")
        for env, clock in clocks.items():
            tally.add_episodes(clock.finished, "episode", "info", f"{name}/{env}")
            clock.finished = []
        steps = sum(clock.steps for clock in clocks.values()) - before
        if not steps:
            raise RunError(f"{name} took no step in its environments. Its algorithm must step those of its context.")
        return Report(env_steps=steps, updates=report.updates)

    def evaluate(self) -> Evaluation:
        return joined({name: learner.evaluate() for name, learner in self.learners.items()})

    def save_best(self, folder: RunFolder, steps: int) -> None:
        for learner in self.learners.values():
            learner.save_best(folder, steps)

    def save_latest(self, folder: RunFolder, steps: int) -> None:
        for name, content in self._plan.frozen.items():
            if not folder.policy_of(name).exists():
                with atomic_write(folder.policy_of(name)) as file:
                    file.write(content)
        for learner in self.learners.values():
            learner.save_latest(folder, steps)

    def state_dict(self) -> dict[str, Any]:
        return {
            "agents": {name: learner.state_dict() for name, learner in self.learners.items()},
            "clocks": {name: [clock.state_dict() for clock in own.values()] for name, own in self.clocks.items()},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, learner in self.learners.items():
            for clock, saved in zip(self.clocks[name].values(), state["clocks"][name], strict=True):
                clock.load_state_dict(saved)
            learner.load_state_dict(state["agents"][name])
            self._publish(name)

    def _time(self, name: str) -> int:
        return max(clock.steps * clock.every for clock in self.clocks[name].values())

    def _progress(self, name: str) -> float:
        return min(clock.share for clock in self.clocks[name].values())

    def _set_budget(self, name: str) -> None:
        """Make the trainer's `progress` that of its slowest environment, whatever the budgets are counted in."""
        context, progress, clocks = self.learners[name].context, self._progress(name), self.clocks[name].values()
        total = round(context.steps / progress) if progress else max(map(_expected_steps, clocks))
        context.total_steps = max(total, context.steps + 1)
        for clock in clocks:
            clock.stopped = clock.spent

    def _publish(self, name: str) -> None:
        if name in self._plan.players:
            self._plan.players[name].policy.load_state_dict(self.learners[name].trainer.policy().state_dict())


def _clock(env: Any, plan: LeaguePlan) -> Clock:
    return Clock(env.every, env.step_budget(plan.settings.steps), env.episodes)


def _expected_steps(clock: Clock) -> int:
    if clock.spent:
        return clock.steps
    if clock.share:
        return max(round(clock.steps / clock.share), clock.steps + 1)
    return clock.step_budget or clock.steps + (clock.episode_budget or 1) * STEPS_AN_EPISODE

"""The agents of a run, one or several. They take turns, and meet each other's latest weights in their environments."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

from zoo_core.api import Policy
from zoo_core.envs.batched.mixed import Clock
from zoo_core.inference.evaluation import Evaluation, joined
from zoo_core.inference.players import PolicyPlayer, among_opponents, opponents_of
from zoo_core.inference.rating import Match
from zoo_core.settings.plan import RunPlan
from zoo_core.settings.run import RunSettings
from zoo_core.storage.files import atomic_write
from zoo_core.storage.folder import RunFolder
from zoo_core.training.agent import LearningAgent
from zoo_core.training.monitoring.metrics import MetricAverages


class League:
    def __init__(
        self,
        plan: RunPlan,
        closing: contextlib.ExitStack,
        weights: Mapping[str, Mapping[str, Any]],
        steered: bool = False,
    ) -> None:
        """`weights` has, by agent, those that it starts from. Callbacks need a league that is `steered`."""
        self._frozen = plan.frozen
        sources = {name: {env: body.source for env, body in bodies.items()} for name, bodies in plan.agents.items()}
        sources |= {name: dict(frozen.sources) for name, frozen in plan.frozen.items()}
        players = {name: PolicyPlayer(frozen.policy, plan.settings.accel) for name, frozen in plan.frozen.items()}
        self._published = {
            name: PolicyPlayer.untrained(next(iter(bodies.values())))
            for name, bodies in plan.agents.items()
            if opponents_of(name, sources)
        }
        players |= self._published
        self.agents: dict[str, LearningAgent] = {}
        for name, bodies in plan.agents.items():
            seated = among_opponents(name, sources, players)
            bodies = {env: dataclasses.replace(body, source=seated[env]) for env, body in bodies.items()}
            changing = [players[other].policy for other in opponents_of(name, sources) if other in plan.agents]
            clocks = _clocks(plan.settings, name)
            self.agents[name] = LearningAgent(name, bodies, clocks, changing, closing, weights.get(name), steered)
        for agent in self.agents.values():
            self._publish(agent)

    @property
    def total_steps(self) -> int:
        return sum(agent.total_steps for agent in self.agents.values())

    @property
    def collected(self) -> int:
        """Environment steps that this process has collected, those of an unfinished step included. For display."""
        return sum([each.env_steps for agent in self.agents.values() for each in agent.context.local_collectors])

    @property
    def spent(self) -> bool:
        return all(agent.progress >= 1 for agent in self.agents.values())

    def step(self, averages: MetricAverages) -> tuple[int, int]:
        """The environment steps and the updates of one step of the agent that is furthest behind."""
        agent = min((agent for agent in self.agents.values() if agent.progress < 1), key=lambda agent: agent.ticks)
        counts, self.last_agent = agent.step(averages), agent
        self._publish(agent)
        return counts

    def evaluate(self) -> Evaluation:
        return joined({name: agent.evaluate() for name, agent in self.agents.items()})

    def play_pools(self) -> dict[str, list[Match]]:
        return {name: agent.play_pool() for name, agent in self.agents.items()}

    def rate(self, matches: Mapping[str, list[Match]], keep: bool) -> dict[str, float]:
        figures = [self.agents[name].rate(own, keep) for name, own in matches.items()]
        return {tag: value for own in figures for tag, value in own.items()}

    def save_best(self, folder: RunFolder, steps: int) -> None:
        for agent in self.agents.values():
            agent.save_best(folder, steps)

    def policies(self) -> dict[str, Policy]:
        return {name: agent.trainer.policy() for name, agent in self.agents.items()}

    def save_latest(self, folder: RunFolder, steps: int, policies: Mapping[str, Policy]) -> None:
        for name, frozen in self._frozen.items():
            if not folder.policy_of(name).exists():
                with atomic_write(folder.policy_of(name)) as file:
                    file.write(frozen.file)
        for name, agent in self.agents.items():
            agent.save_latest(folder, steps, policies[name])

    def state_dict(self) -> dict[str, Any]:
        """The state of an agent with no name stands at the top of a checkpoint."""
        states = {name: agent.state_dict() for name, agent in self.agents.items()}
        clocks = {name: [clock.state_dict() for clock in agent.clocks.values()] for name, agent in self.agents.items()}
        return states.get("") or {"agents": states, "clocks": clocks}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, agent in self.agents.items():
            _load_clocks(agent.clocks, name, state)
            agent.load_state_dict(state["agents"][name] if name else state)
            self._publish(agent)

    def _publish(self, agent: LearningAgent) -> None:
        if player := self._published.get(agent.name):
            player.policy.load_state_dict(agent.trainer.policy().state_dict())


def budgets_spent(settings: RunSettings, state: Mapping[str, Any]) -> bool:
    """Whether a checkpoint has spent all the budgets of these settings. No environment is made to find out."""
    if settings.roster is None:
        return bool(state["standing"]["steps"] >= settings.steps)
    clocks = {name: _clocks(settings, name) for name in state["clocks"]}
    for name, own in clocks.items():
        _load_clocks(own, name, state)
    return all(clock.spent for own in clocks.values() for clock in own.values())


def _clocks(settings: RunSettings, name: str) -> dict[str, Clock]:
    envs = [env for agent, env, _ in settings.roster.placed() if agent.name == name] if settings.roster else []
    return {str(env.name): Clock(env.every, env.step_budget(settings.steps), env.episodes) for env in envs}


def _load_clocks(clocks: Mapping[str, Clock], name: str, state: Mapping[str, Any]) -> None:
    for clock, saved in zip(clocks.values(), state["clocks"][name] if name else (), strict=True):
        clock.load_state_dict(saved)

"""Leagues stepped by hand."""

import contextlib

import pytest
import torch

from leagues import GUESSING, QUIET, RIVALS, agent
from small_envs import Counter
from zoo_core.settings.run import RunSettings
from zoo_core.training.league import League
from zoo_core.training.monitoring.metrics import MetricAverages
from zoo_core.training.planning.run import plan_run


@pytest.fixture
def league_of():
    with contextlib.ExitStack() as closing:
        yield lambda **spec: League(plan_run(RunSettings.parse(spec | QUIET | {"accel": False})), closing, {})


def test_the_agent_that_is_furthest_behind_moves_next(league_of):
    envs = [{"env": Counter, "name": "fast"}, {"env": Counter, "name": "slow", "every": 3}]
    league = league_of(agents=[agent("a2c"), agent("pg")], envs=envs, bodies="inner", steps=64)
    steps = []
    while not league.spent:
        league.step(MetricAverages())
        steps.append(tuple(clock.steps for each in league.agents.values() for clock in each.clocks.values()))
    assert steps == [(16, 0), (16, 16), (32, 16), (48, 16), (64, 16), (64, 32), (64, 48), (64, 64)]


def test_an_opponent_has_the_weights_of_its_latest_step(league_of):
    league = league_of(agents=RIVALS, env=GUESSING)
    (opponent,), hider = league.agents["seekers"].opponents, league.agents["hider"]
    first = hider.trainer.policy()
    while not hider.context.steps:
        league.step(MetricAverages())
    torch.testing.assert_close(opponent.state_dict(), hider.trainer.network.state_dict(), atol=0, rtol=0)
    assert not all(map(torch.equal, first.parameters(), opponent.parameters()))


def test_schedules_follow_the_least_spent_budget(league_of):
    envs = [{"env": Counter, "name": "a", "steps": 32}, {"env": Counter, "name": "b", "steps": 64}]
    league = league_of(agents=[agent("pg")], envs=envs)
    averages, rates = MetricAverages(), []
    while not league.spent:
        league.step(averages)
        rates.append(averages.take()["train/learning_rate/pg"])
    assert [rate / rates[0] for rate in rates] == pytest.approx([1, 0.75, 0.5, 0.25], abs=0.01)


def test_whole_episodes_are_not_played_where_the_budget_is_spent(league_of):
    envs = [{"env": Counter, "name": "a", "episodes": 4}, {"env": Counter, "name": "b", "episodes": 12}]
    league = league_of(agents=[agent("es")], envs=envs)
    while not league.spent:
        league.step(MetricAverages())
    assert [clock.episodes for clock in league.agents["es"].clocks.values()] == [4, 12]

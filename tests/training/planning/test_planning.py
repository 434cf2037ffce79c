import collections

import gymnasium
import pytest

import zoo_core
from leagues import QUIET, RIVALS, agent
from small_worlds import Guessing
from tiny_runs import TINY, spec_of
from zoo_core.api import ActorCriticConfig, Config, NetworkConfig, ParallelWork
from zoo_core.experience import OffPolicyConfig
from zoo_core.settings.run import RunSettings
from zoo_core.training.planning import placement
from zoo_core.training.planning.fine_tuning import network_fields
from zoo_core.training.planning.run import plan_run


def planned(**settings):
    return plan_run(RunSettings.parse(settings))


def test_each_environment_is_made_once_however_many_agents_are_in_it():
    made = collections.Counter()

    def entry(name, make):
        return {"name": name, "env": lambda: made.update([name]) or make()}

    envs = [entry(name, lambda name=name: gymnasium.make(f"{name}-v1")) for name in ("CartPole", "Acrobot")]
    plan = planned(agents=[agent("ppo"), agent("dqn")], envs=envs)
    assert len({body.source.seed for bodies in plan.agents.values() for body in bodies.values()}) == 4
    agents = [agent("pg", ids="seeker_0"), {"policy": "random", "ids": "seeker_1"}, RIVALS[1]]
    planned(agents=agents, envs=[entry("world", Guessing)], env_factory="pettingzoo")
    assert made == {"CartPole": 1, "Acrobot": 1, "world": 1}


def test_the_bodies_of_a_planned_run_keep_their_order_when_it_is_planned_again():
    bodies = [{"agent": "ppo", "env": "Acrobot-v1"}, {"agent": "ppo", "env": "CartPole-v1"}]
    plan = planned(agents=["ppo"], envs=["CartPole-v1", "Acrobot-v1"], bodies=bodies)
    again = planned(**plan.settings.to_data())
    assert list(again.agents["ppo"]) == list(plan.agents["ppo"]) == ["Acrobot-v1", "CartPole-v1"]
    assert again.first_body.source.spaces == plan.first_body.source.spaces  # padded by sums, and then as examined


def test_an_agent_that_takes_no_workers_leaves_the_others_theirs(caplog):
    plan = planned(agents=[agent("online-es"), agent("ppo")], env="CartPole-v1", workers=3)
    assert [bodies["CartPole-v1"].settings.workers for bodies in plan.agents.values()] == [1, 3]
    assert "online-es runs in one process" in caplog.text
    assert planned(agents=[agent("a3c")], env="CartPole-v1").settings.workers == 1


class Copies(ActorCriticConfig):
    num_envs: int = 3


class Members(Copies):
    population: int = 5


class Islands(Members):
    islands: int = 7

    def parallel_work(self):
        return ParallelWork(self.islands, lockstep=False)


class Faraway(placement.InlineExecutor):
    remote = True


@pytest.mark.parametrize(("config", "workers"), [(ActorCriticConfig, 1), (Copies, 3), (Members, 5), (Islands, 7)])
def test_declared_work_counts_and_otherwise_the_usual_names(monkeypatch, config, workers):
    monkeypatch.setattr(placement, "usable_cores", lambda: 16)
    algorithm = spec_of("ppo", config=config, presets=None)
    assert planned(algorithm=algorithm, env="CartPole-v1", executor=Faraway).settings.workers == workers


def test_network_fields_are_declared_or_go_by_their_names():
    class Silent(OffPolicyConfig):
        recurrent: bool = False
        heads: int = 2

    class Declaring(NetworkConfig):
        network_fields = ("heads",)
        recurrent: bool = False
        heads: int = 2

    class Bare(Config):
        hidden: int = 1
        gamma: float = 0.9

    shared = {"encoder", "hidden", "convs", "activation", "read_as"}
    assert network_fields(Silent) == shared | {"normalize_observations", "recurrent"}
    assert network_fields(Declaring) == shared | {"heads"}
    assert network_fields(Bare) == {"hidden"}
    assert network_fields(ActorCriticConfig) == set(ActorCriticConfig.model_fields)


def test_init_from_brings_a_plugins_own_network_settings(tmp_path):
    config = TINY["dqn"] | {"dueling": False, "gamma": 0.5}
    zoo_core.train("dqn", "CartPole-v1", steps=8, config=config, out=tmp_path, **QUIET)
    config = planned(algorithm="dqn", env="CartPole-v1", init_from=tmp_path, preset="none").first_body.config
    assert (config.dueling, config.hidden, config.gamma) == (False, (4,), 0.99)


@pytest.mark.parametrize(
    ("unused", "switch", "remedy"),
    [
        ({"queue_size": 4}, {"asynchronous": True}, "asynchronous=true"),
        ({"priority_alpha": 0.1}, {"prioritized": True}, "prioritized=true"),
        ({"noise_steps": 10}, {"noise_beta": 1}, "a noise_beta above 0"),
    ],
)
def test_a_setting_whose_switch_is_off_is_named(unused, switch, remedy, caplog):
    for config in ({}, unused | switch, unused):
        assert "no effect" not in caplog.text
        plan_run(RunSettings.parse({"algorithm": "td3", "env": "Pendulum-v1", "workers": 1, "config": config}))
    assert f"{min(unused)} has no effect without {remedy}" in caplog.text

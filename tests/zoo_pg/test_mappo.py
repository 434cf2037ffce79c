import json

import numpy as np
import pytest
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv
from safetensors.numpy import load_file

import zoo_core
from leagues import GUESSING, QUIET, agent
from leagues import outcome as league_outcome
from small_worlds import Comings, Nim
from tiny_runs import TINY, lines_of, outcome, rewind, trained
from zoo_core.api import InputError

QUICK = {"num_envs": 16, "rollout_steps": 4, "hidden": [16], "minibatch_size": 64, "epochs": 4, "learning_rate": 0.01}


class Coin(ParallelEnv):
    """One step. A coin pays `left` 1 or -1 and `right` the opposite; `left` gains by action 0 and `right` by action 1.

    Only `state()` shows the coin, or with `told` only the observation of `right`.
    """

    metadata = {"name": "coin"}  # noqa: RUF012

    def __init__(self, stake=1.0, bonus=0.0, told=False):
        self.possible_agents, self.stake, self.bonus, self.told = ["left", "right"], stake, bonus, told

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def state(self):
        return super().state() if self.told else np.array([self.coin])

    def reset(self, seed=None, options=None):
        self.agents, self.coin = list(self.possible_agents), np.random.default_rng(seed).choice([-1.0, 1.0])
        return self.seen(), {name: {} for name in self.agents}

    def step(self, actions):
        names, self.agents = self.agents, []
        rewards = {
            name: (1 - 2 * place) * self.stake * self.coin + self.bonus * (actions[name] == place)
            for place, name in enumerate(names)
        }
        return self.seen(), rewards, dict.fromkeys(names, True), dict.fromkeys(names, False), {n: {} for n in names}

    def seen(self):
        return {"left": np.zeros(1, np.float32), "right": np.float32([self.coin * self.told])}


def explained_variance(folder):
    return np.mean([line["train/explained_variance"] for line in lines_of(folder)[-3:]])


def test_the_critic_learns_a_reward_that_only_the_state_shows(tmp_path):
    config = QUICK | {"normalize_returns": False}
    critic = trained("mappo", Coin, tmp_path / "state", 1_000, config, accel=False).critic
    coins, agents = torch.tensor([[1.0], [-1], [1], [-1]]), torch.eye(2).repeat_interleave(2, 0)
    assert critic(torch.zeros(4, 1), coins, agents).tolist() == pytest.approx([1, -1, -1, 1], abs=0.05)
    assert explained_variance(tmp_path / "state") > 0.99

    trained("mappo", Coin, tmp_path / "blind", 1_000, config | {"critic_input": "observations"}, accel=False)
    assert explained_variance(tmp_path / "blind") < 0.1


@pytest.mark.slow
def test_without_a_state_the_critic_learns_from_what_another_agent_sees(tmp_path):
    for algorithm in ("mappo", "ppo"):
        trained(algorithm, Coin, tmp_path / algorithm, 1_000, QUICK, accel=False, env_args={"told": True})
    assert explained_variance(tmp_path / "mappo") > 0.99
    assert explained_variance(tmp_path / "ppo") < 0.6  # only one of the two knows


def test_a_cut_off_bootstraps_from_the_last_state_and_a_death_does_not(tmp_path):
    class Timed(Comings):
        def state(self):
            return np.array([self.time])

    settings = {"gamma": 0.5, "gae_lambda": 0, "normalize_returns": False, "num_envs": 1, "rollout_steps": 5}
    trainer = trained("mappo", Timed, tmp_path, 5, TINY["mappo"] | settings, accel=False)
    trainer.fast_value = lambda observations, worlds, extra: 100 * worlds[:, 0]
    rollout = trainer.collector.collect(5)
    returns = trainer.prepare(rollout).returns.reshape(5, 3)
    assert returns[rollout.active[:, 0], 0].tolist() == [11 + 50, 12, 34 + 200, 35 + 250]  # A, and then C
    assert returns[:, 1].tolist() == [20 + step + 50 * step for step in range(1, 6)]


@pytest.mark.slow
def test_separate_actors_learn_opposite_actions_and_act_without_the_critic(tmp_path):
    settings = {"env_args": {"stake": 0, "bonus": 1}, "eval_every": 0, **QUIET}
    zoo_core.train("mappo", Coin, out=tmp_path, steps=600, config=QUICK | {"share_actor": False}, **settings)
    assert json.loads((tmp_path / "run.json").read_text())["preprocess"] == ["agent-id"]
    assert {name.split(".")[0] for name in load_file(tmp_path / "policy.safetensors")} == {"actors", "normalizer"}
    team = zoo_core.load_policy(tmp_path)
    chances = [team.probabilities({"agent": place, "observation": np.zeros(1)})[place] for place in (0, 1)]
    assert min(chances) > 0.9
    with pytest.raises(InputError, match="no value estimate"):
        team.value({"agent": 0, "observation": np.zeros(1)})

    class Stateless(Coin):
        def state(self):
            raise AssertionError

    assert zoo_core.evaluate(tmp_path, Stateless, env_args=settings["env_args"]).mean_return == 1


@pytest.mark.parametrize("recurrent", [False, True])
def test_an_actor_learns_only_from_its_own_agent_and_as_it_acted(tmp_path, recurrent):
    config = {"share_actor": False, "recurrent": recurrent, "recurrent_size": 4, "minibatch_size": 48}
    trainer = trained("mappo", Comings, tmp_path, 16, TINY["mappo"] | config, accel=False)
    batch = trainer.prepare(trainer.collector.collect(8))
    only_c = batch._replace(weights=batch.weights * batch.observations[:, 2])
    columns = [None if each is None else torch.tensor(each) for each in next(trainer.minibatches(only_c))]
    assert trainer.diagnose(torch.tensor(0.2), *columns)["kl"].item() == pytest.approx(0, abs=1e-7)
    loss = trainer.loss(torch.tensor(0.2), torch.tensor(0.0), *columns)
    gradients = torch.autograd.grad(loss, [actor.head.outputs.weight for actor in trainer.network.actors])
    assert [bool(gradient.any()) for gradient in gradients] == [False, False, True]


@pytest.mark.slow
@pytest.mark.parametrize(("world", "workers"), [(Comings, 2), (Nim, 1)])
def test_separate_recurrent_actors_resume_exactly_and_export(tmp_path, world, workers):
    config = TINY["mappo"] | {"share_actor": False, "memory": "gru", "recurrent_size": 4}
    zoo_core.train("mappo", world, config=config, steps=96, checkpoint_every=48, workers=1, out=tmp_path, **QUIET)
    expected = outcome(tmp_path)
    rewind(tmp_path)
    zoo_core.resume(tmp_path, env=world, workers=workers, executor="process")
    assert outcome(tmp_path) == expected
    if world is Nim:
        zoo_core.export(tmp_path, tmp_path / "team.onnx")  # which compares the two on sample observations


def test_unlike_agents_each_have_a_critic_that_sees_them_all(tmp_path):
    agents = [agent("mappo", name="seekers", ids="seeker_*"), agent("mappo", name="hider", ids="hider_0")]
    zoo_core.train(agents=agents, env=GUESSING, steps=44, checkpoint_every=40, accel=False, out=tmp_path, **QUIET)
    expected = league_outcome(tmp_path)
    rewind(tmp_path)
    zoo_core.resume(tmp_path)
    assert league_outcome(tmp_path) == expected


def test_a_state_may_be_a_large_picture(tmp_path):
    class Filmed(Coin):
        state_space = spaces.Dict({"screen": spaces.Box(0, 255, (100, 200, 3), np.uint8), "turn": spaces.Discrete(2)})

        def state(self):
            return {"screen": np.full((100, 200, 3), 9, np.uint8), "turn": 1}

    reader = trained("mappo", Filmed, tmp_path, 16, accel=False).critic.world
    assert [part.shape for part in reader.encoder.layout.parts] == [(2,), (3, 48, 96)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": Comings, "config": {"critic_input": "state"}}, r"needs a multi-agent environment with state\(\)"),
        ({"env": Comings, "env_args": {"listed": False}, "config": {"share_actor": False}}, "List them all there"),
        ({"env": Comings, "config": {"share_actor": False}, "preprocess": "agent-id,pad(size=9)"}, "the last prepro"),
        ({"env": Comings, "config": {"baseline": False}}, "leave out share_encoder and baseline"),
        ({"agents": ["mappo"], "envs": [Comings, "CartPole-v1"]}, "same view of each"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(tmp_path, settings, message):
    algorithm = {} if "agents" in settings else {"algorithm": "mappo"}
    with pytest.raises(InputError, match=message):
        zoo_core.train(**algorithm, **settings, out=tmp_path / "run", **QUIET)
    assert not list(tmp_path.iterdir())


def test_a_run_starts_from_saved_actors_with_the_spread_that_it_is_given(tmp_path):
    config, settings = TINY["mappo"] | {"learning_rate": 1e-12}, {"steps": 16, "eval_every": 0, "accel": False, **QUIET}
    first = zoo_core.train("mappo", "Pendulum-v1", config=config, out=tmp_path / "first", **settings).run_dir
    config["initial_log_std"] = -3
    zoo_core.train("mappo", "Pendulum-v1", config=config, init_from=first, seed=1, out=tmp_path / "next", **settings)
    before, after = (load_file(tmp_path / name / "policy.safetensors") for name in ("first", "next"))
    assert after["actors.0.head.log_std"] == pytest.approx(-3)
    assert after["actors.0.head.outputs.weight"] == pytest.approx(before["actors.0.head.outputs.weight"])


def test_a_saved_team_says_how_to_drive_it(tmp_path):
    config = QUICK | {"share_actor": False}
    zoo_core.train("mappo", Coin, steps=64, config=config, eval_every=0, out=tmp_path)
    team = zoo_core.load_policy(tmp_path)
    with pytest.raises(InputError, match=r"give act\(\) each agent's observation"):
        team.wrap(Coin())
    for observation in ([0.0], {"agent": "left", "observation": [0.0]}, {"left": [0.0], "right": [0.0]}):
        with pytest.raises(InputError, match="Say whose it is"):
            team.act(observation)
    assert team.act({"agent": 0, "observation": [0.0]}) in (0, 1)


class WideCoin(Coin):
    """Its state is as wide as the two observations with their flags."""

    def state(self):
        return np.full(4, self.coin)


def test_a_resume_keeps_what_the_critic_sees(tmp_path):
    zoo_core.train("mappo", WideCoin, steps=64, config=QUICK, eval_every=0, out=tmp_path)
    with pytest.raises(InputError, match="Resume with critic_input=state"):
        zoo_core.resume(tmp_path, env=WideCoin, steps=128, config={"critic_input": "observations"})
    assert zoo_core.resume(tmp_path, env=WideCoin, steps=128, config={"critic_input": "state"}).steps == 128

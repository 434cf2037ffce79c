import functools
import logging
import shutil

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import zoo_core
from release.stored import FIXTURES, read
from saved_policy_worlds import CHOICE, VECTOR, Sampled, algorithms, make_lively, short_run
from small_worlds import Comings, Nim
from zoo_core.api import InputError, Spaces
from zoo_core.envs.actions import ActionCodec
from zoo_core.envs.observations import ObservationCodec
from zoo_core.settings.algorithms import Algorithm

OPTIONS = spaces.Discrete(3)
REALS = spaces.Box(np.float32([0, -4]), np.float32([10, 4]))
NESTED = spaces.Dict({"a": VECTOR, "b": spaces.Tuple([CHOICE, spaces.MultiBinary(2)])})


def lively(folder, algorithm="ppo", config=None, **arguments):
    env = functools.partial(Sampled, **arguments)
    return zoo_core.load_policy(make_lively(short_run(folder, env, algorithm, config))), env()


def met(env, count):
    return zip(*(env.reset(seed=seed) for seed in range(count)), strict=True)


class Paying(gymnasium.Env):
    """Pays 100 or 300, as its one observation foretells, and ends."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, actions=OPTIONS):
        self.action_space = actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign = self.np_random.choice(np.float32([-1, 1]), 1)
        return self.sign, {}

    def step(self, action):
        return self.sign, 200 + 100 * float(self.sign[0]), True, False, {}


@pytest.mark.parametrize(
    ("algorithm", "config", "preprocess"),
    [
        ("ppo", {"epochs": 4}, "none"),
        ("ppo", {"epochs": 4}, "reward-scale(factor=3)"),
        ("a2c", {}, "none"),
        ("a3c", {"recurrent": False}, "none"),
        ("ppo", {"epochs": 4, "normalize_returns": False}, "reward-scale(factor=0.01)"),
        ("dqn", {"train_every": 8, "batch_size": 32}, "reward-scale(factor=0.01)"),
    ],
)
def test_values_are_in_the_environments_reward_units(tmp_path, algorithm, config, preprocess):
    config = {"learning_rate": 0.03, **config}
    run = short_run(tmp_path, Paying, algorithm, config, steps=1600, preprocess=preprocess)
    agent = zoo_core.load_policy(zoo_core.load_policy(run).save(tmp_path / "copy.safetensors"))
    assert agent.value(np.float32([[-1], [1]])) == pytest.approx([100, 300], rel=0.1)


@pytest.mark.parametrize(
    ("algorithm", "config"), [("ppo", {}), ("dqn", {"epsilon_end": 0.4}), ("es", {"action_noise": 2})]
)
def test_probabilities_are_the_frequencies_of_stochastic_actions(tmp_path, algorithm, config):
    agent, env = lively(tmp_path, algorithm, config, actions=spaces.Discrete(4), options=4)
    observation, info = env.reset(seed=1)
    chances = agent.probabilities(observation, info)
    actions = agent.act([observation] * 4000, info, deterministic=False)
    assert chances == pytest.approx(np.bincount(actions, minlength=4) / 4000, abs=0.025)
    assert (chances > 0).tolist() == info["action_mask"].astype(bool).tolist()
    assert chances.argmax() == agent.act(observation, info)
    with pytest.raises(InputError, match="action masks"):
        agent.probabilities(observation)


def test_each_choice_has_probabilities_of_its_own(tmp_path):
    agent, env = lively(tmp_path, actions=spaces.MultiDiscrete([2, 3]))
    chances = agent.probabilities(env.reset(seed=0)[0])
    assert [chances[:2].sum(), chances[2:].sum()] == pytest.approx([1, 1])


@pytest.mark.parametrize("space", [VECTOR, CHOICE, NESTED, NESTED["b"], spaces.Box(0, 255, (8, 8, 3), np.uint8)])
def test_a_batch_in_any_form_gives_what_its_observations_give_alone(tmp_path, space):
    agent, env = lively(tmp_path, observations=space, options=3)
    observations, infos = met(env, 3)
    stacked = gymnasium.vector.utils.concatenate(
        space, observations, gymnasium.vector.utils.create_empty_array(space, 3)
    )
    masks = {"action_mask": np.stack([info["action_mask"] for info in infos])}
    for method in (agent.act, agent.probabilities, agent.value):
        alone = np.array([method(*pair) for pair in zip(observations, infos, strict=True)])
        for batch in (method(list(observations), infos), method(stacked, masks)):
            assert batch.shape == alone.shape
            np.testing.assert_allclose(batch, alone, atol=1e-5)
    assert agent.value([observations[0]]).shape == agent.act([observations[0]], infos[:1], batch=True).shape == (1,)
    with pytest.raises(InputError, match="2 masks for 3"):
        agent.act(stacked, infos[:2])
    with pytest.raises(InputError, match="empty"):
        agent.value([])


def test_each_row_has_its_own_memory_which_only_acting_moves(tmp_path):
    agent, env = lively(tmp_path, config={"recurrent": True})
    first, second = next(met(env, 2))
    fresh = agent.value(second)
    assert agent.value(second) == fresh
    agent.act(first)
    later = agent.value(second)
    assert later != pytest.approx(fresh)
    with pytest.raises(InputError, match="reset"):
        agent.act([first, first])
    agent.reset()
    agent.act([first, first])
    agent.reset([True, False])
    assert agent.value([second, second]) == pytest.approx([fresh, later], rel=1e-4)


def test_a_q_policy_is_worth_its_best_allowed_action(tmp_path):
    agent, env = lively(tmp_path, "dqn", actions=OPTIONS, options=3)
    observation = env.reset(seed=0)[0]
    values = agent.q_values(observation)
    info = {"action_mask": values < values.max()}
    assert agent.q_values(observation, info)[values.argmax()] == -np.inf
    assert agent.value(observation, info) == pytest.approx(np.sort(values)[1])
    with pytest.raises(InputError, match="mask"):
        agent.value(observation)


def test_a_continuous_action_is_valued_in_the_environments_range(tmp_path):
    agent, env = lively(tmp_path, "sac", actions=REALS)
    observation = env.reset(seed=0)[0]
    inputs = agent.policy.normalizer(torch.tensor(observation[None]))
    expected = agent.policy.critics(inputs, torch.tensor([[1.0, -0.5]])).min().item()
    assert agent.q_values(observation, action=[10, -2]) == pytest.approx(expected)
    assert agent.value(observation) == pytest.approx(agent.q_values(observation, action=agent.act(observation)), 1e-4)
    with pytest.raises(InputError, match="action="):
        agent.q_values(observation)
    with pytest.raises(InputError, match="real numbers"):
        agent.probabilities(observation)


@pytest.mark.parametrize(
    ("algorithm", "kind"),
    [(spec.name, kind) for spec in algorithms() for kind in spec.supports.actions if kind != "composite"],
)
def test_every_algorithms_answers_agree_with_its_actions(algorithm, kind):
    found, discrete = Algorithm.find(algorithm), kind == "discrete"
    layout = ActionCodec(OPTIONS if discrete else REALS).layout
    config = found.config_class.parse({"hidden": [8]}, algorithm)
    policy = found.build_policy(config, Spaces(ObservationCodec(VECTOR).layout, layout)).eval()
    inputs = torch.randn(5, 3, generator=torch.Generator().manual_seed(0)), None, torch.zeros(5, policy.state_size)
    actions = policy(*inputs, None)[0]
    if algorithm == "mappo":
        with pytest.raises(InputError, match="its critic needs the whole world"):
            policy.inspect_values(*inputs)
    elif (values := policy.inspect_values(*inputs)) is not None:
        assert values.shape == (5,)
    if (q_values := policy.inspect_q_values(*inputs, None if discrete else actions)) is not None:
        assert q_values.shape == ((5, 3) if discrete else (5,))
    if discrete and (chances := policy.inspect_probabilities(*inputs)) is not None:
        assert chances.sum(1).tolist() == pytest.approx([1] * 5)
        assert chances.argmax(1).tolist() == actions[:, 0].tolist()


def test_a_resumed_run_of_format_1_learns_its_reward_scale(tmp_path):
    run = shutil.copytree(FIXTURES / "ppo", tmp_path / "run")
    agent = zoo_core.load_policy(zoo_core.resume(run, steps=read(run / "run.json")["steps"] + 100, accel=False))
    assert agent.policy.value_unit > 1


def test_what_a_policy_cannot_tell_is_named(tmp_path, caplog):
    observation = np.zeros(3, np.float32)
    with pytest.raises(InputError, match="es policy has no value estimate"):
        lively(tmp_path / "es", "es")[0].value(observation)
    agent = lively(tmp_path / "pg", config={"baseline": False})[0]
    with pytest.raises(InputError, match="baseline=false"):
        agent.value(observation)
    with pytest.raises(InputError, match="no Q values"):
        agent.q_values(observation)
    with caplog.at_level(logging.WARNING, "zoo"):
        zoo_core.load_policy(short_run(tmp_path / "clip", preprocess="reward-clip")).value(observation)
    assert "clipped rewards" in caplog.text


def test_a_released_file_that_lacks_its_reward_scale_says_so_even_when_saved_again(tmp_path):
    agent = zoo_core.load_policy(FIXTURES / "default-networks" / "ppo.safetensors")
    again, observation = zoo_core.load_policy(agent.save(tmp_path / "again")), agent._observation_codec.space.sample()
    assert again.act(observation) == agent.act(observation)
    for each in (agent, again):
        with pytest.raises(InputError, match="does not record the scale"):
            each.value(observation)
    agent = zoo_core.load_policy(FIXTURES / "default-networks" / "dqn.safetensors")
    observation = np.zeros(agent._observation_codec.space.shape, np.float32)
    assert agent.value(observation) == agent.q_values(observation).max()


def test_saving_keeps_edited_weights_and_the_environment(tmp_path):
    agent = zoo_core.load_policy(short_run(tmp_path / "run", "CartPole-v1", preprocess="frame-stack"))
    agent.policy.actor.outputs.bias.data[1] = 100
    path = agent.save(tmp_path / "new" / "right.safetensors")
    assert zoo_core.evaluate(path, episodes=1, trajectories=True).trajectories[0].actions.all()
    with pytest.raises(InputError, match="is a folder"):
        agent.save(tmp_path)


def test_trajectories_replay_and_change_no_result(tmp_path):
    run = make_lively(short_run(tmp_path, "CartPole-v1"))
    plain, full = (zoo_core.evaluate(run, episodes=7, max_steps=30, trajectories=wanted) for wanted in (False, True))
    assert (plain.episodes, plain.trajectories) == (full.episodes, ())
    assert [each.rewards.sum() for each in full.trajectories] == full.returns
    assert sum(not each.terminated for each in full.trajectories) == full.capped
    agent, env = zoo_core.load_policy(run), gymnasium.make("CartPole-v1").unwrapped
    for each in full.trajectories:
        assert len(each.observations) == len(each.infos) == len(each) + 1
        assert agent.act(each.observations[:-1]).tolist() == each.actions.tolist()
        env.reset()
        env.state = each.observations[0]
        np.testing.assert_allclose([env.step(action)[0] for action in each.actions], each.observations[1:], atol=1e-4)


def test_trajectories_keep_nested_spaces_and_masks(tmp_path):
    env = functools.partial(Sampled, NESTED, options=3)
    run = make_lively(short_run(tmp_path, env))
    (each,) = zoo_core.evaluate(run, env, episodes=1, trajectories=True).trajectories
    assert each.observations["b"][1].shape == (13, 2)
    assert zoo_core.load_policy(run).act(each.observations, each.infos)[:-1].tolist() == each.actions.tolist()


@pytest.mark.parametrize("world", [Comings, Nim])
def test_each_life_in_a_world_has_its_trajectory(tmp_path, world):
    run = short_run(tmp_path, world, max_agents=8 if world is Comings else None)
    plain, full = (zoo_core.evaluate(run, world, episodes=6, trajectories=wanted) for wanted in (False, True))
    assert plain.episodes == full.episodes
    assert [len(each) for each in full.trajectories] == full.lengths

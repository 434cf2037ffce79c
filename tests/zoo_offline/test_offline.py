import functools
import math

import numpy as np
import pytest
import torch
from gymnasium import spaces

import zoo_core
from dataset_worlds import SMALL, counting
from saved_policy_worlds import CHOICE, VECTOR, Sampled
from tiny_runs import lines_of, trained
from zoo_core.losses import advantage_weights, expectile_loss
from zoo_offline.trainer import Batch


def tensors(batch):
    return Batch(*(None if each is None else torch.from_numpy(each) for each in batch))


def test_the_losses_on_literals():
    assert expectile_loss(torch.tensor([2.0, -1.0]), 0.7).tolist() == pytest.approx([2.8, 0.3])
    assert advantage_weights(torch.tensor([-1.0, 0.5, 1e9]), 2, 100).tolist() == pytest.approx(
        [math.e**-2, math.e, 100]
    )


@pytest.mark.parametrize("config", [{}, {"recurrent": True, "sequence_steps": 4}], ids=["plain", "recurrent"])
def test_held_out_episodes_are_measured_and_never_learnt_from(tmp_path, config):
    config = SMALL | config | {"held_out": 0.25}
    trainer = trained("bc", None, tmp_path / "run", 1, config, dataset=counting(tmp_path / "data", 8), accel=False)

    def episodes(minibatches):
        return {int(number) for batch in minibatches for number in batch.observations[:, 0]}

    learnt, held = episodes(trainer.draw(30)), episodes(trainer.held_out_minibatches())
    assert (len(learnt), len(held), len(learnt | held)) == (6, 2, 8)
    assert trainer.network.normalizer.shift[0] == pytest.approx(np.mean(list(learnt)))


def test_one_rollout_does_not_outweigh_the_statistics_of_a_small_dataset(tmp_path):
    config = SMALL | {"held_out": 0}
    trainer = trained("bc", None, tmp_path / "run", 1, config, dataset=counting(tmp_path / "data"), accel=False)
    normalizer, seen = trainer.network.normalizer, trainer.data.observations[trainer.rows]
    normalizer.update(np.full((1024, 2), 3, np.float32))
    assert normalizer.shift.tolist() == pytest.approx(seen.mean(0), abs=0.03)
    assert normalizer.scale.tolist() == pytest.approx(1 / seen.std(0), rel=0.03)


def test_the_held_out_loss_is_that_of_the_saved_policy(tmp_path):
    dataset = zoo_core.record(
        "random", functools.partial(Sampled, VECTOR, CHOICE, 3), episodes=5, out=tmp_path / "data"
    )
    trainer = trained("bc", None, tmp_path / "run", 10, SMALL | {"held_out": 0.4}, dataset=dataset, accel=False)
    data, agent = trainer.held_out, zoo_core.load_policy(tmp_path / "run", algorithm="bc")
    chances = [agent.probabilities(data.observations[r], {"action_mask": data.masks[r]}) for r in data.rows()]
    expected = -np.log(np.take_along_axis(np.array(chances), data.actions[data.rows()], 1)).mean()
    assert lines_of(tmp_path / "run")[-1]["held_out/loss"] == pytest.approx(expected, rel=1e-5)
    assert expected == pytest.approx(math.log(2), abs=0.05)


def test_a_sequence_has_the_memory_of_its_whole_episode(tmp_path):
    config = SMALL | {"recurrent": True, "recurrent_size": 4, "sequence_steps": 3, "held_out": 0}
    dataset = counting(tmp_path / "data", episodes=2, length=7)
    trainer = trained("bc", None, tmp_path / "run", 1, config, dataset=dataset, accel=False)
    network, expected = trainer.network, {}
    network.actor.outputs.weight.data.fill_(1)
    for episode in range(2):
        state = torch.zeros(1, network.state_size)
        for step in range(7):
            action, state = network(torch.tensor([[episode, step]]).float(), None, state, None)
            expected[episode, step] = action.item()
    trainer.lanes.draw(1, 8)  # so that no lane's state is still that of the earlier weights
    for batch in map(tensors, trainer.draw(5)):
        means = network.assess(batch.observations, None, batch.states, batch.resets)[0].mean
        wanted = [expected[episode, step] for episode, step in batch.observations.int().tolist()]
        assert means.ravel().tolist() == pytest.approx(wanted, abs=1e-5)


def test_a_deterministic_demonstrator_leaves_some_spread(tmp_path):
    env = functools.partial(Sampled, VECTOR, spaces.Box(-1, 1, (1,)))
    dataset = zoo_core.record(lambda _: [0.0], env, episodes=2, out=tmp_path / "data")
    config = SMALL | {"learning_rate": 0.03, "learning_rate_schedule": "constant", "min_log_std": -1}
    assert trained("bc", None, tmp_path / "run", 50, config, dataset=dataset, accel=False).network.actor.log_std == -1


def test_iql_bootstraps_from_true_successors_and_not_past_an_ending(tmp_path):
    config = SMALL | {"gamma": 0.5, "held_out": 0, "normalize_rewards": False}
    trainer = trained("iql", None, tmp_path / "run", 1, config, dataset=counting(tmp_path / "data"), accel=False)
    batch = tensors(trainer.minibatches([np.array([[0, 3, 8]])])[0])
    trainer.network.value = lambda successors, _: 10 * successors[:, 0] + successors[:, 1]
    trainer.critics = lambda *_: torch.zeros(2, 3)
    assert trainer.critic_loss(batch)[0].item() == pytest.approx(((0 + 0.5) ** 2 + 3**2 + (7 + 7) ** 2) / 3)


@pytest.mark.slow
def test_iql_values_are_an_expectile_in_the_environments_units(tmp_path):
    """Of 0 and 100 in equal shares, the expectile 0.7 is 70. Cloning would take either action."""
    arrays = np.zeros((40, 1)), np.arange(40) % 2, np.arange(40) % 2 * 100, np.ones(40)
    config = {"hidden": [8], "batch_size": 64, "held_out": 0, "tau": 0.1, "learning_rate": 0.02}
    trained(
        "iql",
        None,
        tmp_path / "run",
        300,
        config,
        dataset=zoo_core.create_dataset(tmp_path / "data", *arrays),
        accel=False,
    )
    agent = zoo_core.load_policy(tmp_path / "run", algorithm="iql")
    assert agent.value([0.0]) == pytest.approx(70, abs=3)
    assert agent.probabilities([0.0])[1] > 0.95


@pytest.mark.parametrize("frozen", ["actor", "critics"])
def test_a_parameter_group_of_iql_may_name_the_policy_or_the_critics_alone(tmp_path, frozen):
    config, dataset = SMALL | {"parameter_groups": {frozen: {"lr_scale": 0}}}, counting(tmp_path / "data")
    first, later = (trained("iql", None, tmp_path / str(n), n, config, dataset=dataset, accel=False) for n in (1, 5))
    unchanged = {
        "actor": torch.equal(first.network.actor.outputs.weight, later.network.actor.outputs.weight),
        "critics": torch.equal(first.critic_optimizer.parameters.values, later.critic_optimizer.parameters.values),
    }
    assert [name for name in unchanged if unchanged[name]] == [frozen]

import contextlib
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from tiny_runs import TINY, trained
from zoo_core.api import ActionLayout, InputError, ObservationLayout, Part, Policy, Spaces
from zoo_core.executors.inline import InlineExecutor
from zoo_core.experience import Exploration, LocalCollector, NoiseConfig
from zoo_core.experience.exploration import colored
from zoo_core.experience.remote import RemoteCollector
from zoo_core.testing.audit import VECTOR, RandomEnv
from zoo_pg.trainer import PolicyGradient
from zoo_sac.trainer import SAC


class Fixed(Policy):
    """Takes its first option, and 5 plus its noise for each real number."""

    def __init__(self, choices=(), reals=1):
        super().__init__(None, Spaces(ObservationLayout((Part("x", (1,)),)), ActionLayout(choices, (True,) * reals)))

    def forward(self, observations, masks, state, noise):
        layout = self.spaces.action
        return torch.cat([noise[:, : len(layout.choices)] * 0, 5 + noise[:, layout.options :]], 1), state


def exploring(policy=None, random_steps=0, **settings):
    return Exploration(NoiseConfig(**settings), policy or Fixed(), np.random.default_rng(0), random_steps)


@pytest.mark.parametrize("steps", [64, 33])
@pytest.mark.parametrize("beta", [0, 0.5, 1, 2])
def test_every_step_is_standard_normal_and_power_falls_with_frequency(steps, beta):
    weights = colored(np.eye(steps), beta)  # what each white number adds to each step
    assert np.square(weights).sum(1) == pytest.approx(1)
    power = np.abs(np.fft.rfft(weights[:, 0])) ** 2
    assert power[1:] / power[1] == pytest.approx(np.arange(1.0, len(power)) ** -beta)


def test_the_noise_is_the_same_however_it_is_cut_and_after_a_restore():
    whole = exploring(noise_beta=1, noise_steps=10).policy.draw_noise(None, 37, 3)
    first, second = exploring(noise_beta=1, noise_steps=10), exploring(noise_beta=1, noise_steps=10)
    pieces = [first.policy.draw_noise(None, steps, 3) for steps in (1, 9, 13)]
    second.load_state_dict(first.state_dict())
    np.testing.assert_array_equal(np.concatenate([*pieces, second.policy.draw_noise(None, 14, 3)]), whole)
    assert len(np.unique(whole)) == whole.size


@pytest.mark.parametrize("beta", [0, 1])
def test_the_warm_up_is_uniform_over_what_is_allowed_and_then_ends(beta):
    rows, policy = 4000, exploring(Fixed((3,)), 8000, noise_beta=beta, noise_steps=50).policy
    masks = torch.tensor([[False, True, True]] * rows)
    first, second, third = (
        policy(None, masks, None, torch.tensor(x))[0].numpy() for x in policy.draw_noise(None, 3, rows)
    )
    for actions in (first, second):
        assert np.bincount(actions[:, 0].astype(int)) / rows == pytest.approx([0, 0.5, 0.5], abs=0.03)
        assert np.histogram(actions[:, 1], 5, (-1, 1))[0] / rows == pytest.approx([0.2] * 5, abs=0.03)
    assert (np.corrcoef(first[:, 1], second[:, 1])[0, 1] > 0.4) == bool(beta)
    assert abs(np.corrcoef(first[:, 0], second[:, 0])[0, 1]) < 0.05
    assert (third[:, 0].max(), third[:, 1].mean(), third[:, 1].std()) == pytest.approx((0, 5, 1), abs=0.05)


def test_what_it_cannot_shape_is_refused():
    class Own(Fixed):
        def draw_noise(self, rng, steps, rows):
            return np.zeros((steps, rows, 7), np.float32)

    with pytest.raises(InputError, match="real-valued"):
        exploring(Fixed((2,), 0), noise_beta=1)
    with pytest.raises(InputError, match="own kind"):
        exploring(Own(), noise_beta=1).policy.draw_noise(None, 1, 1)


def test_the_log_probabilities_of_ppo_are_those_of_its_correlated_actions(tmp_path):
    batches = []

    class Kept(PolicyGradient):
        def prepare(self, rollout):
            batches.append(batch := super().prepare(rollout))
            return batch

    config = TINY["pg"] | {
        "num_envs": 64,
        "rollout_steps": 32,
        "minibatch_size": 2048,
        "noise_beta": 1,
        "noise_steps": 32,
    }
    trained("ppo", partial(RandomEnv, VECTOR, Box(-1, 1, (2,))), tmp_path, 2048, config, trainer=Kept, accel=False)
    (batch,) = batches
    means, log_stds = np.split(batch.distributions, 2, 1)
    noise = (batch.actions - means) / np.exp(log_stds)
    assert batch.log_probs == pytest.approx((-(noise**2) / 2 - log_stds - np.log(2 * np.pi) / 2).sum(1), abs=1e-4)
    assert (noise.mean(), noise.std()) == pytest.approx((0, 1), abs=0.1)
    assert np.corrcoef(noise[:-64].ravel(), noise[64:].ravel())[0, 1] > 0.4


def test_a_warm_up_on_discrete_actions_obeys_masks(tmp_path):
    env = partial(RandomEnv, VECTOR, Discrete(3), True)

    class Biased(SAC):
        def step(self):
            self.network.actor.head.outputs.bias.data[0] = 100
            return super().step()

    config = TINY["sac"] | {"random_steps": 600, "learning_starts": 601, "buffer_size": 600}
    batch = trained("sac", env, tmp_path, 600, config, trainer=Biased, accel=False).replay.sample(6000)
    assert np.take_along_axis(batch.masks, batch.actions, 1).all()
    assert np.bincount(batch.actions.ravel()) / 6000 == pytest.approx([1 / 3] * 3, abs=0.07)


def test_workers_that_act_for_themselves_explore_alike(tmp_path):
    trainer = trained("td3", "Pendulum-v1", tmp_path, 8, accel=False)
    context, found = trainer.context, []
    for workers in (0, 2):
        policy = exploring(trainer.network, 8, noise_beta=1).policy
        given = policy, context.accel, np.random.default_rng(0)
        if workers:
            collector = RemoteCollector(context.envs, 2, *given, InlineExecutor(), workers)
        else:
            collector = LocalCollector(context.envs.open(range(2)), *given)
        with contextlib.closing(collector):
            found.append([collector.collect(3).actions.copy() for _ in range(3)])
    np.testing.assert_array_equal(*found)

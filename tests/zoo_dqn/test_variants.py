"""The losses of QR-DQN, Rainbow and PQN, against the same arithmetic in loops."""

import copy
import itertools

import numpy as np
import pytest
import torch
from torch import nn, tensor

import zoo_core
from actor_critic_worlds import Uneven
from tiny_runs import TINY, lines_of, tiny_run, trained
from zoo_core.api import ActionLayout, InputError, NetworkConfig, ObservationLayout, Part, Spaces
from zoo_core.experience import LocalCollector
from zoo_core.nets import Torso
from zoo_dqn.config import RainbowConfig
from zoo_dqn.rainbow import NoisyLinear, RainbowPolicy, place_atoms

SPACES = Spaces(ObservationLayout((Part("x", (2,)),)), ActionLayout((3,), masked=True))


def before_an_update(algorithm, folder, **changes):
    """A trainer whose two networks choose differently, with its next batch and that batch's network inputs."""
    trainer = trained(algorithm, Uneven, folder, 54, TINY[algorithm] | {"batch_size": 24} | changes, accel=False)
    generator = torch.Generator().manual_seed(0)
    for values in (trainer.target_parameters.values, trainer.optimizer.parameters.values):
        values.copy_(torch.randn(values.shape, generator=generator))
    batch = copy.deepcopy(trainer.replay).sample(24, trainer.context.progress)
    assert not batch.successor_masks.all()
    assert 0 < (batch.discounts == 0).sum() < 24
    return (
        trainer,
        batch,
        *(trainer.network.normalizer(tensor(each)) for each in (batch.observations, batch.successors)),
    )


@pytest.mark.parametrize("double", [True, False])
def test_qr_dqn_regresses_each_quantile_on_each_target(double, tmp_path):
    trainer, batch, inputs, next_inputs = before_an_update("qr-dqn", tmp_path, double=double)
    with torch.no_grad():
        quantiles, next_quantiles = trainer.network.q.quantiles(inputs), trainer.target.quantiles(next_inputs)
        scores = (trainer.network.q if double else trainer.target)(next_inputs)
    losses, errors = np.zeros(24), np.zeros(24)
    for row in range(24):
        best = np.where(batch.successor_masks[row], scores[row], -np.inf).argmax()
        targets = batch.returns[row] + batch.discounts[row] * next_quantiles[row, best].numpy()
        own = quantiles[row, batch.actions[row, 0]].numpy()
        errors[row] = own.mean() - targets.mean()
        for (level, quantile), target in itertools.product(zip((1 / 6, 3 / 6, 5 / 6), own, strict=True), targets):
            size = abs(target - quantile)
            losses[row] += abs(level - (target < quantile)) * (size**2 / 2 if size < 1 else size - 0.5) / 9
    loss, _, found, _ = trainer.update(1e-3)
    assert loss == pytest.approx(np.mean(batch.weights * losses), rel=1e-4)
    assert found == pytest.approx(errors, abs=1e-4)


@pytest.mark.parametrize(("categorical", "noisy", "double"), [(1, 1, 1), (1, 0, 0), (0, 1, 0), (0, 0, 1)])
def test_rainbow_with_each_part_switched(categorical, noisy, double, tmp_path):
    parts = {"categorical": categorical, "noisy": noisy, "double": double, "dueling": double, "huber_delta": 1e6}
    trainer, batch, inputs, next_inputs = before_an_update(
        "rainbow", tmp_path, **parts, v_min=-2, v_max=6, atom_spacing="even"
    )
    q, atoms = trainer.network.q, np.arange(-2, 7, 2)
    noise = tensor(copy.deepcopy(trainer.rng).standard_normal((3, trainer.network.noise_size), np.float32))
    live, choosing, targeting = noise if noisy else (None,) * 3
    with torch.no_grad():
        outputs, next_outputs = q.outputs(inputs, live), trainer.target.outputs(next_inputs, targeting)
        scores = q(next_inputs, choosing) if double else trainer.target(next_inputs, targeting)
    errors = np.zeros(24)
    for row in range(24):
        own = outputs[row, batch.actions[row, 0]]
        following = next_outputs[row, np.where(batch.successor_masks[row], scores[row], -np.inf).argmax()]
        if not categorical:
            errors[row] = own.item() - batch.returns[row] - batch.discounts[row] * following.item()
            continue
        target = np.zeros(6)
        for atom, chance in zip(atoms, following.softmax(0).tolist(), strict=True):
            lower, rest = divmod((np.clip(batch.returns[row] + batch.discounts[row] * atom, -2, 6) + 2) / 2, 1)
            target[int(lower) : int(lower) + 2] += chance * (1 - rest), chance * rest
        errors[row] = sum(p * (np.log(p) - log) for p, log in zip(target[:5], own.log_softmax(0), strict=True) if p)
    loss, _, found, _ = trainer.update(1e-3)
    assert found == pytest.approx(errors, rel=1e-3, abs=1e-4)
    assert loss == pytest.approx(np.mean(batch.weights * (errors if categorical else errors**2 / 2)), rel=1e-4)
    assert ("train/epsilon" in lines_of(tmp_path)[0]) != noisy


def test_a_noisy_layer_on_literals():
    layer = NoisyLinear(2, 1, 1.0, 0.5)
    layer.load_state_dict(
        {"mean.weight": tensor([[1.0, 2.0]]), "mean.bias": tensor([3.0])}
        | {"weight_sigma": tensor([[0.5, 1.0]]), "bias_sigma": tensor([2.0])}
    )
    inputs, noise = tensor([[1.0, 10.0]]), tensor([4.0, -1.0, 9.0])  # the factors are 2 and -1 in, and 3 out
    assert layer(inputs, None).item() == 24
    assert layer(inputs, noise).item() == layer(inputs, noise[None]).item() == (1 + 3) + (2 - 3) * 10 + (3 + 6)


def test_noisy_layers_explore_among_the_allowed_actions_and_evaluation_does_not():
    policy = RainbowPolicy(RainbowConfig(), SPACES)
    inputs = torch.ones(200, 2), tensor([True, False, True]).expand(200, 3), torch.zeros(200, 0)
    noise = tensor(policy.draw_noise(np.random.default_rng(0), 1, 200)[0])
    assert policy(*inputs, noise)[0].unique().tolist() == [0, 2]
    assert len(policy(*inputs, None)[0].unique()) == 1


def test_atoms_span_their_range():
    atoms = place_atoms(RainbowConfig(atoms=5, v_min=-np.sinh(4), v_max=np.sinh(4)))
    assert atoms.tolist() == pytest.approx(np.sinh([-4, -2, 0, 2, 4]))
    with pytest.raises(InputError, match="v_max=-5 must be well above v_min=0"):
        RainbowConfig.parse({"v_min": 0, "v_max": -5}, "rainbow")


@pytest.mark.parametrize(("v_max", "warnings"), [(0.5, 1), (1000, 0)])
def test_rainbow_says_when_returns_pass_its_atoms(v_max, warnings, tmp_path, caplog):
    config = TINY["rainbow"] | {"v_min": 0, "v_max": v_max, "train_every": 64}
    trained("rainbow", Uneven, tmp_path, 512, config, accel=False)
    assert caplog.text.count("Widen that range") == warnings


def test_pqn_sums_lambda_returns_over_masks_and_both_kinds_of_ending(tmp_path):
    config = TINY["pqn"] | {"gamma": 0.9, "q_lambda": 0.6, "learning_rate": 0.1}
    trainer = trained("pqn", Uneven, tmp_path, 32, config, accel=False)
    trainer.network.q.head.bias.data[2] += 5  # the best action is the one that is often forbidden
    context = trainer.context
    rollout = LocalCollector(context.envs.open([0, 1]), trainer.network, context.accel, trainer.rng).collect(19)
    assert rollout.terminated[:-1].any()
    assert rollout.truncated[:-1].any()
    expected = np.zeros((19, 2))
    for step, row in itertools.product(reversed(range(19)), range(2)):
        q = trainer.values(tensor(rollout.successors[step, row][None]))[0]
        future = q[rollout.successor_masks[step, row]].max().item()
        if step < 18 and not rollout.truncated[step, row]:
            future = 0.4 * future + 0.6 * expected[step + 1, row]
        expected[step, row] = rollout.rewards[step, row] + (0 if rollout.terminated[step, row] else 0.9 * future)
    assert trainer.lambda_returns(rollout) == pytest.approx(expected, abs=1e-4)

    observations, actions = tensor(rollout.observations[0]), tensor(rollout.actions[0])
    returns = trainer.values(observations).gather(1, actions)[:, 0] + tensor([3.0, 100.0])
    assert trainer.loss(observations, actions, returns, tensor([2.0, 0.0]))[0].item() == pytest.approx(4.5)


def test_layer_norm_goes_inside_a_built_in_encoder_and_after_any_other():
    def layers(layout, **settings):
        torso = Torso(layout, NetworkConfig(**settings), layer_norm=True)
        torso(torch.ones(2, *layout.shape)).sum().backward()
        return " ".join(type(each).__name__ for each in torso.modules() if not list(each.children()))

    image = ObservationLayout((Part("x", (1, 5, 5)),))
    assert layers(image, convs=[[2, 3, 1]], hidden=[4]) == "Conv2d ChannelNorm ReLU Linear LayerNorm ReLU"
    assert layers(SPACES.observation) == "Linear LayerNorm Tanh Linear LayerNorm Tanh"
    assert layers(SPACES.observation, encoder=nn.Sequential(nn.Linear(2, 3), nn.ReLU())) == "Linear ReLU LayerNorm"


@pytest.mark.parametrize("change", [{"v_min": -5}, {"v_max": 5}, {"atom_spacing": "even"}, {"noise_sigma": 0.1}])
def test_rainbow_takes_new_atoms_or_noise_in_a_new_run_and_refuses_them_on_a_resume(change, tmp_path):
    def start(name, **settings):
        config = TINY["rainbow"] | settings.pop("config", {})
        return trained("rainbow", "CartPole-v1", tmp_path / name, 8, config, accel=False, **settings).network.q

    old, fresh = start("old"), start("fresh", config=change)
    tuned = start("tuned", config=change, init_from=tmp_path / "old", seed=1)
    assert torch.equal(tuned.head.mean.weight, old.head.mean.weight)
    assert torch.equal(tuned.atoms, fresh.atoms)
    assert torch.equal(tuned.head.bias_sigma, fresh.head.bias_sigma)
    tiny_run(tmp_path / "stopped", "rainbow", steps=8)
    with pytest.raises(InputError, match=f"{next(iter(change))} only sets"):
        zoo_core.resume(tmp_path / "stopped", steps=16, config=change)

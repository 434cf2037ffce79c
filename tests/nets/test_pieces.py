import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.distributions import Categorical, Normal, kl_divergence

from zoo_core.api import ActionLayout, InputError, NetworkConfig, ObservationLayout, Part
from zoo_core.envs.observations import ObservationCodec
from zoo_core.nets import ActionDistribution, Memory, Normalizer, Torso

VECTOR = ObservationLayout((Part("observation", (3,)),))
PICTURE = ObservationLayout((Part("observation", (4, 84, 84), "uint8"),))


@pytest.mark.parametrize(("choices", "reals"), [((3,), 0), ((2, 2), 0), ((2, 4), 0), ((), 1), ((), 2), ((3, 2), 2)])
def test_distributions_equal_pytorchs(choices, reals):
    torch.manual_seed(0)
    layout = ActionLayout(choices, (True,) * reals)

    def pair():
        outputs, log_std = torch.randn(5, layout.options + reals), torch.randn(reals)
        *logits, means = outputs.split([*choices, reals], 1)
        twins = [Categorical(logits=x) for x in logits] + [Normal(means[:, i], log_std[i].exp()) for i in range(reals)]
        return ActionDistribution(layout, outputs, log_std), twins

    (ours, twins), (other, other_twins) = pair(), pair()
    actions = ours.sample(torch.randn(5, layout.options + reals))
    assert (actions.shape, actions.dtype) == ((5, layout.width), getattr(torch, layout.dtype))
    torch.testing.assert_close(ours.log_prob(actions), sum(t.log_prob(actions[:, i]) for i, t in enumerate(twins)))
    torch.testing.assert_close(ours.entropy(), sum(twin.entropy() for twin in twins))
    unpacked = ActionDistribution.unpack(layout, ours.pack())
    torch.testing.assert_close(unpacked.kl(other), sum(map(kl_divergence, twins, other_twins)))
    torch.testing.assert_close(ours.sample(None).float(), torch.stack([twin.mode.float() for twin in twins], 1))


def test_sampling_follows_the_probabilities_and_the_mask():
    logits = torch.tensor([1.0, 3.0, 99.0]).log().expand(20_000, 3)
    masks = torch.tensor([True, True, False]).expand(20_000, 3)
    distribution = ActionDistribution(ActionLayout((3,)), logits, logits, masks)
    noise = torch.from_numpy(np.random.default_rng(0).gumbel(size=(20_000, 3))).float()
    counts = distribution.sample(noise).ravel().bincount(minlength=3)
    assert counts[2] == 0
    assert counts[0] / 20_000 == pytest.approx(0.25, abs=0.01)
    assert distribution.entropy()[0] == pytest.approx(0.5623, abs=1e-4)


@settings(max_examples=25)
@given(st.integers(1, 6), st.integers(1, 3), st.integers(0, 999), st.sampled_from(["lstm", "gru"]))
def test_unrolling_equals_stepping(steps, rows, seed, cell):
    torch.manual_seed(seed)
    memory = Memory(2, 3, cell)
    inputs, first = torch.randn(steps, rows, 2), torch.randn(rows, memory.state_size)
    for parameter in memory.parameters():
        parameter.detach().normal_()
    resets = torch.rand(steps, rows) < 0.3
    state, outputs = first, []
    for t in range(steps):
        output, state = memory(inputs[t], state)
        state = state * ~resets[t, :, None]
        outputs.append(output)
    torch.testing.assert_close(memory.unroll(inputs.flatten(0, 1), first, resets), torch.cat(outputs))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_normalizer_merges_exactly_and_leaves_flags_alone(dtype):
    normalizer = Normalizer(ObservationLayout((Part("x", (1,)), Part("flag", (1,), categorical=True))))
    values = np.float32([[1000, 1], [1002, 0], [1004, 0], [1006, 1]])
    for batch in (values[:1], values[:0], values[1:]):
        normalizer.update(batch.astype(dtype))
    expected = np.stack([np.array([-3, -1, 1, 3]) / np.sqrt(5), values[:, 1]], 1)
    np.testing.assert_allclose(normalizer(torch.from_numpy(values)), expected, rtol=1e-6)


def test_an_image_of_floats_is_divided_by_its_bound():
    layout = ObservationCodec(spaces.Box(0, 255, (8, 8, 1))).layout
    assert Torso(layout, NetworkConfig(encoder=nn.Flatten()))(torch.full((1, 1, 8, 8), 51.0)).unique() == 0.2


def test_bytes_are_scaled_without_wrapping():
    torso = Torso(ObservationLayout((Part("ram", (3,), "uint8"),)), NetworkConfig(encoder=nn.Identity()))
    assert torso(torch.tensor([[0, 128, 255]], dtype=torch.uint8)).tolist() == [[-1, 0, 127 / 128]]


@pytest.mark.parametrize(
    ("layout", "settings", "size", "weights"),
    [
        (VECTOR, {}, 64, 4 * 64 + 65 * 64),
        (VECTOR, {"hidden": []}, 3, 0),
        (VECTOR, {"encoder": lambda layout: nn.Linear(layout.shape[0], 7)}, 7, 28),
        (PICTURE, {"encoder": "nature-cnn"}, 512, 1_684_128),
        (PICTURE, {"convs": [[2, 84, 1]], "hidden": [5]}, 5, 2 * (4 * 84 * 84 + 1) + 15),
    ],
)
def test_encoder_settings(layout, settings, size, weights):
    torso = Torso(layout, NetworkConfig(**settings))
    assert (torso.size, sum(p.numel() for p in torso.parameters())) == (size, weights)


@pytest.mark.parametrize(
    ("layout", "settings", "message"),
    [
        (VECTOR, {"encoder": "nature-cnn"}, "needs an image"),
        (VECTOR, {"encoder": "mpl"}, "Did you mean 'mlp'"),
        (VECTOR, {"encoder": nn.Linear(9, 2)}, r"fails on a tensor \[2, 3\]"),
        (VECTOR, {"hidden": [10**13]}, "GB of memory is free"),
        (PICTURE, {"encoder": nn.Identity()}, "nn.Flatten"),
        (PICTURE, {"convs": [[8, 99, 1]]}, "do not fit an image of 84 by 84"),
    ],
)
def test_a_bad_encoder_gets_one_message(layout, settings, message):
    with pytest.raises(InputError, match=message):
        Torso(layout, NetworkConfig(**settings))

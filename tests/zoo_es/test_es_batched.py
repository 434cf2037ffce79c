"""The batched network against its naive twin: the policy's own forward, one member at a time."""

import numpy as np
import pytest
import torch

from zoo_core.api import ActionLayout, ObservationLayout, Part, Spaces
from zoo_es.batched import BatchedPolicy
from zoo_es.config import ESConfig
from zoo_es.policy import EvolvedPolicy

VECTOR, BYTES, IMAGE = Part("v", (5,)), Part("b", (3,), "uint8"), Part("i", (1, 6, 6), "uint8")
MIXED = ActionLayout(choices=(3, 2), bounded=(True, False), masked=True)
ROWS = 13


def half_frozen():
    encoder = torch.nn.Sequential(torch.nn.Linear(5, 4), torch.nn.Tanh(), torch.nn.Linear(4, 4))
    encoder[0].requires_grad_(False)
    return encoder


@pytest.mark.parametrize(
    ("parts", "action", "settings"),
    [
        ([VECTOR], ActionLayout(choices=(4,)), {"hidden": ()}),
        ([VECTOR], ActionLayout(bounded=(True,) * 3), {"hidden": (67, 33)}),
        ([VECTOR], MIXED, {"normalize_observations": False}),
        *(([VECTOR], MIXED, {"activation": name}) for name in ("relu", "elu", "gelu", "silu")),
        ([VECTOR, Part("flags", (2,), categorical=True)], MIXED, {}),
        ([BYTES, Part("more", (2,), "uint8")], MIXED, {}),
        ([VECTOR, BYTES], MIXED, {}),
        ([VECTOR, IMAGE], MIXED, {"hidden": (8,)}),
        ([VECTOR], MIXED, {"encoder": half_frozen}),
    ],
)
def test_each_row_acts_as_its_member_would_alone_whatever_the_batch(parts, action, settings):
    torch.manual_seed(0)
    rng, layout = np.random.default_rng(0), ObservationLayout(tuple(parts))
    policy = EvolvedPolicy(ESConfig(action_noise=0.3, **settings), Spaces(layout, action))
    observations = rng.integers(256, size=(ROWS, *layout.shape)).astype(layout.dtype)
    if VECTOR in parts:
        observations.view(np.float32)[:, :5] = rng.normal(1, 2, (ROWS, 5))
    batched = BatchedPolicy(policy)
    policy.normalizer.update(observations[:2])  # so few that others are clipped
    batched.normalize_by(policy.normalizer.shift.numpy(), policy.normalizer.scale.numpy())
    weights = policy.vector() + 0.1 * rng.standard_normal((4, len(policy.vector())), np.float32)
    masks = (rng.random((ROWS, 5)) < 0.5) | [False, True, False, False, True] if action.masked else None
    inputs = (rng.integers(4, size=ROWS), observations, masks, policy.draw_noise(rng, 1, ROWS)[0])

    together = batched.act(weights, *inputs)
    assert together.dtype == action.dtype
    for row in range(ROWS):
        member, *own = (None if column is None else column[row : row + 1] for column in inputs)
        np.testing.assert_array_equal(batched.act(weights, member, *own)[0], together[row])
        policy.set_vector(weights[member[0]])
        observation, mask, noise = (None if column is None else torch.tensor(column) for column in own)
        with torch.no_grad():
            expected, _ = policy(observation, mask, torch.zeros(1, 0), noise)
        np.testing.assert_allclose(together[row], expected[0], rtol=1e-4, atol=1e-5)

"""A stored policy computes what it did, which a poor policy's return alone cannot show."""

import numpy as np
import pytest

import zoo_core
from release.stored import FORMATS, agent_actions, network_outputs, read

EVERY_POLICY = pytest.mark.parametrize(
    ("file", "stored"),
    [
        pytest.param(folder / name, stored, id=f"{folder.name}/{name}")
        for folder in FORMATS
        for name, stored in read(folder / "outputs.json").items()
    ],
)


def differing_outputs(agent, stored):
    found = network_outputs(stored["algorithm"], agent, stored["observations"])
    return [name for name, value in stored["outputs"].items() if not np.allclose(found[name], value, 1e-4, 1e-6)]


@EVERY_POLICY
def test_a_policy_gives_its_stored_outputs(file, stored):
    agent = zoo_core.load_policy(file, trust_code=True)
    assert differing_outputs(agent, stored) == []
    actions = agent_actions(agent, stored["observations"])
    np.testing.assert_allclose(actions, stored["agent_actions"], rtol=1e-4, atol=1e-6)


@EVERY_POLICY
def test_the_stored_outputs_show_any_misloaded_matrix(file, stored):
    agent = zoo_core.load_policy(file, trust_code=True)
    matrices = {name: weights.detach() for name, weights in agent.policy.named_parameters() if weights.ndim > 1}
    assert matrices
    for name, weights in matrices.items():
        weights.neg_()
        assert differing_outputs(agent, stored), name
        weights.neg_()

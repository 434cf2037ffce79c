"""A policy of format 1 computes what it did, which a poor policy's return alone cannot show."""

import numpy as np
import pytest

import zoo_core
from release.stored import FIXTURES, network_outputs, read

STORED = read(FIXTURES / "outputs.json")


def differing_outputs(policy, stored):
    found = network_outputs(stored["algorithm"], policy, stored["observations"])
    return [name for name, value in stored["outputs"].items() if not np.allclose(found[name], value, 1e-4, 1e-6)]


@pytest.mark.parametrize("file", STORED)
def test_a_policy_gives_its_stored_outputs(file):
    agent, stored = zoo_core.load_policy(FIXTURES / file), STORED[file]
    assert differing_outputs(agent.policy, stored) == []
    actions = [agent.act(np.float32(observation)) for observation in stored["observations"]]
    np.testing.assert_allclose(actions, stored["agent_actions"], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("file", STORED)
def test_the_stored_outputs_show_any_misloaded_matrix(file):
    policy = zoo_core.load_policy(FIXTURES / file).policy
    matrices = {name: weights.detach() for name, weights in policy.named_parameters() if weights.ndim > 1}
    assert matrices
    for name, weights in matrices.items():
        weights.neg_()
        assert differing_outputs(policy, STORED[file]), name
        weights.neg_()

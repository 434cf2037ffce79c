import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from executors.toy_envs import Walk
from tiny_runs import TINY, lines_of, trained
from zoo_a3c.impala import IMPALA
from zoo_core.api import InputError
from zoo_core.experience import generalized_advantages, vtrace


def after_a_run(folder, look, config=None):
    """Calls `look(trainer)` while the environments are still open."""

    class Looking(IMPALA):
        def close(self):
            look(self)

    trained("impala", Walk, folder, 64, config, trainer=Looking, accel=False)


def test_vtrace_on_two_steps_worked_by_hand():
    log_ratios, rewards = np.log([[0.5], [4]]), [[1], [2]]
    targets, advantages = vtrace(log_ratios, rewards, [[10], [20]], [[20], [30]], False, False, 0.5, rho_clip=2)
    assert_allclose(targets, [[10 + 0.5 * 1 + 0.5 * 0.5 * -6], [20 + 2 * -3]])
    assert_allclose(advantages, [[0.5 * (1 + 0.5 * 14 - 10)], [2 * -3]])


@settings(max_examples=30)
@given(st.integers(1, 8), st.integers(0, 999))
def test_vtrace_equals_its_definition_and_on_policy_equals_gae(steps, seed):
    rng = np.random.default_rng(seed)
    log_ratios, rewards, values, following = rng.normal(size=(4, steps, 2)).astype(np.float32)
    terminated, truncated = rng.random((2, steps, 2)) < 0.25
    ratios, errors, expected = np.exp(log_ratios), rewards + 0.9 * following * ~terminated - values, values.copy()
    for start, row in np.ndindex(steps, 2):
        for t in range(start, steps):
            carried = np.prod(0.9 * 0.8 * np.minimum(ratios[start:t, row], 0.7))
            expected[start, row] += carried * min(ratios[t, row], 1.5) * errors[t, row]
            if terminated[t, row] or truncated[t, row]:
                break
    rest = rewards, values, following, terminated, truncated, 0.9
    assert_allclose(vtrace(log_ratios, *rest, trace_lambda=0.8, rho_clip=1.5, c_clip=0.7)[0], expected, atol=1e-5)
    assert_allclose(vtrace(0, *rest, trace_lambda=0.8)[1], generalized_advantages(*rest, 0.8), atol=1e-5)


@pytest.mark.parametrize("memory", [None, "lstm", "gru"])
def test_with_no_lag_the_learner_finds_what_the_actor_found(memory, tmp_path):
    def look(trainer):
        def value(observations, states):
            steps = zip(torch.from_numpy(observations), torch.from_numpy(states), strict=True)
            return np.stack([trainer.network.value(*step).detach() for step in steps])

        rollout = trainer.collector.collect(8)
        assert rollout.truncated[:-1].any()
        log_probs, values, next_values = trainer.estimate(rollout)
        assert_allclose(log_probs, rollout.extras["log_prob"], atol=1e-5)
        assert_allclose(values, value(rollout.observations, rollout.states), atol=1e-5)
        going_on = ~rollout.terminated
        assert_allclose(next_values[going_on], value(rollout.successors, rollout.successor_states)[going_on], atol=1e-5)

    changes = {"deterministic": False, "recurrent": bool(memory), "memory": memory, "num_envs": 4}
    after_a_run(tmp_path, look, TINY["impala"] | changes)
    assert max(line["train/policy_shift"] for line in lines_of(tmp_path)) < 1e-6


def test_a_step_that_the_learner_would_never_take_teaches_it_nothing(tmp_path):
    def look(trainer):
        def from_a_surer_actor(steps):
            rollout = collect(steps)
            rollout.extras["log_prob"] += 50
            return rollout

        reports.append(trainer.step().metrics)
        collect, trainer.collector.collect = trainer.collector.collect, from_a_surer_actor
        reports.append(trainer.step().metrics)

    reports = []
    after_a_run(tmp_path, look)
    usual, unlikely = ([abs(metrics["value_loss"]), abs(metrics["policy_loss"])] for metrics in reports)
    assert min(usual) > 1e-3
    assert max(unlikely) < 1e-9


def test_clips_under_which_vtrace_need_not_converge_are_refused(tmp_path):
    with pytest.raises(InputError, match="c_clip to be at most rho_clip"):
        trained("impala", Walk, tmp_path, 64, {"c_clip": 2})

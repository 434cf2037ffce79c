"""A burst in machine code gives the bits of the same update repeated in Python, or stays in Python."""

import copy
import logging
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from numba import njit
from torch import nn

from zoo_core.accel import Accelerator
from zoo_core.accel.bursts import (
    Minibatches,
    advance,
    burst_step,
    current,
    every,
    launch,
    standard_normal,
    stop_above,
)
from zoo_core.api import InputError, RunError
from zoo_core.nets import Adam, hard_update, polyak_update, target_network


class Regression:
    """Everything that an update can change, made twice alike for each test."""

    def __init__(self, dropout=0.0):
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Linear(3, 7), nn.Tanh(), nn.Dropout(dropout), nn.Linear(7, 1))
        self.target, self.target_parameters = target_network(self.net)
        self.optimizer = Adam(self.net.parameters(), max_grad_norm=1.0)
        self.gradient = Accelerator().gradient(self.loss, self.optimizer.parameters)
        self.rng = np.random.default_rng(0)
        self.updates, self.rate, self.scale, self.log = 0, 0.01, 1.0, []

    def loss(self, inputs, targets=None):
        errors = self.net(inputs)[:, 0] - (inputs.sum(1) if targets is None else targets)
        return errors.square().mean(), {"errors": errors, "gap": (self.target[0].bias - self.net[0].bias).sum()}

    def update(self, rate=0.01):
        loss, figures = self.gradient(standard_normal(self.rng, (5, 3)))
        return loss, figures, self.optimizer.step(rate)

    def state(self):
        tensors = [*self.net.parameters(), *self.target.parameters(), torch.get_rng_state()]
        return [each.detach().numpy() for each in tensors], self.optimizer.state_dict(), self.rng.random(), self.log


def compare(kind, drive, **options):
    """Gives how many turns ran in machine code, after checking results and state against the Python loop's."""
    outcomes = []
    for enabled in (False, True):
        owner = kind(**options)
        burst = Accelerator(enabled).burst(owner.update)
        results = drive(owner, burst)
        outcomes.append((results, owner.state(), owner.updates))
    np.testing.assert_equal(*outcomes)
    assert repr(outcomes[0][0]) == repr(outcomes[1][0])  # the types too
    return burst.compiled_turns


def in_bursts(owner, burst):
    return [burst(count, 0.01 / (1 + count)) for count in (1, 7, 0, 30, 1, 1, 80)]


def test_gradient_step_draws_and_metrics():
    assert compare(Regression, in_bursts) > 100


def test_calls_to_pytorch_inside_a_burst():
    assert compare(Regression, in_bursts, dropout=0.3) > 100


def test_counters_target_updates_and_current_values():
    class Delayed(Regression):
        def update(self):
            result = super().update(current(self, "rate"))
            count, networks = advance(self, "updates"), (self.target_parameters, self.optimizer.parameters)
            every(count, 50, hard_update, *networks)
            every(count, 3, polyak_update, *networks, 0.25)
            every(count, 4, self.second_step)
            return result, count

        def second_step(self):
            super().update(0.001)

    def drive(owner, burst):
        results = []
        for owner.rate in (0.01, 0.02, 0.005, 0.001):
            results += burst(40)
            owner.updates += 1
        return results

    assert compare(Delayed, drive) > 100


def test_a_series_gives_the_metrics_of_all_its_bursts():
    class Logged(Regression):
        def update(self, rate):
            loss, figures, norm = super().update(rate)
            return {"loss": loss, **figures, "norm": norm, "count": advance(self, "updates"), "constant": 2.0}

    def drive(owner, burst):
        results = []
        for rate in (0.01, 0.02, 0.03):
            series = burst.series(rate)
            for count in [1, 2, 0, 3] * 5:
                series(count)
                owner.log.append(owner.updates)
            results += burst(2, 0.001)
            series(1)
            results.append(series.metrics())
            assert results[-1]["errors"].shape == (31, 5)
        return results

    assert compare(Logged, drive) > 85


class FromMinibatches(Regression):
    limit = np.inf

    def update(self, minibatch, rate):
        inputs, _, targets = minibatch
        loss, _ = self.gradient(inputs, targets)
        stop_above(loss, self.limit)
        return self.optimizer.step(rate)


def epochs(owner, burst, spoiled_from=99):
    rng, results = np.random.default_rng(1), []
    for epoch in range(20):
        inputs = rng.random((43, 3), np.float32)
        targets = inputs.sum(1)
        targets[0] += 1000 * (epoch >= spoiled_from)
        results.append(burst(Minibatches.shuffled((inputs, None, targets), 8, rng), 0.01))
    return results


def test_minibatches_of_two_sizes():
    assert compare(FromMinibatches, epochs) > 90


def test_stopping_early_leaves_out_the_rest_of_the_turn():
    class Limited(FromMinibatches):
        limit = 100.0

    def drive(owner, burst):
        results = epochs(owner, burst, spoiled_from=10)
        assert [len(each) == 6 for each in results] == [True] * 10 + [False] * 10
        assert owner.optimizer.state_dict()["steps"] == sum(map(len, results))
        return results

    assert compare(Limited, drive) > 50


def test_shuffled_minibatches_hold_each_row_once():
    minibatches = Minibatches.shuffled((np.arange(7), None), 3, np.random.default_rng(0))
    rows = [each.tolist() for each, _ in minibatches]
    assert list(map(len, rows)) == [3, 3, 1]
    assert [row for each in rows for row in each] == np.random.default_rng(0).permutation(7).tolist()


@pytest.mark.parametrize(
    "change",
    [
        lambda owner: setattr(owner.optimizer, "max_grad_norm", 0.001),
        lambda owner: setattr(owner, "rng", np.random.default_rng(5)),
        lambda owner: setattr(owner, "optimizer", Adam(owner.optimizer.parameters, betas=(0.5, 0.5))),
        lambda owner: setattr(owner, "update", lambda rate: Regression.update(owner, 0.5)),
        lambda owner: owner.net[0].bias.requires_grad_(False),
        lambda owner: owner.net.__setitem__(1, nn.ReLU()),
        lambda owner: owner.net.zero_grad(),
        lambda owner: owner.optimizer.load_state_dict(Regression().optimizer.state_dict()),
    ],
)
def test_a_change_between_bursts_takes_effect(change):
    def drive(owner, burst):
        first = burst(40, 0.01)
        change(owner)
        return first + burst(60, 0.01)

    assert compare(Regression, drive) > 60


def test_a_step_alone_sees_the_gradients_of_a_backward_pass():
    class Stepping(Regression):
        def update(self):
            return self.optimizer.step(0.01)

    def drive(owner, burst):
        results = []
        for turn in range(30):
            (owner.optimizer if turn < 20 else owner.net).zero_grad()
            owner.loss(torch.full((2, 3), turn / 30))[0].backward()
            results += burst(1)
        return results

    assert compare(Stepping, drive) == 16


def remembers_its_argument(self, rate):
    self.scale = rate


def logs_now_and_then(self, rate):
    advance(self, "updates")
    if self.updates % 25 == 0:
        self.log.append(self.updates)


def branches_on_a_type(self, rate):
    if isinstance(rate, float):
        Regression.update(self)


def swallows_errors(self, rate):
    try:
        larger = rate > 0
    except Exception:
        larger = False
    if larger:
        Regression.update(self)


@pytest.mark.parametrize(
    "extra",
    [
        remembers_its_argument,
        logs_now_and_then,
        branches_on_a_type,
        swallows_errors,
        lambda self, rate: self.log.append(rate),
        lambda self, rate: self.rng.random(),
        lambda self, rate: self.net[0].bias.data.mul_(0.9),
        lambda self, rate: self.optimizer.step(rate * 2),
        lambda self, rate: every(advance(self, "updates"), 20, lambda: self.log.append(1)),
        lambda self, rate: every(advance(self, "updates"), 20, self.log.append, 1),
    ],
)
def test_an_update_that_does_more_than_call_steps_stays_in_python(extra, caplog):
    class Overridden(Regression):
        def update(self, rate):
            extra(self, rate)
            return super().update(rate)

    def drive(owner, burst):
        return [(burst(1, 0.01), owner.scale) for _ in range(70)]

    with caplog.at_level(logging.DEBUG, "zoo"):
        assert compare(Overridden, drive) == 0
    assert "Overridden.update is repeated in Python: it " in caplog.text


def test_divergence_in_the_middle_of_a_burst_raises_as_in_python():
    def drive(owner, burst):
        epochs(owner, burst)
        inputs, before = np.ones((40, 3), np.float32), owner.optimizer.state_dict()["steps"]
        inputs[20] = np.nan
        with pytest.raises(RunError, match="The gradient is not finite"):
            burst(Minibatches((inputs, None, inputs[:, 0]), [[np.arange(40).reshape(5, 8)] * 3]), 0.01)
        assert owner.optimizer.state_dict()["steps"] == before + 2

    assert compare(FromMinibatches, drive) > 90


def test_a_row_out_of_range_raises():
    def drive(owner, burst):
        epochs(owner, burst)
        inputs = np.ones((43, 3), np.float32)
        with pytest.raises(IndexError):
            burst(Minibatches((inputs, None, inputs[:, 0]), [[np.arange(20, 44).reshape(3, 8)] * 3]), 0.01)

    assert compare(FromMinibatches, drive) > 90


@njit(boundscheck=True)
def accumulate(totals, values, position, factor):
    totals[position] += factor * values[1, 2]


def test_numba_is_called_as_it_expects():
    totals, rng = np.zeros(2), np.random.default_rng(0)

    @burst_step
    def add(values, position):
        launch(accumulate, totals, values, position, 0.5)

    burst = Accelerator().burst(lambda position: add(standard_normal(rng, (2, 3)), position))
    burst(20, 1)
    expected = np.random.default_rng(0).standard_normal((20, 2, 3), np.float32)[:, 1, 2].astype(float).sum() / 2
    assert totals == pytest.approx([0, expected], rel=1e-12)
    assert burst.compiled_turns > 10


def test_a_compiled_function_still_checks_itself():
    owner = Regression()
    burst = Accelerator().burst(owner.update)
    burst(1000)
    assert burst.compiled_turns == 1000 - 4 - len([8, 16, 32, 64, 128, 256, 512])


def test_a_copy_updates_its_own_object():
    owner = Regression()
    owner.burst = Accelerator().burst(owner.update)
    owner.burst(10)
    before = owner.optimizer.state_dict()["steps"]
    for other in (copy.deepcopy(owner), pickle.loads(pickle.dumps(owner))):
        other.burst(10)
        assert (other.optimizer.state_dict()["steps"], owner.optimizer.state_dict()["steps"]) == (before + 10, before)


def test_an_argument_that_cannot_be_watched_is_refused():
    with pytest.raises(InputError, match="A burst cannot take a list"):
        Accelerator().burst(print)(1, [])


def test_the_example_in_the_docs_learns_in_machine_code():
    page, names = (Path(__file__).parents[2] / "docs/bursts.md").read_text(), {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert names["logs"][-1]["loss"] < 0.05
    assert names["burst"].compiled_turns > 140

import copy
import dataclasses
import os
import signal
from collections import Counter, defaultdict
from contextlib import closing

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_equal

from executors.toy_envs import Walk, breakable, source_of
from paced_workers import Odometer, Paced
from zoo_core.accel import Accelerator, FlatParameters
from zoo_core.api import ActorCriticConfig, InputError, RunError
from zoo_core.executors.process import ProcessExecutor
from zoo_core.experience import AsyncConfig, LocalCollector
from zoo_core.experience.asynchronous import pipelined
from zoo_core.experience.asynchronous.collector import InTurnCollector
from zoo_core.experience.asynchronous.first_come import FirstComeCollector
from zoo_core.experience.asynchronous.ordered import OrderedCollector
from zoo_core.nets import ActorCritic

COPIES = 5


class Settings(AsyncConfig, ActorCriticConfig):
    pass


class Learner:
    """A policy that changes after each batch, and keeps every version of itself."""

    def __init__(self, source=None, **config):
        torch.manual_seed(0)
        self.source, self.config = source or source_of(Odometer), Settings(hidden=(4,), recurrent_size=4, **config)
        self.policy = ActorCritic(self.config, self.source.spaces)
        self.flat, self.versions = FlatParameters(self.policy.parameters()), []

    def in_turn(self):
        arguments = self.policy, Accelerator(enabled=False), np.random.default_rng(1)
        return InTurnCollector(LocalCollector(self.source.open(range(COPIES)), *arguments), self.config.queue_size)

    def ahead(self, executor, workers=3):
        kind = OrderedCollector if self.config.deterministic else FirstComeCollector
        arguments = self.policy, Accelerator(enabled=False), np.random.default_rng(1), self.config
        return kind(self.source, COPIES, *arguments, executor, workers)

    def take(self, collector, *twins, steps=3):
        self.versions.append(copy.deepcopy(self.policy.state_dict()))
        rollout = collector.collect(steps)
        for twin in twins:
            assert_equal(dataclasses.asdict(twin.collect(steps)), dataclasses.asdict(rollout))
        self.flat.values.add_(torch.randn_like(self.flat.values), alpha=0.3)
        self.policy.normalizer.update(rollout.observations[-1])
        return rollout


def steps_by_row(batches):
    """The step counters that each row has shown, in order."""
    seen = defaultdict(list)
    for batch in batches:
        for column, row in enumerate(batch.origins):
            seen[row] += batch.observations[:, column, 1].tolist()
    return seen


def assert_no_step_is_missing(batches):
    for steps in steps_by_row(batches).values():
        assert steps == [n % 7 for n in range(len(steps))]


def test_a_batch_is_made_of_whichever_rollouts_come_first():
    learner, executor = Learner(), Paced()
    collector = learner.ahead(executor)
    batches = [learner.take(collector) for _ in range(20)]
    assert {batch.rewards.shape for batch in batches} == {(3, COPIES)}
    assert_no_step_is_missing(batches)
    assert sum(batch.env_steps for batch in batches) == 20 * 3 * COPIES
    seen = steps_by_row(batches)
    assert Counter(episode.row for batch in batches for episode in batch.episodes) == {
        row: len(steps) // 7 for row, steps in seen.items()
    }
    # Each worker has kept its own pace, and one copy of each version has served them all.
    for row, pace in ((0, 1), (1, 2.3), (3, 4.1)):
        assert len(seen[row]) / 3 == pytest.approx((executor.now - 2 * 4.1) / pace, abs=1.5)
    assert executor.broadcasts == 20
    assert collector.metrics()["async/workers"] == 3


def test_each_column_has_the_version_and_the_log_probabilities_that_it_was_made_with():
    learner = Learner(source_of(Walk), recurrent=True)
    collector, old = learner.ahead(Paced()), copy.deepcopy(learner.policy)
    batches = [learner.take(collector) for _ in range(8)]
    assert any(len(set(batch.versions)) > 1 for batch in batches)
    for batch in batches:
        for column, version in enumerate(batch.versions):
            old.load_state_dict(learner.versions[version])
            fields = batch.observations, batch.masks, batch.states, batch.actions
            *inputs, actions = (torch.from_numpy(each[:, column]) for each in fields)
            expected = old.assess(*inputs)[0].log_prob(actions).detach()
            assert_allclose(batch.extras["log_prob"][:, column], expected, atol=1e-5)


@pytest.mark.parametrize("queue_size", [1, 3])
def test_workers_wait_for_a_slow_learner_once_the_queue_is_full(queue_size):
    learner, executor = Learner(queue_size=queue_size), Paced()
    collector = learner.ahead(executor, COPIES)
    for _ in range(8):
        collector.metrics()
        learner.take(collector)
        executor.now += 1000
    figures = collector.metrics()
    assert (figures["async/queue"], figures["async/lag"]) == (queue_size, queue_size)
    assert figures["async/learner_waiting"] == 0


def test_a_rollout_past_the_largest_lag_is_dropped_and_its_steps_still_count(caplog):
    learner, executor = Learner(max_lag=3), Paced()
    executor.paces = {0: 1, 1: 1, 2: 5}
    collector = learner.ahead(executor)
    batches = [learner.take(collector, steps=1) for _ in range(40)]
    assert max(version - batch.versions.min() for version, batch in enumerate(batches)) == 3
    assert sum(batch.env_steps for batch in batches) > 40 * COPIES
    assert 3 in {episode.row for batch in batches[10:] for episode in batch.episodes}
    assert collector.metrics()["async/dropped"] > 0
    assert caplog.text.count("Raise `max_lag`") == 1


def test_a_dead_workers_replacement_carries_on_where_the_last_rollout_ended(monkeypatch, caplog):
    monkeypatch.setattr("zoo_core.experience.asynchronous.worker._SAVING_SHARE", np.inf)
    learner, executor = Learner(), Paced()
    collector = learner.ahead(executor)
    batches = [learner.take(collector) for _ in range(4)]
    collector.set_attr("level", 3)
    batches += [learner.take(collector) for _ in range(4)]
    executor.kill(1)
    later = [learner.take(collector) for _ in range(12)]
    assert "Worker 1 was killed. Replacing it (1 of 3)" in caplog.text
    assert 1 in later[-1].origins or 1 in later[-2].origins
    assert_no_step_is_missing(batches + later)
    collector.metrics()
    assert 1 <= collector.metrics()["async/lost_rollouts"] <= learner.config.queue_size
    assert collector.get_attr("level") == [3] * COPIES


def test_a_replacement_that_is_lost_before_it_has_started_gets_one_more_try(caplog):
    learner, executor = Learner(), Paced(restarts=1)
    executor.paces = {0: 1, 1: 1, 2: 20}
    collector = learner.ahead(executor)
    for retired in (False, False, True):
        executor.kill(2)
        learner.take(collector)
        assert ("goes on without it" in caplog.text) == retired


def test_the_run_goes_on_without_workers_that_cannot_be_replaced_until_none_is_left(caplog):
    learner, executor = Learner(), Paced(restarts=0)
    collector = learner.ahead(executor)
    learner.take(collector)
    executor.kill(0), executor.kill(2)
    batches = [learner.take(collector) for _ in range(5)]
    assert set(batches[-1].origins) == {1, 2}
    assert caplog.text.count("The run goes on without it") == 2
    collector.set_attr("level", 4)
    resumed = learner.ahead(Paced(), 2)
    resumed.load_state_dict(copy.deepcopy(collector.state_dict()))
    assert resumed.get_attr("level") == [4] * COPIES
    executor.kill(1)
    with pytest.raises(RunError, match="Worker 1 was killed, and its 0 replacements are used up"):
        [learner.take(collector) for _ in range(3)]


def test_a_hung_worker_is_done_without_until_a_call_needs_it(monkeypatch, caplog):
    monkeypatch.setattr(pipelined, "HUNG_SECONDS", 0)
    monkeypatch.setattr(pipelined, "_HUNG_ROLLOUTS", 0)
    learner, executor = Learner(max_lag=4), Paced()
    executor.paces = {}
    collector = learner.ahead(executor)
    learner.take(collector)
    executor.hang(2)
    for _ in range(8):
        collector.metrics()
        assert learner.take(collector).rewards.shape == (3, COPIES)
    assert collector.metrics()["async/workers"] == 2
    assert caplog.text.count("set --worker-deadline") == 1
    assert len(collector.state_dict()["env"]["copies"]) == COPIES
    assert collector.get_attr("level", copies=[4]) == [0]
    assert "Worker 2 kept a call waiting" in caplog.text


@pytest.mark.parametrize("workers", [1, 3])
def test_the_deterministic_mode_gives_the_rollouts_of_one_process_even_if_a_worker_dies(workers):
    learner, executor = Learner(source_of(Walk), deterministic=True, recurrent=True), Paced()
    alone, ahead = learner.in_turn(), learner.ahead(executor, workers)
    versions = [set(learner.take(alone, ahead).versions) for _ in range(5)]
    assert versions == [{0}, {0}, {0}, {1}, {2}]
    executor.kill(0)
    for _ in range(4):
        learner.take(alone, ahead)
    assert_equal(ahead.state_dict(), alone.state_dict())
    resumed = learner.ahead(Paced(), 2)
    resumed.load_state_dict(copy.deepcopy(ahead.state_dict()))
    for _ in range(4):
        learner.take(alone, ahead, resumed)


def test_the_deterministic_mode_cannot_do_without_a_worker():
    learner, executor = Learner(deterministic=True), Paced(restarts=0)
    collector = learner.ahead(executor)
    executor.kill(2)
    with pytest.raises(RunError, match="Worker 2 was killed"):
        learner.take(collector)


def test_rollouts_keep_one_length():
    collector = Learner().ahead(Paced())
    collector.collect(3)
    with pytest.raises(InputError, match="rollouts of 3 steps, and cannot give one of 4"):
        collector.collect(4)


@pytest.mark.slow
def test_real_processes_give_the_rollouts_of_one_process_through_a_crash(tmp_path, caplog):
    source, trigger = breakable(tmp_path)
    learner = Learner(source, deterministic=True, recurrent=True)
    with closing(ProcessExecutor()) as executor, closing(learner.ahead(executor, 1)) as ahead:
        alone = learner.in_turn()
        for turn in range(8):  # The orders and the answers are too large for a socket's buffer.
            learner.take(alone, ahead, steps=400)
            if turn == 2:
                trigger.write_text("exit")
    assert "exited with code 9" in caplog.text


class Reporting(Odometer):
    def pid(self):
        return os.getpid()


@pytest.mark.slow
def test_a_real_process_that_is_stopped_is_replaced_at_its_deadline(caplog):
    learner = Learner(source_of(Reporting))
    with closing(ProcessExecutor(deadline=3)) as executor, closing(learner.ahead(executor, 2)) as collector:
        learner.take(collector)
        stopped = collector.call("pid")[0]
        os.kill(stopped, signal.SIGSTOP)
        meanwhile = 0
        while "Replacing it" not in caplog.text:
            meanwhile += bool(learner.take(collector, steps=3))
        assert meanwhile > 10
        assert collector.call("pid")[0] != stopped
    assert "Worker 0 gave no answer within 3 s" in caplog.text

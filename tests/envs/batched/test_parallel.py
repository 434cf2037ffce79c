import os
import signal
from contextlib import closing

import gymnasium
import numpy as np
import psutil
import pytest
from numpy.testing import assert_equal

from executors.toy_envs import Walk, breakable, shown, source_of, trace
from zoo_core.api import RunError
from zoo_core.envs.batched.parallel import ParallelVectorEnv
from zoo_core.envs.batched.shares import split_rows
from zoo_core.executors.inline import InlineExecutor
from zoo_core.executors.process import ProcessExecutor


@pytest.fixture
def processes():
    with closing(ProcessExecutor()) as executor:
        yield executor


def started(env):
    env.reset()
    return env


def test_shares_are_even_consecutive_and_never_empty():
    assert split_rows(5, 2) == [slice(0, 2), slice(2, 5)]
    assert split_rows(2, 8) == [slice(0, 1), slice(1, 2)]


@pytest.mark.parametrize(
    ("env", "kind", "workers"),
    [
        (Walk, ProcessExecutor, 3),
        ("Pendulum-v1", ProcessExecutor, 2),
        (Walk, InlineExecutor, 9),
        (Walk, ProcessExecutor, 1),
    ],
)
def test_workers_change_no_result(env, kind, workers):
    source = source_of(env)
    local = started(source.open(range(5)))
    with closing(kind()) as executor:
        parallel = started(ParallelVectorEnv(source, 5, executor, workers))
        assert_equal(shown(parallel), shown(local))
        expected = trace(local, 210)
        assert any(episodes for episodes, _ in expected)
        assert_equal(trace(parallel, 210), expected)
        assert_equal(trace(started(parallel), 10), trace(started(local), 10))


def test_the_driver_is_one_of_the_workers(processes):
    before = psutil.Process().children()
    env = ParallelVectorEnv(source_of(Walk), 4, processes, 2)
    assert len(psutil.Process().children()) == len(before) + 1
    env.close()
    assert psutil.Process().children() == before


def test_a_checkpoint_does_not_depend_on_the_worker_count(processes):
    source = source_of(Walk)
    local, two = started(source.open(range(5))), started(ParallelVectorEnv(source, 5, processes, 2))
    trace(local, 13), trace(two, 13)
    assert_equal(two.state_dict(), local.state_dict())
    three = ParallelVectorEnv(source, 5, InlineExecutor(), 3)
    three.load_state_dict(two.state_dict())
    assert_equal(trace(three, 20), trace(local, 20))
    two.load_state_dict(local.state_dict())
    assert_equal(trace(started(two), 20), trace(started(local), 20))


def test_an_id_registered_in_a_function_works_in_workers(processes, monkeypatch):
    class Inner(Walk):
        pass

    monkeypatch.setitem(gymnasium.registry, "Inner-v0", gymnasium.envs.registration.EnvSpec("Inner-v0", Inner))
    source = source_of("Inner-v0")
    parallel = started(ParallelVectorEnv(source, 2, processes, 2))
    assert_equal(trace(parallel, 10), trace(started(source.open(range(2))), 10))


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "deadline", "workers"), [("exit", None, 2), ("hang", 2.0, 1)])
def test_a_lost_share_is_cut_off_and_begins_new_episodes(fault, deadline, workers, tmp_path, caplog):
    source, trigger = breakable(tmp_path)
    lost = slice(2, 4) if deadline is None else slice(0, 4)
    with closing(ProcessExecutor(deadline=deadline)) as executor:
        env = started(ParallelVectorEnv(source, 4, executor, workers))
        history = trace(env, 20)
        before = shown(env)
        trigger.write_text(fault)
        [(_, cut)] = trace(env, 1)
        [(_, after)] = trace(env, 1)
    assert cut["truncated"][lost].all()
    assert cut["resets"][lost].all()
    assert not (cut["terminated"][lost].any())
    assert not (cut["rewards"][lost].any())
    assert_equal(cut["successors"][lost], before["observations"][lost])
    assert_equal(cut["successor_masks"][lost], before["masks"][lost])
    assert not cut["observations"][lost, 1].any()
    assert not np.isin(cut["observations"][lost, 0], [seen["successors"][:, 0] for _, seen in history]).any()
    assert not (after["truncated"][lost].any())
    assert not (after["resets"][lost].any())
    assert f"{list(range(4))[lost]} were lost" in caplog.text


def test_a_checkpoint_just_after_a_loss_can_be_loaded(processes, caplog):
    source, before = source_of(Walk), psutil.Process().children()
    env = started(ParallelVectorEnv(source, 4, processes, 2))
    trace(env, 11)
    [worker] = set(psutil.Process().children()) - set(before)
    os.kill(worker.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
    restored = source.open(range(4))
    restored.load_state_dict(env.state_dict())
    assert restored.resets.tolist() == [False, False, True, True]
    assert "[2, 3] did not come back" in caplog.text
    trace(env, 1)
    assert_equal(env.observations[2:], restored.observations[2:])


def test_a_fault_in_a_worker_names_the_copy(processes, tmp_path):
    source, trigger = breakable(tmp_path)
    env = started(ParallelVectorEnv(source, 4, processes, 2))
    trigger.write_text("nan")
    with pytest.raises(
        RunError, match=r"^Environment copy 2 of \w+, at step 1 of its episode, gave a reward that is NaN"
    ):
        trace(env, 1)

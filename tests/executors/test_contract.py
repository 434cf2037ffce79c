"""What every executor promises. A worker that is a plain object cannot die or hang, so inline skips only that."""

import os
import random
import sys
import threading
from functools import partial

import numpy as np
import pytest

from executors.toy_workers import Toy, gone
from zoo_core.api import InputError, RunError
from zoo_core.executors.inline import InlineExecutor
from zoo_core.executors.process import ProcessExecutor
from zoo_core.executors.ray import RayExecutor
from zoo_core.executors.ray_session import session

RAY = pytest.param(RayExecutor, marks=pytest.mark.slow, id="ray")
APART = [pytest.param(ProcessExecutor, id="process"), RAY]
everywhere = pytest.mark.parametrize("kind", [pytest.param(InlineExecutor, id="inline"), *APART])
apart = pytest.mark.parametrize("kind", APART)


@pytest.fixture(scope="module")
def cluster():
    with session(pytest.importorskip("ray"), None):
        yield


@pytest.fixture
def make(kind, request):
    if kind is RayExecutor:
        request.getfixturevalue("cluster")
    made = []

    def make_executor(**settings):
        made.append(kind(**settings))
        return made[-1]

    yield make_executor
    for executor in made:
        executor.close()


@everywhere
def test_each_worker_keeps_its_own_object_until_it_is_closed(make, tmp_path):
    workers = make().start([partial(Toy, name, tmp_path / name) for name in "ab"])
    assert len(workers) == 2
    assert workers.map("echo", [(1, "x"), (2, "y")]) == [("a", 1, "x"), ("b", 2, "y")]
    workers.send(1, "bump")
    assert workers.receive()[0] == 1
    assert [total[0] for total in workers.map("bump")] == [1, 2]
    workers.send(0, "echo")  # a call in flight does not keep the object from closing
    workers.close()
    workers.close()
    assert [(tmp_path / name).read_text() for name in "ab"] == ["a", "b"]
    with pytest.raises(RuntimeError, match="no running worker"):
        workers.send(0, "echo")


@everywhere
def test_arguments_and_results_are_copies_and_one_call_is_in_flight(make):
    workers = make().start([Toy])
    with pytest.raises(RuntimeError, match="no call in flight"):
        workers.receive()
    sent = np.zeros(300_000)
    workers.send(0, "keep", sent)
    sent += 100
    with pytest.raises(RuntimeError, match="already has a call"):
        workers.send(0, "bump")
    workers.receive(0)
    first, second = workers.map("bump")[0], workers.map("bump")[0]
    assert (set(first), set(second), set(sent)) == ({1}, {2}, {100})


@everywhere
def test_arrays_published_before_or_after_the_start_are_read_only(make):
    executor = make()
    original = np.arange(200_000, dtype=np.float32).reshape(-1, 4)[:, ::2]
    early = executor.publish(original)
    workers = executor.start([lambda: Toy(float(early.get()[1, 1]))])
    assert workers.map("echo") == [(6.0,)]
    for handle, expected in [(early, original), (executor.publish(np.arange(0)), np.arange(0))]:
        [(seen, writable)] = workers.map("read", [(handle,)])
        np.testing.assert_array_equal(seen, expected, strict=True)
        np.testing.assert_array_equal(handle.get(), expected, strict=True)
        assert not writable
    executor.close()
    with pytest.raises(RunError, match="closed"):
        early.get()


@everywhere
def test_errors_name_the_worker_and_clear_messages_stay_clear(make):
    executor = make()
    workers = executor.start([Toy, Toy])
    workers.send(1, "fail")
    with pytest.raises(RunError, match=r"(?s)Worker 1 failed.*toy_workers.py.*in fail.*KeyError: 'no such lever'"):
        workers.receive()
    workers.send(0, "refuse")
    with pytest.raises(InputError) as refusal:
        workers.receive()
    assert str(refusal.value) == "The lever is stuck. Oil it."
    workers.send(0, "run", partial(sys.exit, 3))
    with pytest.raises(RunError, match="SystemExit: 3"):
        workers.receive()
    assert workers.map("echo") == [("toy",), ("toy",)]
    with pytest.raises(RunError, match=r"(?s)Worker 0 failed.*ZeroDivisionError"):
        executor.start([lambda: 1 / 0])


@everywhere
def test_global_random_streams_follow_the_seed_and_the_worker(make):
    def streams(executor, seed):
        workers = executor.start([Toy, Toy], seed=seed)
        draws = np.array(workers.map("draws"))
        workers.close()
        return draws

    drivers = random.getstate(), np.random.get_state()[1].tolist()
    first, other = streams(make(), 0), streams(make(), 1)
    assert len(np.unique([first, other])) == first.size + other.size
    np.testing.assert_array_equal(streams(InlineExecutor(), 0), first)
    assert (random.getstate(), np.random.get_state()[1].tolist()) == drivers


@apart
def test_receive_gives_whichever_finishes_first(make, tmp_path):
    workers = make().start([partial(Toy, "slow"), partial(Toy, "quick")])
    workers.send(0, "wait_for", tmp_path / "go")
    workers.send(1, "wait_for", tmp_path)
    assert workers.receive() == (1, "quick")
    (tmp_path / "go").touch()
    assert workers.receive() == (0, "slow")


@apart
@pytest.mark.parametrize(("how", "deadline"), [("exit", None), ("sleep", 2.0)])
def test_a_lost_worker_is_replaced_and_its_call_repeated(make, how, deadline, tmp_path, caplog):
    executor = make(deadline=deadline)
    workers, handle = executor.start([Toy]), executor.publish(np.arange(4.0))
    assert workers.map("break_once", [(how, tmp_path / "pid", handle)]) == [6.0]
    assert "Replacing it (1 of 3)" in caplog.text
    assert gone([int((tmp_path / "pid").read_text())])


@apart
def test_replacements_are_bounded(make, kind, caplog):
    workers = make(restarts=1).start([Toy])
    fate = "exited with code 7" if kind is ProcessExecutor else "was lost"
    with pytest.raises(RunError, match=f"Worker 0 {fate}.*1 replacements are used up"):
        workers.map("break_down", [("exit",)])
    assert caplog.text.count("Replacing it") == 1


@apart
def test_a_busy_neighbour_does_not_hide_a_hung_worker(make):
    workers = make(deadline=2.0, restarts=0).start([Toy, Toy])
    workers.send(1, "break_down", "sleep")

    def keep_busy():
        while True:
            workers.send(0, "echo")
            workers.receive()

    with pytest.raises(RunError, match="Worker 1 gave no answer within 2 s"):
        keep_busy()


@apart
def test_workers_are_light_and_end_with_the_executor(make, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    executor = make()
    workers = executor.start([Toy])
    names = ("OMP_NUM_THREADS", "ORT_DISABLE_TELEMETRY", "HOME")
    assert workers.map("run", [(lambda: [os.environ.get(name) for name in names],)]) == [["1", "1", os.getenv("HOME")]]
    assert workers.map("loaded", [("torch",)]) == [False]
    pids = workers.map("run", [(os.getpid,)])
    executor.close()
    assert gone(pids)


@apart
def test_what_cannot_be_sent_is_refused_clearly(make):
    executor = make()
    with pytest.raises(InputError, match=r"cannot be sent.*lock"):
        executor.start([partial(Toy, threading.Lock())])
    with pytest.raises(RunError, match=r"(?s)Worker 0 failed.*cannot pickle"):
        executor.start([Toy]).map("run", [(lambda: threading.Lock(),)])


@pytest.mark.parametrize("kind", [InlineExecutor, ProcessExecutor])
def test_an_address_needs_a_remote_executor(kind):
    with pytest.raises(InputError, match="--executor ray"):
        kind(address="127.0.0.1:6379")

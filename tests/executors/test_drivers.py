"""Workers seen from outside: each test runs a driver of its own, as `python -c` or a script with no main guard."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from executors.toy_workers import Toy, eventually, gone
from zoo_core.api import InputError
from zoo_core.executors.inline import InlineExecutor
from zoo_core.executors.process import ProcessExecutor
from zoo_core.executors.ray import RayExecutor

START = """
import json, os, re, signal, sys, time
import numpy as np
from zoo_core.executors.{module} import {name} as Executor

class Local:
    def run(self, function):
        return function()

executor = Executor()
"""
apart = pytest.mark.parametrize("kind", ["process", pytest.param("ray", marks=pytest.mark.slow)])
posix = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")


@contextlib.contextmanager
def driver(kind, body, folder, as_file=False):
    if kind == "ray":
        pytest.importorskip("ray")
    program = START.format(module=kind, name=f"{kind.title()}Executor") + body
    (folder / "script.py").write_text(program)
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    with (
        open(folder / "stderr", "w") as errors,
        subprocess.Popen(
            [sys.executable, "-u", *(["script.py"] if as_file else ["-c", program])],
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            start_new_session=True,
        ) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


UNGUARDED = """
os.mkdir("started")
open("started/neighbour.py", "w").write("ANSWER = 42")
sys.path.append("started")
workers = executor.start([Local, Local])
def noisy():
    print("from Python", flush=True)
    os.write(1, b"from C\\n")
    return __import__("neighbour").ANSWER
print(json.dumps(workers.map("run", [(noisy,)] * 2)))
workers.send(0, "run", lambda: os.path.exists("died") or (os.mkdir("died"), os._exit(1)))
workers.receive()
executor.close()
"""


@pytest.mark.parametrize(
    ("kind", "as_file"), [("process", False), ("process", True), pytest.param("ray", True, marks=pytest.mark.slow)]
)
def test_no_main_guard_is_needed_and_standard_output_stays_clean(kind, as_file, tmp_path):
    with driver(kind, UNGUARDED, tmp_path, as_file) as process:
        output, _ = process.communicate()
    errors = (tmp_path / "stderr").read_text()
    assert process.returncode == 0, errors
    assert json.loads(output) == [42, 42]
    assert "from Python" in errors
    assert "from C" in errors


STUCK = """
table = executor.publish(np.ones(1_000_000))
workers = executor.start([Local, Local])
def stuck():  # in native code that never lets another thread run
    open("stuck", "w").close()
    re.match("(a*)*b", "a" * 100)
workers.send(0, "run", stuck)
workers.receive()
"""


@apart
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can end a worker that holds the interpreter's lock")
def test_nothing_outlives_a_killed_driver(kind, tmp_path):
    with driver(kind, STUCK, tmp_path) as process:
        assert eventually((tmp_path / "stuck").exists)
        family = psutil.Process(process.pid).children(recursive=True)
        mapped = {Path(region.path) for region in psutil.Process(process.pid).memory_maps()}
        process.kill()
    assert len(family) >= 2
    assert gone([member.pid for member in family])
    assert not [path for path in mapped if path.is_relative_to("/dev/shm") and path.exists()]


SIGNALLED = """
seen = []
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda number, _: seen.append(number))
workers = executor.start([Local])
print(workers.map("run", [(os.getpid,)])[0])
while len(seen) < 2:
    time.sleep(0.01)
print(workers.map("run", [(os.getpid,)])[0])
executor.close()
assert signal.getsignal(signal.SIGTERM).__name__ == "<lambda>"
"""


@apart
@posix
def test_signals_leave_the_workers_for_a_last_checkpoint(kind, tmp_path):
    with driver(kind, SIGNALLED, tmp_path) as process:
        worker = process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        process.terminate()
        if kind == "process":
            os.kill(int(worker), signal.SIGTERM)  # as a job scheduler does
        assert process.stdout.readline() == worker
        assert process.wait() == 0, (tmp_path / "stderr").read_text()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads other processes' sockets and variables")
def test_a_local_ray_cluster_is_closed_and_leaves_nothing(tmp_path):
    with driver("ray", "executor.start([Local]); print(); input(); executor.close()", tmp_path) as process:
        process.stdout.readline()
        family = psutil.Process(process.pid).children(recursive=True)
        head = next(member for member in family if member.name() == "gcs_server").environ()
        home = Path(head["HOME"])
        assert home != Path.home()
        assert (home / "ray_bootstrap_config.yaml").exists()
        assert head["RAY_USAGE_STATS_ENABLED"] == "0"
        ours = {process.pid, *(member.pid for member in family)}
        links = [link for link in psutil.net_connections() if link.pid in ours]
        hosts = {end.ip.removeprefix("::ffff:") for link in links for end in (link.laddr, link.raddr) if end}
        assert "127.0.0.1" in hosts
        assert hosts <= {"127.0.0.1", "::1"}
        process.communicate("\n")
    assert gone([member.pid for member in family])
    assert not home.exists()


@pytest.mark.slow
def test_a_wrong_ray_address_is_refused(monkeypatch):
    pytest.importorskip("ray")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("RAY_ADDRESS", address := f"127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(InputError, match=f"Could not join the Ray cluster at {address}"):
            RayExecutor().start([Toy])
    with pytest.raises(InputError, match="HOST:PORT"):
        RayExecutor(address="127.0.0.1").start([Toy])


def test_torch_is_seeded_and_has_one_thread_after_the_driver_used_several():
    import torch

    class Net:
        def __init__(self):
            self.weights = torch.rand(3)

        def report(self):
            return self.weights.tolist(), torch.get_num_threads()

    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        torch.ones(512, 512) @ torch.ones(512, 512)
        with contextlib.closing(ProcessExecutor()) as executor:
            [(weights, worker_threads)] = executor.start([Net], seed=5).map("report")
    finally:
        torch.set_num_threads(threads)
    (same, _), (other, _) = InlineExecutor().start([Net, Net], seed=5).map("report")
    assert worker_threads == 1
    assert weights == same != other

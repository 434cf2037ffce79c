"""The smaller suites, and third-party pieces in workers."""

import json
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import safetensors.numpy

import zoo_core
from plugin_tutorial import blocks, write_block
from zoo_core.api import EnvFactory, Preprocessor
from zoo_core.executors.inline import InlineExecutor
from zoo_core.registry import discovery
from zoo_core.testing import cases, leftovers
from zoo_core.testing.case import run_in_order


def failed(piece, **options):
    results = run_in_order(case for case in cases(piece, **options) if case.name != "workers")
    return [result.name for result in results if result.status == "failed"]


class Remembering(gymnasium.ObservationWrapper):
    """Shows the mean of this observation and the last one."""

    def __init__(self, env, forget):
        super().__init__(env)
        self.forget, self.last = forget, 0

    def reset(self, **options):
        self.last = 0 if self.forget else self.last
        return super().reset(**options)

    def observation(self, observation):
        shown, self.last = (observation / 2 + self.last / 2).astype(observation.dtype), observation
        return shown


class Faulty(Preprocessor):
    fault: str

    def wrap(self, env, *, training):
        if self.fault == "space":
            return gymnasium.wrappers.TransformObservation(env, lambda seen: seen * 10, env.observation_space)
        if self.fault == "training":
            return gymnasium.wrappers.FrameStackObservation(env, 2) if training else env
        return Remembering(env, forget=self.fault == "unsaved")


class OneInstance(EnvFactory):
    env = gymnasium.make("CartPole-v1")

    def make(self, env, args):
        return self.env


class Unseeded(InlineExecutor):
    def start(self, builders, *, seed=0):
        return super().start(builders, seed=int(np.random.default_rng().integers(2**31)))


class Writable(InlineExecutor):
    def publish(self, array):
        return type("Handle", (), {"get": lambda self: array})()


class Leaky(InlineExecutor):
    started = []  # noqa: RUF012

    def start(self, builders, *, seed=0):
        self.started.append(subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE))
        return super().start(builders, seed=seed)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "frame-stack",
        "bin-actions",
        "image(size=8)",
        "action-subset(actions=[0, 2])",
        "gymnasium",
        "inline",
        pytest.param("process", marks=pytest.mark.slow),
    ],
)
def test_built_in_pieces_pass(name):
    results = list(run_in_order(cases(name)))
    assert len(results) == 7
    assert [result for result in results if result.status != "passed"] == []


@pytest.mark.parametrize(
    ("piece", "checks"),
    [
        (Faulty(fault="space"), ["spaces"]),
        (Faulty(fault="training"), ["spaces"]),
        (Faulty(fault="unsaved"), ["resume"]),
        (Faulty(fault="learns"), ["learns-nothing", "resume"]),
        (OneInstance, ["endings", "seeds"]),
        (Unseeded, ["seeds"]),
        (Writable, ["arrays"]),
    ],
)
def test_a_faulty_piece_fails_its_check(piece, checks):
    assert failed(piece) == checks


def test_a_process_left_running_is_found(monkeypatch):
    monkeypatch.setattr(leftovers, "_GRACE_SECONDS", 0.0)
    try:
        assert failed(Leaky) == ["clean-up"]
    finally:
        for process in Leaky.started:
            process.communicate(b"\n")


def test_a_factory_that_cannot_restore_skips_that_check(zoo):
    pytest.importorskip("envpool")
    result = zoo("check", "envpool", "--only", "endings,seeds,resume", "--json")
    assert [each["status"] for each in json.loads(result.stdout)["checks"]] == ["passed", "passed", "skipped"]


# Each piece leaves its process id behind, to show where it ran.
TRACES = """
import os, pathlib
from zoo_core.executors.process import ProcessExecutor

def traced(kind, function):
    def call(*args, **options):
        pathlib.Path(os.environ["TRACES"], f"{kind} {os.getpid()}").touch()
        return function(*args, **options)
    return call

StepCost.wrap, ShortEpisodes.make = traced("preprocessor", StepCost.wrap), traced("factory", ShortEpisodes.make)
_encoder = traced("encoder", one_layer)
def one_layer(layout, config):
    return _encoder(layout, config)

class Mine(ProcessExecutor):
    start = traced("executor", ProcessExecutor.start)
"""
MORE_HOOKS = """
from zoo_core.api import ExecutorSpec

@hookimpl
def zoo_executors():
    return [ExecutorSpec(name="mine", target="zoo_my_algo.pieces:Mine")]
"""


@pytest.mark.slow
@pytest.mark.parametrize(("packaged", "algorithm"), [(True, "a3c"), (False, "a3c"), (False, "es")])
def test_third_party_pieces_of_every_kind_load_in_process_workers(install, tmp_path, monkeypatch, packaged, algorithm):
    install(name="my-algo", folder=tmp_path / "my-algo")
    for language, text in blocks():
        if language == "python":
            write_block(text, tmp_path)
    write_block(f"# my-algo/zoo_my_algo/pieces.py, continued{TRACES}", tmp_path)
    write_block(f"# my-algo/zoo_my_algo/manifest.py, continued{MORE_HOOKS}", tmp_path)
    discovery._installed.cache_clear()
    (traces := tmp_path / "traces").mkdir()
    monkeypatch.setenv("TRACES", str(traces))
    names = ["step-cost", "short", "one-layer", "mine", "last-step"]
    if not packaged:
        file = (tmp_path / "my-algo/zoo_my_algo/pieces.py").rename(tmp_path / "pieces.py")
        names = [f"{file}:{name}" for name in ("StepCost", "ShortEpisodes", "one_layer", "Mine", "LastStep")]

    result = zoo_core.train(
        algorithm,
        "CartPole-v1",
        out=tmp_path / "run",
        steps=600,
        preset="none",
        preprocess=names[:1],
        env_factory=names[1],
        config={"encoder": names[2]},
        executor=names[3],
        observers=names[4:],
        workers=2,
        tensorboard=False,
    )
    kinds = [path.name.split()[0] for path in traces.iterdir()]
    assert [kinds.count(kind) for kind in ("preprocessor", "factory", "executor")] == [3, 3, 1]
    assert int((result.run_dir / "last-step.txt").read_text()) == result.env_steps
    weights = safetensors.numpy.load_file(result.run_dir / "policy.safetensors")
    assert (24, 4) in [array.shape for array in weights.values()]
    assert result.updates > 0

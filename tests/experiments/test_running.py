import json
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import gymnasium
import pytest

from tiny_runs import At
from zoo_core.api import InputError, RunError
from zoo_core.experiments import run_experiment, runner
from zoo_core.experiments.planning import Planner
from zoo_core.experiments.progress import Progress
from zoo_core.experiments.random_play import RandomPlay
from zoo_core.experiments.spec import Parallel, load_spec
from zoo_core.experiments.worker import Job, Worker
from zoo_core.registry import references
from zoo_core.storage.files import atomic_write
from zoo_core.storage.folder import RunFolder
from zoo_core.storage.policy_file import read_policy


def results(folder):
    """Every run's figures apart from time, and its final weights."""
    found = {}
    for metrics in sorted(folder.rglob("metrics.jsonl")):
        lines = [json.loads(line) for line in metrics.read_text().splitlines()]
        weights = read_policy(metrics.parent).weights
        found[metrics.parent.relative_to(folder)] = (
            [{tag: value for tag, value in line.items() if not tag.startswith("time/")} for line in lines],
            {name: tensor.tolist() for name, tensor in weights.items()},
        )
    assert found
    return found


def test_the_same_command_again_trains_only_what_is_missing(tmp_path, spec):
    switch = tmp_path / "mended"
    spec["config"] = {"trouble": "raise", "switch": str(switch)}
    first = run_experiment(spec, out=tmp_path / "out")
    assert [(f.run_dir.name, f.error) for f in first.failures] == [("seed-1", "ValueError: the simulator is unwell")]
    assert first.report.data["seeds"] == [0, 2]
    assert "seed 1 failed: ValueError" in first.report.data["left_out"][0]
    written = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("seed-[02]/*")}

    switch.touch()
    second = run_experiment(spec, out=tmp_path / "out")
    assert (second.failures, second.report.data["seeds"], second.report.data["left_out"]) == ([], [0, 1, 2], [])
    assert written == {path: path.stat().st_mtime_ns for path in written}


def test_finished_runs_of_edited_code_are_named_and_keep_their_random_play(tmp_path, spec, caplog, monkeypatch):
    (code := tmp_path / "target.py").write_text(Path(spec["env"].rpartition(":")[0]).read_text())
    spec |= {"env": f"{code}:Target", "seeds": 2}
    run_experiment(spec, out=tmp_path / "out")
    (trial,) = tmp_path.rglob("trial.json")
    measured = trial.read_text()
    run_experiment(spec, out=tmp_path / "out")
    assert "has changed" not in caplog.text

    code.write_text(code.read_text() + "# edited\n")
    monkeypatch.setattr(RandomPlay, "of", lambda *_: 123.0)  # this process has the old code loaded
    run_experiment(spec, out=tmp_path / "out")
    assert caplog.text.count(f"{code} has changed since some of these runs finished") == 1
    assert trial.read_text() == measured


def test_a_changed_spec_or_preset_is_refused(tmp_path, spec):
    (preset := tmp_path / "preset.toml").write_text("[config]\nrate = 0.5")
    spec |= {"preset": str(preset), "seeds": 1}
    run_experiment(spec, out=tmp_path / "out")
    with pytest.raises(InputError, match="steps was 100 and is now 200"):
        run_experiment(spec, out=tmp_path / "out", steps=200)
    assert (
        run_experiment(spec, out=tmp_path / "out", steps=1e2, summary="Reworded").report.data["description"]
        == "Reworded"
    )
    preset.write_text("[config]\nrate = 0.6")
    with pytest.raises(InputError, match=r"config.rate was 0.5 and is now 0.6"):
        run_experiment(spec, out=tmp_path / "out")
    with pytest.raises(InputError, match="is not an experiment"):
        run_experiment(spec, out=tmp_path)


def test_any_run_can_be_repeated_alone_from_its_record(tmp_path, spec):
    run_experiment(spec, out=tmp_path / "all", grid={"rate": [0.1, 0.3]})
    (run,) = tmp_path.glob("all/*/aim_rate=0.3*/seed-2")
    run_experiment(run / "run.json", out=tmp_path / "again")
    assert list(results(tmp_path / "again").values()) == list(results(run).values())
    (run / "DOWNLOADED").touch()
    with pytest.raises(InputError, match="trust_code=True"):
        run_experiment(run / "run.json", out=tmp_path / "untrusted")


@pytest.mark.slow
def test_processes_take_python_objects_and_outlive_a_crash(tmp_path, spec):
    gymnasium.register("Aiming-v0", entry_point=references.load(spec["env"]))
    spec |= {"algorithm": references.load(spec["algorithm"]), "env": "Aiming-v0", "config": {"trouble": "exit"}}
    try:
        crashed = run_experiment(spec, out=tmp_path / "a", parallel={"executor": "process", "runs": 2})
        run_experiment(spec, out=tmp_path / "b", seeds=[0, 2])
    finally:
        del gymnasium.registry["Aiming-v0"]
    assert [(f.run_dir.name, f.error[:24]) for f in crashed.failures] == [("seed-1", "Its process died 2 times")]
    for run in tmp_path.glob("b/*/*/seed-?"):
        assert results(run) == results(tmp_path / "a" / run.relative_to(tmp_path / "b"))
    assert crashed.report.data["seeds"] == [0, 2]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)])
def test_an_experiment_killed_halfway_ends_like_an_unbroken_one(tmp_path, spec, number):
    switch = tmp_path / "go"
    spec |= {"config": {"trouble": "wait", "switch": str(switch)}, "checkpoint_every": 30}
    (tmp_path / "spec.json").write_text(json.dumps(spec))
    words = ["run", "spec.json", "--out", "broken", "--executor", "process", "--parallel", "1"]
    process = subprocess.Popen([sys.executable, "-c", "from zoo_core.cli import main; main()", *words], cwd=tmp_path)
    try:
        while not (tmp_path / "go.waiting").exists():
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(number)
        assert process.wait() == (143 if number == signal.SIGTERM else -number)
    finally:
        process.kill()
    assert len(list(tmp_path.rglob("outcome.json"))) == 1
    assert list(tmp_path.rglob("seed-1/checkpoints/*"))

    switch.touch()
    for out in ("broken", "unbroken"):
        assert not run_experiment(tmp_path / "spec.json", out=tmp_path / out).failures
    assert results(tmp_path / "broken") == results(tmp_path / "unbroken")


@pytest.mark.slow
def test_runs_on_ray_equal_runs_here(tmp_path, spec):
    pytest.importorskip("ray")
    run_experiment(spec, out=tmp_path / "ray", parallel={"executor": "ray"})
    run_experiment(spec, out=tmp_path / "here")
    assert results(tmp_path / "ray") == results(tmp_path / "here")


def test_a_preset_edited_after_planning_changes_no_run(tmp_path, spec):
    (preset := tmp_path / "preset.toml").write_text("[config]\nrate = 0.5")
    (trial,), _ = Planner(load_spec(spec, {"preset": str(preset)})).plan_all()
    preset.write_text("[config]\nrate = 0.6")
    files = Worker(tmp_path, "test").run(Job(trial, 0)).files
    assert json.loads(files["run.json"])["config"]["rate"] == 0.5


def test_each_run_is_uploaded_to_a_folder_of_its_own(tmp_path, spec):
    run_experiment(spec, out=tmp_path / "out", seeds=2, upload=(tmp_path / "mirror").as_uri())
    assert sorted(path.parent.name for path in tmp_path.glob("mirror/*/*/*/run.json")) == ["seed-0", "seed-1"]


def test_a_run_that_is_asked_to_stop_keeps_its_progress(tmp_path, spec):
    (trial,), _ = Planner(load_spec(spec, {})).plan_all()
    for name in ("experiment.json", ".stop"):
        (tmp_path / name).touch()
    assert Worker(tmp_path, "test").run(Job(trial, 0)).signal == signal.SIGTERM
    assert list(tmp_path.rglob("checkpoints/*"))
    assert not list(tmp_path.rglob("outcome.json"))


def test_a_worker_that_cannot_see_the_folder_sends_the_run_back(tmp_path, spec):
    (trial,), _ = Planner(load_spec(spec, {"callbacks": ["save-policy(every=100)"]})).plan_all()
    outcome = Worker(tmp_path / "elsewhere", "test").run(Job(trial, 0))
    assert [name for name in outcome.files if "/" in name] == ["policies/step-000000000100.safetensors"]
    assert {"run.json", "metrics.jsonl", "policy.safetensors"} < outcome.files.keys()
    assert list(outcome.files)[-1] == "outcome.json"
    assert not (tmp_path / "elsewhere").exists()


def test_bench_says_what_it_skips_and_fails_on_a_clear_regression(tmp_path, spec, zoo):
    aim = spec.pop("algorithm")
    for name, rate in (("good", 0.2), ("poor", 0.05)):
        (tmp_path / f"{name}.json").write_text(json.dumps(spec | {"config": {"rate": rate}}))

    def bench(name, out, *more):
        algorithms = ["--algo", aim, "--algo", aim.replace(":AIM", ":PICKY")]
        return zoo("bench", tmp_path / f"{name}.json", *algorithms, "--out", tmp_path / out, *more)

    status, first = bench("good", "base")
    assert (status, [skip["algorithm"] for skip in first["skipped"]]) == (0, ["picky"])
    assert "takes discrete actions" in first["skipped"][0]["reason"]
    status, same = bench("good", "same", "--baseline", tmp_path / "base")
    assert (status, len(same["baseline"]), same["regressions"]) == (0, 1, [])
    status, worse = bench("poor", "worse", "--baseline", tmp_path / "base")
    assert (status, [row["name"] for row in worse["regressions"]]) == (1, ["aim"])
    status, few = bench("poor", "few", "--baseline", tmp_path / "base", "--seeds", 2)
    assert (status, "at least 3 seeds" in few["error"]) == (2, True)
    status, itself = bench("good", "base", "--baseline", tmp_path / "base")
    assert (status, "the baseline itself" in itself["error"]) == (2, True)


def test_time_left_follows_each_trials_own_speed(tmp_path):
    progress = Progress(total=8, slots=2)
    assert progress.seconds_left is None
    progress.finish(tmp_path / "fast/seed-0", 1.0)
    progress.finish(tmp_path / "slow/seed-0", 10.0)
    progress.waiting.update({tmp_path / "fast": 3, tmp_path / "slow": 3})
    progress.start(running := tmp_path / "slow/seed-1", steps=100)
    running.mkdir(parents=True)
    (running / "metrics.jsonl").write_text('{"step": 20}\n{"step": 50, "a": 1}\n{"st')
    assert (progress.fraction, progress.seconds_left) == (2.5 / 8, (3 + 20 + 5) / 2)


def test_one_tensorboard_has_a_table_of_all_runs(tmp_path, spec):
    from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
    from tensorboard.context import RequestContext
    from tensorboard.plugins import base_plugin
    from tensorboard.plugins.hparams import api_pb2, backend_context, list_session_groups

    run_experiment(spec, out=tmp_path, seeds=2, grid={"rate": [0.1, 0.3]})
    events = plugin_event_multiplexer.EventMultiplexer().AddRunsFromDirectory(str(tmp_path))
    events.Reload()
    provider = data_provider.MultiplexerDataProvider(events, str(tmp_path))
    context = backend_context.Context(base_plugin.TBContext(data_provider=provider))
    request = api_pb2.ListSessionGroupsRequest(allowed_statuses=api_pb2.Status.values(), slice_size=10)
    groups = list_session_groups.Handler(RequestContext(), context, "", request).run().session_groups
    rows = sorted((group.hparams["rate"].number_value, group.hparams["seed"].number_value) for group in groups)
    assert rows == [(0.1, 0), (0.1, 1), (0.3, 0), (0.3, 1)]
    assert all("eval/return" in {metric.name.tag for metric in group.metric_values} for group in groups)


def test_a_stopped_experiment_waits_for_a_checkpoint_that_is_being_written(tmp_path, spec, monkeypatch):
    monkeypatch.setattr(runner, "PATIENCE_SECONDS", 0.05)
    (trial,), _ = Planner(load_spec(spec, {})).plan_all()
    job, locked = Job(trial, 0), threading.Event()
    (run := RunFolder(tmp_path / job.folder)).path.mkdir(parents=True)

    def write_slowly():
        with run.locked(), atomic_write(run.path / "large.zip"):
            locked.set()
            time.sleep(1)

    def stop_while_it_writes():
        with runner.Runner(RunFolder(tmp_path), Parallel(executor="inline"), 1, 1, "cpu") as running:
            running._busy[0] = job
            threading.Thread(target=write_slowly).start()
            locked.wait()
            signal.raise_signal(signal.SIGUSR1)

    with pytest.raises(KeyboardInterrupt, match="SIGUSR1"):
        stop_while_it_writes()
    assert (run.path / "large.zip").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the folder cannot be followed")
def test_a_renamed_experiment_stops_and_writes_nothing_under_its_old_name(tmp_path, spec):
    old, new = tmp_path / "old", tmp_path / "new"
    with pytest.raises(RunError, match="was renamed"):
        run_experiment(spec, out=old, observers=[At({20: lambda: old.rename(new)})])
    assert not old.exists()
    assert len(list(new.rglob("outcome.json"))) == 1

import json
import shutil
import subprocess
import sys

import pytest

from zoo_core.api import InputError
from zoo_core.experiments import run_experiment
from zoo_core.experiments.naming import folder_name
from zoo_core.experiments.planning import Planner
from zoo_core.experiments.spec import load_spec, load_suite
from zoo_core.experiments.suites import list_suites


def plan(spec):
    return Planner(load_spec(spec, {})).plan_all()[0]


def test_later_layers_win_and_tables_merge(spec):
    algorithm, env = spec.pop("algorithm"), spec.pop("env")
    spec["config"] = {"rate": 0.1, "repeats": 2}
    spec["envs"] = [{"env": env, "steps": 40, "config": {"rate": 0.3}}]
    spec["algorithms"] = [algorithm, {"algorithm": algorithm, "name": "bold", "config": {"rate": "5e-1"}}]
    found = {
        t.name: (t.resolved["steps"], t.resolved["config"]["rate"], t.resolved["config"]["repeats"]) for t in plan(spec)
    }
    assert found == {"aim": (40, 0.3, 2), "bold": (40, 0.5, 2)}


def test_a_grid_varies_settings_and_environments(spec):
    trials = plan(spec | {"grid": {"rate": [0.1, 0.2], "env_args": {"prize": [1, 2]}}, "seed": 7})
    assert [(t.name, t.task) for t in trials] == [
        (f"aim rate={rate}", f"aiming.py:Target prize={prize}") for rate in (0.1, 0.2) for prize in (1, 2)
    ]
    assert {trial.seeds for trial in trials} == {(7, 8, 9)}


MISTAKES = [
    ({"stepz": 5}, "Unknown key 'stepz'. Did you mean 'steps'"),
    ({"rate": 5}, r"under \[config\]"),
    ({"steps": "many"}, "steps='many' is not valid"),
    ({"seeds": 0}, "seeds=0"),
    ({"seeds": [1, 1]}, "each seed once"),
    ({"seeds": 1e15}, "the limit is 10,000"),
    ({"grid": {key: list(range(99)) for key in "abcdefgh"}}, "the limit is 10,000"),
    ({"grid": {"rate": 0.1}}, "grid.rate should be a list"),
    ({"grid": {"rate": [0.1, 7]}}, "aim rate=7 on .*rate=7 is not valid"),
    ({"grid": {"rate": [0.1, 0.1]}}, "listed twice"),
    ({"grid": {"seed": [1, 2]}}, "under `seeds`"),
    ({"algorithms": ["a"]}, "exactly one of `algorithm` and `algorithms`"),
    ({"algorithm": "nonesuch"}, "Unknown algorithm 'nonesuch'"),
    ({"env": "Nonesuch-v0", "skip_unfit": True}, "Nonesuch"),
    ({"config": {"rat": 1}, "skip_unfit": True}, "aim on .*Did you mean 'rate'"),
    ({"config": {"recurrent": True}, "skip_unfit": True}, "No algorithm can run here.\n.*no recurrent policy"),
    ({"env": [{"steps": 5}]}, "does not name an env"),
    ({"eval_env_args": {"prise": 1}}, "prise"),
    ({"parallel": {"run": 2}}, "Did you mean 'runs'"),
    ({"search": {"space": {"rate": {"low": 0, "high": 1, "log": True}}}}, "search.space.rate.*above 0 with log"),
    ({"search": {"space": {"rate": {"low": 0.1, "high": 3}}}}, "search.space.rate.*rate=3.0 is not valid"),
    ({"search": {"space": {"rat": [1]}}}, "Did you mean 'rate'"),
    ({"search": {"space": {"rate": [1]}}, "grid": {"repeats": [1, 2]}}, "one algorithm in one environment"),
]


@pytest.mark.parametrize(("change", "message"), MISTAKES, ids=range(len(MISTAKES)))
def test_a_mistake_names_the_file_and_writes_nothing(tmp_path, spec, change, message):
    (tmp_path / "my spec.json").write_text(json.dumps(spec | change))
    with pytest.raises(InputError, match=f"my spec.json: .*{message}"):
        run_experiment(tmp_path / "my spec.json", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_files_are_found_beside_the_spec(tmp_path, spec):
    (folder := tmp_path / "mes expériences").mkdir()
    shutil.copy(spec["env"].rpartition(":")[0], folder / "near.py")
    (folder / "fast.toml").write_text("steps = 1e2\n[config]\nrate = 9e-1\n")
    text = "algorithm: near.py:AIM\r\nenv: near.py:Target # here\r\npreset: fast.toml\r\n"
    (folder / "a.yaml").write_bytes(text.encode("utf-16"))
    (trial,) = plan(folder / "a.yaml")
    assert (trial.resolved["env"], trial.resolved["config"]["rate"]) == (f"{folder / 'near.py'}:Target", 0.9)


def test_the_saved_spec_holds_no_credentials(spec):
    spec["env"] = [{"env": spec["env"], "upload": "s3://key:hush@bucket/runs?token=hush"}]
    assert load_spec(spec, {}).document["env"][0]["upload"] == "s3://***@bucket/runs?***"


def test_folder_names_are_safe_and_distinct():
    names = ["a", "A", "../a", "a/b", "a b", "..", "", "字" * 300, "字" * 301]
    folders = [folder_name(name) for name in names]
    assert len({folder.lower() for folder in folders}) == len(names)
    assert all("/" not in folder and folder[0] not in ".-" and len(folder.encode()) < 200 for folder in folders)


def test_the_shipped_suites_are_valid_and_take_every_algorithm():
    assert list(list_suites()) == ["atari", "box2d", "classic", "goal", "memory", "minatar", "mujoco", "smoke"]
    for name in list_suites():
        assert {"ppo", "dqn"} <= {entry.settings["algorithm"] for entry in load_suite(name, (), {}).algorithms}
    with pytest.raises(InputError, match="Did you mean 'smoke'"):
        load_suite("smok", (), {})


def test_a_suite_with_her_skips_algorithms_that_have_no_replay():
    spec = {"algorithms": ["ppo", "dqn"], "env": "zoo/BitFlipping-v0", "config": {"her": True}, "eval_every": 0}
    trials, skipped = Planner(load_spec(spec, {"skip_unfit": True})).plan_all()
    assert [trial.name for trial in trials] == ["dqn"]
    assert [(skip.algorithm, "has no replay" in skip.reason) for skip in skipped] == [("ppo", True)]


def test_reading_specs_and_reporting_import_no_torch():
    program = (
        "import sys, zoo_core.experiments.reporting.page; from zoo_core.experiments.spec import load_suite; "
        "load_suite('smoke', (), {}); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0

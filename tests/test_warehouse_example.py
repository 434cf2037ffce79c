import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import zoo_core
from tiny_runs import lines_of
from zoo_core.experiments import run_experiment

ROOT = Path(__file__).parents[1]
WITHOUT_ZOO = (
    "import runpy, sys; sys.modules.update(zoo_core=None, torch=None); sys.argv[1:] = ['robot.onnx']; "
    "runpy.run_path('drive.py', run_name='__main__')"
)


@pytest.mark.slow
def test_from_a_search_on_success_to_a_policy_that_runs_alone(tmp_path):
    project = shutil.copytree(ROOT / "examples" / "warehouse", tmp_path / "project", ignore=lambda *_: ["runs"])
    search = {"trials": 2, "final_seeds": 1, "objective": "mean", "space": {"learning_rate": [1e-3, 5e-3]}}
    small = {"steps": 8000, "eval_episodes": 20, "search": search, "parallel": {"executor": "inline"}}
    result = run_experiment(project / "search.toml", out=project / "runs", **small)
    assert not result.failures
    assert json.loads((project / "runs" / "search.json").read_text())["figure"] == "info/is_success"
    best = result.report.data["trials"][0]
    assert best["objective"] == "info/is_success"
    assert best["random_return"] < 0.05 < 0.8 < best["final_return"]

    run = Path(result.report.data["runs"][0]["run_dir"])
    levels = [line["callback/level"] for line in lines_of(run)]
    assert levels == sorted(levels)
    assert levels[0] == 1 < 3 <= levels[-1]
    zoo_core.export(run / "best.safetensors", project / "robot.onnx")
    driven = subprocess.run(
        [sys.executable, "-c", WITHOUT_ZOO], cwd=project, capture_output=True, text=True, check=True
    )
    assert int(re.match(r"Arrived in (\d+) of 200", driven.stdout)[1]) > 160


def test_the_callback_in_the_docs_steers(tmp_path):
    code = re.search(r'(?s)title="heavier.py"\n(.*?)```', (ROOT / "docs" / "steering.md").read_text())[1]
    (tmp_path / "heavier.py").write_text(code)
    config = {"num_envs": 1, "rollout_steps": 8, "epochs": 1}
    settings = {"config": config, "eval_every": 8, "eval_episodes": 1, "accel": False, "out": tmp_path / "run"}
    result = zoo_core.train("ppo", "CartPole-v1", callbacks=[f"{tmp_path}/heavier.py:Heavier(enough=1)"], **settings)
    assert (result.env_steps, result.stop_reason) == (24, "the pole is heavy enough")

import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

import zoo_core
from actor_critic_worlds import Cue, Uneven
from zoo_core.settings.algorithms import Algorithm
from zoo_core.settings.presets import shipped_presets

QUIET = {"tensorboard": False, "workers": 1, "threads": 1}
SMALL = {"hidden": [8], "recurrent_size": 8, "num_envs": 2, "rollout_steps": 7}


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["a2c", "a3c"])
@pytest.mark.parametrize("recurrent", [False, True])
def test_neither_checkpoints_evaluation_nor_a_resume_change_what_is_learnt(tmp_path, algorithm, recurrent):
    settings = {**QUIET, "steps": 140, "config": {**SMALL, "recurrent": recurrent}}
    zoo_core.train(algorithm, Uneven, out=tmp_path / "plain", eval_every=0, **settings)
    busy = {"eval_every": 30, "eval_episodes": 2, "checkpoint_every": 40, "keep_checkpoints": "all"}
    zoo_core.train(algorithm, Uneven, out=tmp_path / "busy", **busy, **settings)
    policy = tmp_path / "busy" / "policy.safetensors"
    expected = load_file(tmp_path / "plain" / "policy.safetensors")
    np.testing.assert_equal(load_file(policy), expected)

    policy.unlink()
    for later in sorted((tmp_path / "busy" / "checkpoints").iterdir())[1:]:
        shutil.rmtree(later) if later.is_dir() else later.unlink()
    zoo_core.resume(tmp_path / "busy", env=Uneven)
    np.testing.assert_equal(load_file(policy), expected)


@pytest.mark.parametrize("algorithm", ["a2c", "a3c"])
@pytest.mark.parametrize(
    ("task", "recurrent"), [({"delay": 2}, True), ({"pixels": True}, True), ({"continuous": True}, False)], ids=str
)
def test_a_cue_is_learnt_from_memory_from_pixels_and_with_real_actions(tmp_path, algorithm, task, recurrent):
    config = {**SMALL, "num_envs": 8, "recurrent": recurrent, "learning_rate": 0.01}
    settings = {"steps": 3000, "eval_every": 10**6, "eval_episodes": 30, "accel": False}
    result = zoo_core.train(algorithm, Cue, out=tmp_path, env_args=task, config=config, **QUIET, **settings)
    assert result.eval_return == 1


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "workers"), [("a2c", 2), ("a3c", 1)])
def test_processes_learn_the_same_weights_as_the_driver_alone(tmp_path, algorithm, workers):
    settings = {**QUIET, "steps": 140, "config": {**SMALL, "recurrent": True}, "eval_every": 0}
    zoo_core.train(algorithm, Uneven, out=tmp_path / "a", **settings)
    zoo_core.train(algorithm, Uneven, out=tmp_path / "b", **{**settings, "workers": workers, "executor": "process"})
    np.testing.assert_equal(*(load_file(tmp_path / name / "policy.safetensors") for name in "ab"))


@pytest.mark.parametrize("name", ["a2c", "a3c"])
def test_presets_hold_valid_settings(name):
    algorithm = Algorithm.find(name)
    presets = shipped_presets(algorithm.spec)
    assert presets.keys() >= {"cartpole", "acrobot", "lunar-lander", "hidden-velocity-cartpole", "atari"}
    for preset in presets.values():
        algorithm.config_class.parse(preset.config, name)

"""Other packages' environments by id, and plain Gymnasium wrappers in a chain."""

import json
import re
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import zoo_core
from tiny_runs import TINY, outcome, rewind
from zoo_core.api import InputError
from zoo_core.envs import gymnasium_factory
from zoo_core.preprocessors.choice import build_chain
from zoo_core.preprocessors.grid_worlds import word_ids

QUIET = {"preset": "none", "workers": 1, "threads": 1, "eval_every": 0, "tensorboard": False, "config": TINY["pg"]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("package", "env", "parts"),
    [
        ("minigrid", "MiniGrid-DoorKey-5x5-v0", {"observation": (21, 7, 7)}),
        ("minigrid", "MiniGrid-Fetch-5x5-N2-v0", {"mission": (32,), "image": (21, 7, 7)}),
        ("minatar", "MinAtar/Breakout-v1", {"observation": (4, 10, 10)}),
        ("popgym", "popgym-RepeatPreviousEasy-v0", {"observation": (4,)}),
        (
            "gymnasium_robotics",
            "PointMaze_UMaze-v3",
            {"achieved_goal": (2,), "desired_goal": (2,), "observation": (4,)},
        ),
    ],
)
def test_an_id_trains_with_no_flags_and_resumes_exactly(tmp_path, caplog, package, env, parts):
    pytest.importorskip(package)
    zoo_core.train("ppo", env, out=tmp_path, steps=96, checkpoint_every=48, **QUIET)
    layout = zoo_core.load_policy(tmp_path / "policy.safetensors").policy.spaces.observation
    assert {part.name: part.shape for part in layout.parts} == parts
    unbroken = outcome(tmp_path)
    rewind(tmp_path)
    zoo_core.resume(tmp_path)
    assert outcome(tmp_path) == unbroken


def test_a_missing_package_gets_its_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "popgym", None)
    with pytest.raises(InputError, match=r'popgym-Other-v0 needs .* pip install ".\[popgym\]"'):
        gymnasium_factory.resolve("popgym-Other-v0")


def test_minigrid_cells_are_one_hot_and_its_words_have_ids_of_their_own():
    minigrid = pytest.importorskip("minigrid")
    raw = gymnasium.make("MiniGrid-DoorKey-5x5-v0")
    codes = raw.reset(seed=0)[0]["image"]
    planes = build_chain(["minigrid"])[0].preprocessor.wrap(raw, training=True).reset(seed=0)[0]
    assert (planes.sum(-1) == 3).all()
    assert np.array_equal(np.stack([part.argmax(-1) for part in np.split(planes, [11, 17], -1)], -1), codes)
    words = re.findall(r"\w+", " ".join([*minigrid.core.constants.COLOR_NAMES, *minigrid.core.constants.OBJECT_TO_IDX]))
    words += ["go", "to", "the", "pick", "up", "a"]
    assert len({word_ids(word, 1)[0] for word in words}) == len(set(words))


def test_a_minatar_episode_does_not_depend_on_the_one_before():
    pytest.importorskip("minatar")
    raw = gymnasium.make(gymnasium_factory.resolve("MinAtar/Breakout-v1"))
    env = build_chain(["minatar"])[0].preprocessor.wrap(raw, training=True)
    for seed in range(40):
        firsts = []
        for earlier in (1, 2):
            raw.unwrapped.game.last_action = raw.unwrapped.action_set[earlier]
            env.reset(seed=seed)
            firsts.append(env.step(0)[0])
        assert np.array_equal(*firsts)


def test_plain_wrappers_take_arguments_and_are_saved(tmp_path):
    (file := tmp_path / "short_game.py").write_text(
        "import gymnasium\ndef shorten(env, steps):\n    return gymnasium.wrappers.TimeLimit(env, steps)"
    )
    chain = f"gymnasium.wrappers:ReshapeObservation(shape=(2, 2)),{file}:shorten(steps=3)"
    result = zoo_core.train("ppo", "CartPole-v1", out=tmp_path / "run", steps=32, preprocess=chain, **QUIET)
    assert result.train_return == 3
    saved = json.loads(Path(result.run_dir, "run.json").read_text())["preprocess"]
    assert saved == ["gymnasium.wrappers:ReshapeObservation(shape=(2, 2))", f"{file}:shorten(steps=3)"]
    assert zoo_core.evaluate(result.run_dir, episodes=2).returns == [3, 3]
    with pytest.raises(InputError, match="trust_code"):
        zoo_core.load_policy(result.run_dir / "policy.safetensors")


def test_a_wrapper_from_python_may_drop_a_space_that_is_not_supported(tmp_path):
    def env():
        space = gymnasium.spaces.Dict(
            x=(raw := gymnasium.make("CartPole-v1")).observation_space, t=gymnasium.spaces.Text(3)
        )
        return gymnasium.wrappers.TransformObservation(raw, lambda x: {"x": x, "t": "abc"}, space)

    with pytest.raises(InputError, match=r"Text at 't'.*FilterObservation"):
        zoo_core.train("ppo", env, out=tmp_path, steps=16, **QUIET)
    chain = ['gymnasium.wrappers:FilterObservation(filter_keys=["x"])', gymnasium.wrappers.FlattenObservation]
    assert zoo_core.train("ppo", env, out=tmp_path, steps=16, preprocess=chain, **QUIET).updates


@pytest.mark.parametrize(
    ("link", "message"),
    [("gymnasium.wrappers:TimeLimit(steps=3)", "TimeLimit could not wrap.*'steps'"), ("builtins:repr", "gave a str")],
)
def test_a_wrong_wrapper_is_named(tmp_path, link, message):
    with pytest.raises(InputError, match=message):
        zoo_core.train("ppo", "CartPole-v1", out=tmp_path, steps=16, preprocess=link, **QUIET)

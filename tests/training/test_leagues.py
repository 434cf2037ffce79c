import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import zoo_core
from leagues import GUESSING, QUIET, RIVALS, TWO_CLOCKS, agent, outcome
from small_worlds import Guessing
from tiny_runs import TINY, lines_of, rewind
from zoo_core.accel import Accelerator
from zoo_core.api import InputError, Policy
from zoo_core.envs.batched.mixed import Clock, MixedSource
from zoo_core.experience import LocalCollector
from zoo_core.experiments import run_experiment
from zoo_core.settings.examining import examine_env
from zoo_core.settings.run import RunSettings


class Ticking(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 100, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.array([self.time], np.float32), 1.0, self.time == 3, False, {}


class Counting(Policy):
    state_size = 1

    def forward(self, observations, masks, state, noise):
        return (state * 0).long(), state + 1


def test_a_slow_clock_gives_whole_trajectories_and_keeps_its_memory():
    source, clocks = examine_env(RunSettings.parse({"env": Ticking})).source, [Clock(1, 8, None), Clock(3, None, 2)]
    env = MixedSource([source, source], clocks).open([0])
    collector = LocalCollector(env, Counting(None, source.spaces), Accelerator(enabled=False), np.random.default_rng(0))
    rollout = collector.collect(6)
    assert rollout.active.sum(axis=0).tolist() == [6, 2]
    assert rollout.observations[:2, 1, 0].tolist() == rollout.states[:2, 1, 0].tolist() == [0, 1]
    assert rollout.truncated[:, 1].tolist() == [False, True, False, False, False, False]
    rollout = collector.collect(6)  # ticks 6 and 7, and then only those of the slow clock
    assert rollout.active.sum(axis=0).tolist() == [2, 4]
    assert rollout.observations[:4, 1, 0].tolist() == rollout.states[:4, 1, 0].tolist() == [2, 0, 1, 2]
    assert [(clock.steps, clock.episodes, clock.spent) for clock in clocks] == [(8, 2, True), (6, 2, True)]


def test_one_agent_spends_each_budget_and_acts_in_each_environment(tmp_path):
    run = zoo_core.train(agents=[agent("ppo")], envs=TWO_CLOCKS, steps=60, out=tmp_path, **QUIET)
    assert (run.env_steps, run.total_steps, run.ended_by) == (180, 180, "steps")
    last = lines_of(tmp_path)[-1]
    assert last["eval/return/ppo"] == (last["eval/return/ppo/pole"] + last["eval/return/ppo/bot"]) / 2
    assert last["eval/return/ppo/bot"] == -30
    for name, raw in (("pole", gymnasium.make("CartPole-v1")), ("Acrobot-v1", gymnasium.make("Acrobot-v1"))):
        policy = zoo_core.load_policy(tmp_path / "policy.ppo.safetensors", env=name)
        observation, info = policy.wrap(raw).reset(seed=0)
        assert observation[6:].tolist() == ([1, 0] if name == "pole" else [0, 1])
        taken = {int(policy.act(observation, info, deterministic=False)) for _ in range(50)}
        assert taken == set(range(raw.action_space.n))
    alone, together = (zoo_core.evaluate(path) for path in (tmp_path / "policy.ppo.safetensors", tmp_path))
    assert list(alone.parts) == ["pole", "bot"]
    assert alone == together.parts["ppo"]
    recorded = zoo_core.record(tmp_path / "policy.ppo.safetensors", "bot", episodes=1, out=tmp_path / "data")
    assert recorded.returns == (-30,)
    with pytest.raises(InputError, match="`env`: pole, bot"):
        zoo_core.load_policy(tmp_path / "policy.ppo.safetensors")


@pytest.mark.parametrize(
    ("bodies", "expected"),
    [
        ("outer", {"a2c/pole", "a2c/bot", "es/pole", "es/bot"}),
        ("inner", {"a2c/pole", "es/bot"}),
        ([{"agent": "a2c", "env": "bot"}, {"agent": "es", "env": "pole"}], {"a2c/bot", "es/pole"}),
    ],
)
def test_layouts(tmp_path, bodies, expected):
    envs = [TWO_CLOCKS[0], {**TWO_CLOCKS[1], "episodes": 2, "preprocess": "time-limit(steps=10)"}]
    zoo_core.train(agents=[agent("a2c"), agent("es")], envs=envs, bodies=bodies, out=tmp_path, **QUIET)
    tags = {tag for line in lines_of(tmp_path) for tag in line}
    for group in ("eval", "episode"):
        assert {
            tag.split("/", 2)[2] for tag in tags if tag.startswith(f"{group}/return/") and tag.count("/") == 3
        } == expected


@pytest.mark.slow
def test_a_learner_meets_the_latest_weights_of_the_other(tmp_path):
    """Seekers that chase a hider who flees from them never settle; against a frozen one they win every round."""
    config = {"num_envs": 8, "rollout_steps": 12, "learning_rate": 0.02, "hidden": [4], "gamma": 0}
    agents = [{**entry, "algorithm": "ppo", "config": config} for entry in RIVALS]
    zoo_core.train(agents=agents, env=GUESSING, steps=4_000, eval_every=200, out=tmp_path / "both", **QUIET)
    scores = [line["eval/return/seekers"] for line in lines_of(tmp_path / "both") if "eval/return" in line]
    assert min(scores[len(scores) // 2 :]) < 3


@pytest.mark.slow
def test_a_frozen_policy_is_learnt_against_and_kept_with_the_run(tmp_path):
    zoo_core.train("pg", GUESSING, ids="hider_0", steps=16, config=TINY["pg"], out=tmp_path / "first", **QUIET)
    path = tmp_path / "first" / "policy.safetensors"
    with safetensors.safe_open(path, "pt") as file:
        weights, metadata = safetensors.torch.load_file(path), file.metadata()
    (bias,) = [name for name, tensor in weights.items() if name.endswith("bias") and tensor.shape == (3,)]
    weights[bias] = torch.tensor([0.0, 0.0, 50.0])  # it always hides in the last place
    safetensors.torch.save_file(weights, frozen := tmp_path / "stubborn.safetensors", metadata)

    seekers = {**RIVALS[0], "algorithm": "ppo", "config": {"rollout_steps": 12, "learning_rate": 0.02, "gamma": 0}}
    agents = [seekers, {"name": "hider", "policy": frozen, "ids": "hider_0"}]
    run = zoo_core.train(agents=agents, env=GUESSING, steps=1_000, out=tmp_path / "run", **QUIET)
    assert run.eval_return == 6
    assert (run.run_dir / "policy.hider.safetensors").read_bytes() == frozen.read_bytes()
    frozen.unlink()
    assert zoo_core.resume(run.run_dir, steps=1_100).env_steps >= 1_100
    assert zoo_core.evaluate(run.run_dir).mean_return == 6
    against_chance = zoo_core.evaluate(run.run_dir / "policy.seekers.safetensors", GUESSING, episodes=100)
    assert against_chance.mean_return == pytest.approx(2, abs=0.4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "roster",
    [
        {"agents": RIVALS, "env": GUESSING},
        {"agents": [agent("es", ids="seeker_*"), agent("a3c", ids="hider_0")], "env": GUESSING},
        {"agents": [agent("online-es", ids="first"), agent("a2c", ids="second")], "env": "small_worlds:Nim"},
        {"agents": [agent("ppo"), agent("dqn")], "envs": TWO_CLOCKS},
        {"agents": [agent("sac")], "envs": ["Pendulum-v1", {"env": "MountainCarContinuous-v0", "every": 2}]},
    ],
    ids=["dqn-ppo", "es-a3c", "turns", "clocks", "continuous"],
)
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, roster):
    zoo_core.train(**roster, steps=300, out=tmp_path, checkpoint_every=250, eval_every=200, **QUIET)
    expected = outcome(tmp_path)
    rewind(tmp_path)
    zoo_core.resume(tmp_path)
    assert outcome(tmp_path) == expected


@pytest.mark.slow
def test_a_killed_run_resumes_exactly(tmp_path):
    spec = {"agents": RIVALS, "env": GUESSING, "steps": 1_500, "checkpoint_every": 100, **QUIET}
    zoo_core.train(**spec, out=tmp_path / "whole")
    program = "import json, sys, zoo_core; zoo_core.train(**json.loads(sys.argv[1]), out=sys.argv[2])"
    command = [sys.executable, "-c", program, json.dumps(spec), tmp_path / "killed"]
    with subprocess.Popen(command, cwd=Path(__file__).parents[1]) as process:
        while process.poll() is None and len(list(tmp_path.glob("killed/checkpoints/*.zip"))) < 2:
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    zoo_core.resume(tmp_path / "killed")
    assert outcome(tmp_path / "killed") == outcome(tmp_path / "whole")


def test_a_finished_run_is_left_alone_unless_a_budget_grows(tmp_path, caplog):
    zoo_core.train(agents=[agent("pg")], envs=TWO_CLOCKS, steps=32, out=tmp_path, **QUIET)
    assert zoo_core.resume(tmp_path).env_steps == 152
    assert "nothing to do" in caplog.text
    with pytest.raises(InputError, match="Every budget is already spent"):
        zoo_core.resume(tmp_path, steps=10)
    assert zoo_core.resume(tmp_path, steps=64).env_steps == 184


def test_an_extension_that_was_killed_before_its_first_checkpoint_is_carried_on(tmp_path):
    zoo_core.train(agents=[agent("pg")], env="CartPole-v1", steps=32, out=tmp_path, **QUIET)
    record = json.loads((tmp_path / "run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(record | {"steps": 64}))
    assert zoo_core.resume(tmp_path).env_steps == 64


def test_changes_on_resume_take_effect_and_are_kept(tmp_path):
    zoo_core.train(agents=RIVALS, env=GUESSING, steps=16, out=tmp_path, **QUIET)
    before = zoo_core.load_policy(tmp_path / "policy.hider.safetensors").policy
    zoo_core.resume(tmp_path, steps=64, config={"hider.learning_rate": 1e-12}, eval_env_args={"rounds": 2})
    after = zoo_core.load_policy(tmp_path / "policy.hider.safetensors").policy
    torch.testing.assert_close(list(after.parameters()), list(before.parameters()), atol=1e-8, rtol=0)
    assert lines_of(tmp_path)[-1]["eval/length"] == 2
    assert set(zoo_core.evaluate(tmp_path).lengths) == {2}
    assert set(zoo_core.evaluate(tmp_path, env_args={"rounds": 3}).lengths) == {3}


@pytest.mark.slow
def test_a_spec_gives_a_report_by_body_a_video_and_a_mirror(tmp_path):
    spec = {"agents": RIVALS, "env": GUESSING, "steps": 100, "seeds": 2, "parallel": {"executor": "inline"}, **QUIET}
    mirror = tmp_path / "mirror"
    result = run_experiment(spec | {"tensorboard": True, "upload": mirror.as_uri()}, out=tmp_path / "out")
    assert not result.failures
    rows = {(row["name"], row["env"]): row for row in result.report.data["trials"]}
    assert set(rows) == {("seekers", f"{GUESSING} ids=seeker_*"), ("hider", f"{GUESSING} ids=hider_0")}
    assert {row["seeds"] for row in rows.values()} == {2}
    assert len(list(mirror.rglob("policy.hider.safetensors"))) == 2

    (run,) = (tmp_path / "out").rglob("seed-0")
    played = zoo_core.evaluate(run, episodes=1, video=tmp_path / "game.gif")
    assert played.parts["hider"].mean_return == -sum(played.parts["seekers"].returns)
    with Image.open(tmp_path / "game.gif") as video:
        assert video.n_frames == 7
    again = run_experiment(run / "run.json", out=tmp_path / "again")
    assert outcome(next(again.directory.rglob("seed-0"))) == outcome(run)


def test_a_downloaded_run_imports_no_environment_unasked(tmp_path):
    zoo_core.train(agents=RIVALS, env=GUESSING, steps=16, out=tmp_path, **QUIET)
    (tmp_path / "DOWNLOADED").touch()
    with pytest.raises(InputError, match="names 'small_worlds:Guessing' as its env"):
        zoo_core.evaluate(tmp_path)
    with pytest.raises(InputError, match="trust_code=True"):
        zoo_core.resume(tmp_path, steps=2_000)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"agents": ["ppo", "ppo"]}, "Two of `agents` are called ppo"),
        ({"agents": [{"algorithm": "ppo", "name": "../x"}]}, "name='../x' is not valid"),
        ({"agents": [{"algoritm": "ppo"}]}, "Did you mean 'algorithm'"),
        ({"agents": [{"policy": "random"}]}, "None of `agents` learns"),
        ({"agents": ["ppo", {"policy": "random"}]}, "no multi-agent environment to play in"),
        ({"agents": ["ppo", "dqn"], "bodies": "inner"}, "2 agents and 1 environments"),
        ({"agents": ["ppo"], "bodies": [{"agent": "pp"}]}, "Did you mean 'ppo'"),
        ({"agents": ["ppo", "dqn"], "bodies": [{"agent": "ppo"}]}, "dqn has no body"),
        ({"agents": ["ppo"], "ids": ["first"]}, "takes no `ids`"),
        ({"agents": ["ppo"], "envs": ["CartPole-v1", "Pendulum-v1"]}, "Only Discrete actions can be padded"),
        ({"agents": ["ppo"], "envs": ["CartPole-v1", "ALE/Pong-v5"]}, "shows images, which cannot be padded"),
        ({"agents": ["ppo", "dqn"], "envs": ["small_worlds:Nim"]}, "ppo and dqn would both play first"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(tmp_path, spec, message):
    with pytest.raises(InputError, match=message):
        run_experiment({"envs": ["CartPole-v1"], **spec}, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_league_of_format_1_still_opens(tmp_path):
    """The fixture was written by the first release. Never write it again: migrate."""
    fixtures = Path(__file__).parents[1] / "fixtures" / "format-1"
    folder = shutil.copytree(fixtures / "league", tmp_path / "run")
    before, expected = lines_of(folder), json.loads((fixtures / "returns.json").read_text())["league"]
    assert zoo_core.evaluate(folder, episodes=2).returns == pytest.approx(expected, rel=0.01)
    assert zoo_core.resume(folder, steps=100).env_steps > before[-1]["step"]
    assert lines_of(folder)[: len(before)] == before


def test_a_grid_overrides_the_entries_and_the_report_keeps_its_points_apart(tmp_path):
    envs = [{"env": GUESSING, "env_args": {"rounds": 4}, "episodes": 2}]
    spec = {"agents": [agent("pg", ids="hider_0")], "envs": envs, "parallel": {"executor": "inline"}, **QUIET}
    result = run_experiment(spec | {"grid": {"epochs": [3, 7], "env_args.rounds": [2]}}, out=tmp_path)
    rosters = [json.loads(path.read_text())["roster"] for path in tmp_path.rglob("run.json")]
    assert sorted(roster["agents"][0]["config"]["epochs"] for roster in rosters) == [3, 7]
    assert [roster["envs"][0]["env_args"] for roster in rosters] == [{"rounds": 2}] * 2
    assert sorted(row["name"] for row in result.report.data["trials"]) == ["pg epochs=3", "pg epochs=7"]


def test_an_environment_from_python_is_passed_again_and_other_changes_are_refused(tmp_path):
    zoo_core.train(agents=RIVALS, env=Guessing, steps=16, out=tmp_path, **QUIET)
    with pytest.raises(InputError, match="Python object as its env"):
        zoo_core.evaluate(tmp_path)
    assert list(zoo_core.evaluate(tmp_path, Guessing).parts) == ["seekers", "hider"]
    with pytest.raises(InputError, match="resumes with the `agents` that it had"):
        zoo_core.resume(tmp_path, steps=64, env=Guessing, agents=["ppo"])
    assert zoo_core.resume(tmp_path, steps=64, env={"Guessing": Guessing}).env_steps >= 128


def test_an_agent_takes_the_network_of_its_first_weights(tmp_path):
    first = zoo_core.train("pg", "CartPole-v1", steps=16, config=TINY["pg"], out=tmp_path / "first", **QUIET).run_dir
    config = {"num_envs": 1, "rollout_steps": 8, "learning_rate": 1e-12}
    agents = [{"algorithm": "pg", "config": config, "init_from": str(first)}]
    second = zoo_core.train(agents=agents, env="CartPole-v1", steps=8, out=tmp_path / "second", **QUIET).run_dir
    before, after = (zoo_core.load_policy(path).policy for path in (first, second / "policy.pg.safetensors"))
    torch.testing.assert_close(list(after.parameters()), list(before.parameters()))

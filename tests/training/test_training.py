import dataclasses
import json
import textwrap

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

import zoo_core
from small_envs import AnySpaces, Counter, Drift
from tiny_runs import TINY, lines_of, spec_of, tiny_run
from zoo_core.api import InputError, Observer, RunError
from zoo_core.registry import references
from zoo_core.registry.discovery import installed
from zoo_core.settings.algorithms import Algorithm
from zoo_core.settings.presets import shipped_presets
from zoo_core.settings.run import RunSettings
from zoo_core.storage.policy_file import read_policy
from zoo_core.training.planning.run import plan_run


def train(out, env=Drift, **changes):
    return zoo_core.train(**{"algorithm": "pg", "env": env, "steps": 160, "config": TINY["pg"], "out": out} | changes)


class LateMask(Counter):
    def step(self, action):
        return *super().step(action)[:4], {"action_mask": [1, 0]}


class Unsaveable(Counter):
    def state_dict(self):
        return {"seen": set()}

    def load_state_dict(self, state):
        pass


def test_the_folder_and_its_figures(tmp_path):
    result = train(tmp_path, Counter, env_args={"length": 4}, eval_env_args={"reward": 2}, log_info=["success"])
    names = {path.name for path in tmp_path.iterdir()}
    assert {"run.json", "metrics.jsonl", "checkpoints", "policy.safetensors", "best.safetensors"} <= names
    assert (result.env_steps, result.updates, result.train_return, result.eval_return) == (160, 40, 4, 8)
    lines = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert (
        lines[-1].items() >= {"episode/return": 4, "episode/length": 4, "info/success": 0.5, "eval/return": 8}.items()
    )

    (events,) = tmp_path.glob("events.out.tfevents.*")
    values = [(event.step, v) for event in LegacyEventFileLoader(str(events)).Load() for v in event.summary.value]
    logged = {(line["step"], tag): value for line in lines for tag, value in line.items() if tag != "step"}
    assert {(step, v.tag): v.simple_value for step, v in values[1:]} == pytest.approx(logged)
    assert b"learning_rate" in values[0][1].metadata.plugin_data.content


def test_out_never_overwrites(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = (train(None, "CartPole-v1", steps=16).run_dir for _ in range(2))
    assert (first.name, second.name) == ("pg-CartPole-v1-1", "pg-CartPole-v1-2")
    with pytest.raises(InputError, match="already holds a run"):
        train(first)
    with pytest.raises(InputError, match="not empty"):
        train(tmp_path)
    assert (first / "policy.safetensors").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"algorithm": "ppoo"}, "Did you mean 'ppo'"),
        ({"env": "Cartpole-v1"}, "Did you mean 'CartPole-v1'"),
        ({"config": {"gama": 1}}, "Did you mean 'gamma'"),
        ({"config": {"gamma": 2}}, "less than or equal to 1"),
        ({"config": {"rollout_steps": 10**12}}, "GB of memory is free. Lower `rollout_steps`"),
        ({"config": {"num_envs": 10**10}}, "GB of memory is free. Lower `rollout_steps` or `num_envs`"),
        ({"steps": 0}, "greater than 0"),
        ({"step": 5}, "Did you mean 'steps'"),
        ({"preset": "cartpol"}, "Did you mean 'cartpole'"),
        ({"env_args": {"colour": 1}}, "unexpected keyword argument 'colour'"),
        ({"eval_env_args": {"continuous": True}}, "keep the spaces"),
        ({"device": "gpu"}, 'Use `device="cpu"`'),
        ({"init_from": "absent"}, "no policy at absent"),
        ({"observers": ["tensorbord"]}, "Did you mean 'tensorboard'"),
        ({"algorithm": "dqn", "env": "Pendulum-v1", "config": {}}, '`preprocess="bin-actions"`'),
        ({"env": LateMask}, "from step.. but not from reset"),
        ({"env": Unsaveable}, "cannot hold the set"),
        ({"out": "s3://bucket/run"}, "use `upload`"),
        ({"env": lambda: AnySpaces(spaces.Text(3), spaces.Discrete(2))}, "has a Text"),
    ],
)
def test_bad_input_leaves_nothing_behind(changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(**{"out": tmp_path / "deep" / "run"} | changes)
    assert not list(tmp_path.iterdir())


def test_an_unwritable_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot write to"):
        train(tmp_path / "file" / "run")


def test_a_nan_stops_the_run_and_keeps_the_last_checkpoint(tmp_path):
    class Sours(Counter):
        def step(self, action):
            self.reward = np.nan if self.episode == 10 else 1
            return super().step(action)

    with pytest.raises(RunError, match="reward that is NaN"):
        train(tmp_path, Sours, checkpoint_every=16, keep_checkpoints=1)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["step-000000000048.zip"]


def test_an_endless_evaluation_is_capped_and_reported(tmp_path, caplog):
    assert train(tmp_path, Counter, env_args={"length": -1}, eval_max_steps=7, eval_episodes=3).eval_return == 7
    assert lines_of(tmp_path)[-1]["eval/capped"] == 3
    assert "stopped at 7 steps" in caplog.text


@pytest.mark.parametrize(("eval_every", "steps"), [(32, 32), (0, 48)])
def test_stopping_at_a_return(eval_every, steps, tmp_path):
    result = train(tmp_path, Counter, env_args={"length": 4}, stop_at_return=4, eval_every=eval_every)
    assert (result.ended_by, result.env_steps) == ("return", steps)


def test_a_time_limit_leaves_a_run_that_resumes(tmp_path):
    assert train(tmp_path, "CartPole-v1", max_time=1e-9).ended_by == "time"
    assert zoo_core.resume(tmp_path, max_time=None).env_steps == 160


def test_the_evaluation_at_a_time_limit_does_not_end_a_run_before_an_unbroken_one(tmp_path):
    stopped = train(tmp_path, Counter, env_args={"length": 4}, stop_at_return=4, eval_every=64, max_time=1e-9)
    assert (stopped.ended_by, stopped.env_steps, stopped.eval_return) == ("time", 16, 4)
    resumed = zoo_core.resume(tmp_path, env=Counter, max_time=None)
    assert (resumed.ended_by, resumed.env_steps) == ("return", 64)


@pytest.mark.parametrize("eval_every", [0, 32])
@pytest.mark.parametrize(("forgets", "normalize", "warnings"), [(True, True, 1), (True, False, 0), (False, True, 0)])
def test_a_trainer_that_never_updates_its_normalizer_is_told_so(
    forgets, normalize, warnings, eval_every, tmp_path, caplog
):
    class Forgetful(references.load(spec_of("pg").trainer)):
        def __init__(self, config, context):
            super().__init__(config, context)
            if forgets:
                self.network.normalizer.absorb = lambda moments: None

    config = TINY["pg"] | {"normalize_observations": normalize}
    train(tmp_path, algorithm=spec_of("pg", trainer=Forgetful), config=config, eval_every=eval_every, accel=False)
    assert caplog.text.count("has never updated its policy's `normalizer`") == warnings


def test_no_evaluation_means_one_instance_at_a_time(tmp_path):
    class Licensed(Drift):
        running = 0

        def __init__(self):
            super().__init__()
            Licensed.running += 1
            assert Licensed.running == 1

        def close(self):
            Licensed.running -= 1

    assert train(tmp_path, Licensed, eval_every=0, config=TINY["pg"] | {"num_envs": 1}).eval_return is None
    assert Licensed.running == 0


def test_the_best_policy_is_that_of_the_best_evaluation(tmp_path):
    result = train(tmp_path, "CartPole-v1", eval_every=16, preset="none", config=TINY["pg"] | {"learning_rate": 0.1})
    scores = {line["step"]: line["eval/return"] for line in lines_of(tmp_path)}
    assert scores[read_policy(tmp_path / "best.safetensors").description["steps"]] == max(scores.values())
    assert result.best_return == max(scores.values()) > min(scores.values())


def test_fine_tuning_starts_from_the_given_weights(tmp_path, caplog):
    train(tmp_path / "first")
    train(tmp_path / "next", seed=1, init_from=tmp_path / "first", config=TINY["pg"] | {"learning_rate": 1e-12})
    first, following = (zoo_core.load_policy(tmp_path / name).policy for name in ("first", "next"))
    torch.testing.assert_close(list(first.parameters()), list(following.parameters()))
    train(tmp_path / "relu", config=TINY["pg"] | {"activation": "relu"}, steps=16)
    train(tmp_path / "unsaid", init_from=tmp_path / "relu", config={"rollout_steps": 2}, steps=16)
    assert "ReLU" in str(zoo_core.load_policy(tmp_path / "unsaid").policy)
    train(tmp_path / "misspelt", init_from=tmp_path / "first", init_except="critic.*,actr.*", steps=16)
    assert [text.split()[0] for text in caplog.messages if "init_except" in text] == ["'actr.*'"]
    with pytest.raises(InputError, match="does not fit this run"):
        train(tmp_path / "wider", init_from=tmp_path / "first", config={"hidden": [5]})


def test_presets_apply_by_default_and_give_way(tmp_path):
    def plan(**changes):
        return plan_run(RunSettings.parse({"algorithm": "ppo", "env": "CartPole-v1", **changes})).first_body

    assert (plan().settings.preset, plan().config.epochs) == ("cartpole", 20)
    assert (plan(config={"epochs": 3}).config.epochs, plan(config={"epochs": 3}).config.gamma) == (3, 0.98)
    assert plan(preset="none").config.epochs == plan(env=Drift).config.epochs == 10
    file = tmp_path / "mine.yaml"
    file.write_text("steps: 1e6\r\nconfig:\r\n  learning_rate: 1e-4\r\n", encoding="utf-16")
    assert (plan(preset=file).settings.steps, plan(preset=file).config.learning_rate) == (1_000_000, 1e-4)


def test_every_shipped_preset_is_valid():
    for entry in installed().entries("algorithm"):
        presets = shipped_presets(entry.spec)
        assert presets
        for name, preset in presets.items():
            Algorithm.find(entry.spec.name).config_class.parse(preset.config, name)


def test_a_failing_observer_is_dropped(tmp_path, caplog):
    class Fails(Observer):
        def record(self, step, metrics):
            raise ConnectionError("down")

    assert train(tmp_path, observers=[Fails]).env_steps == 160
    assert caplog.text.count("Fails failed in record()") == 1


def test_local_pieces_need_no_packaging(tmp_path):
    file = tmp_path / "idea.py"
    source = """
        import dataclasses, gymnasium, torch
        from zoo_core.api import Observer, Preprocessor
        from zoo_pg.manifest import zoo_algorithms

        algorithm = dataclasses.replace(zoo_algorithms()[0], name="idea")

        class Encoder(torch.nn.Linear):
            def __init__(self, layout):
                super().__init__(layout.shape[0], 5)

        class Limit(Preprocessor):
            steps: int
            def wrap(self, env, *, training):
                return gymnasium.wrappers.TimeLimit(env, self.steps)

        class Note(Observer):
            def start(self, run):
                (run.directory / "note").write_text(str(run.total_steps))
    """
    file.write_text(textwrap.dedent(source))
    pieces = {"algorithm": f"{file}:algorithm", "preprocess": f"{file}:Limit(steps=2)", "observers": [f"{file}:Note"]}
    train(tmp_path / "run", "CartPole-v1", config=TINY["pg"] | {"encoder": f"{file}:Encoder"}, **pieces)
    assert zoo_core.resume(tmp_path / "run", steps=192).eval_return == 2
    assert (tmp_path / "run" / "note").read_text() == "192"
    assert zoo_core.load_policy(tmp_path / "run").policy.torsos[0].size == 5


def test_saved_arguments_keep_their_tuples_and_follow_a_moved_environment(tmp_path, caplog):
    source = "from small_envs import Counter\ndef make(goal=None):\n    return Counter(reward=1 + (goal == (7, 7)))"
    for name in ("here.py", "there.py"):
        (tmp_path / name).write_text(source)
    run = train(tmp_path / "run", f"{tmp_path}/here.py:make", env_args={"goal": (7, 7)}, steps=16).run_dir
    assert zoo_core.resume(run, steps=32).eval_return == 6
    assert zoo_core.evaluate(run / "policy.safetensors", f"{tmp_path}/there.py:make").mean_return == 6
    assert zoo_core.evaluate(run, Counter).mean_return == 3
    assert "saved arguments goal are left out" in caplog.text


def test_wrappers_that_a_snapshot_would_miss_are_named():
    def make():
        return gymnasium.wrappers.FrameStackObservation(gymnasium.wrappers.TimeLimit(Unsaveable(), 9), 2)

    plan = plan_run(
        RunSettings.parse({"algorithm": "pg", "env": make, "preprocess": "reward-clip", "workers": 1})
    ).first_body
    assert "its wrappers FrameStackObservation do not" in plan.notes[-1]


def test_the_best_policy_is_that_of_the_best_evaluation_across_a_resume(tmp_path):
    rewards = iter([1, 5, 2, 4, 3])

    class Scripted(Counter):
        def __init__(self, judged=False):
            super().__init__(length=1)
            self.judged = judged

        def step(self, action):
            self.reward = next(rewards) if self.judged else 0
            return super().step(action)

    train(tmp_path, Scripted, steps=48, eval_every=16, eval_episodes=1, eval_env_args={"judged": True})
    result = zoo_core.resume(tmp_path, steps=80, env=Scripted)
    assert (result.eval_return, result.best_return) == (3, 5)
    assert read_policy(tmp_path / "best.safetensors").description["steps"] == 32


def test_a_saved_policy_is_evaluated_with_the_runs_evaluation_arguments(tmp_path):
    train(tmp_path, "small_envs:Counter", steps=16, env_args={"length": 4}, eval_env_args={"reward": 2})
    assert zoo_core.evaluate(tmp_path, episodes=1).returns == [8]


def test_a_metric_that_is_not_finite_is_said_once(tmp_path, caplog):
    class Diverging(references.load(spec_of("pg").trainer)):
        def step(self):
            return dataclasses.replace(super().step(), metrics={"odd": float("nan"), "fine": 1})

    tiny_run(tmp_path, spec_of("pg", trainer=Diverging), config=TINY["pg"])
    assert [message for message in caplog.messages if "NaN" in message] == [
        "train/odd was NaN or infinite by step 16. Such values are not logged."
    ]
    assert [("train/odd" in line, line["train/fine"]) for line in lines_of(tmp_path)] == [(False, 1)] * 6

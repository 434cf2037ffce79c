import json

import numpy as np
import PIL.Image
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import leagues
import zoo_core
from tiny_runs import QUICK, TINY, contents, lines_of, outcome, spec_of, tiny_run, trained
from zoo_core.api import Callback, InputError, RunError
from zoo_core.registry import references
from zoo_core.training.callbacks import settings as live_settings

EVALUATED = {"eval_every": 32, "eval_episodes": 2}


class Does(Callback):
    """Calls `action(run)` after a step."""

    def __init__(self, action, step=32):
        self.action, self.step = action, step

    def on_step(self, run):
        if run.steps >= self.step and self.action:
            action, self.action = self.action, None
            self.result = action(run)


class Diary(Callback):
    saved = ("entries",)

    def __init__(self):
        self.entries = []

    def on_start(self, run):
        self.entries.append(("start", run.steps))

    def on_step(self, run):
        self.entries.append(("step", run.steps, run.progress, run.metrics["train/learning_rate"]))

    def on_evaluation(self, run):
        assert run.score == pytest.approx(np.mean([episode.score for episode in run.episodes]))
        assert run.metrics["eval/return"] == run.score
        self.entries.append(("evaluation", run.steps, len(run.episodes)))

    def on_end(self, run):
        self.entries.append(("end", run.steps))

    def close(self):
        self.entries.append("close")


def record_of(folder):
    return json.loads((folder / "run.json").read_text())


def test_the_order_of_calls_and_that_watching_changes_nothing(tmp_path):
    settings = {"steps": 48, "config": TINY["pg"] | {"learning_rate": 0.75}, **EVALUATED}
    tiny_run(tmp_path / "watched", callbacks=[diary := Diary(), Does(lambda run: run.policy())], **settings)
    assert diary.entries == [
        ("start", 0),
        ("step", 16, 1 / 3, 0.75),
        ("step", 32, 2 / 3, pytest.approx(0.5)),
        ("evaluation", 32, 2),
        ("step", 48, 1, pytest.approx(0.25)),
        ("evaluation", 48, 2),
        ("end", 48),
        "close",
    ]
    assert outcome(tmp_path / "watched") == outcome(tiny_run(tmp_path / "alone", **settings).run_dir)


def test_the_policy_is_a_snapshot_that_acts_and_saves(tmp_path):
    def take(run):
        run.save_policy("early")
        return run.policy()

    encoder = lambda layout, config: torch.nn.Linear(layout.shape[0], 3)  # noqa: E731
    tiny_run(tmp_path, callbacks=[does := Does(take)], config=TINY["pg"] | {"encoder": encoder})
    saved = zoo_core.load_policy(tmp_path / "policies" / "early.safetensors", encoder=encoder)
    observation = np.full(saved.policy.spaces.observation.shape, 0.5, np.float32)
    assert does.result.act(observation) == saved.act(observation)
    assert does.result.value(observation) == saved.value(observation)
    assert does.result.act(observation) != zoo_core.load_policy(tmp_path, encoder=encoder).act(observation)


def test_numbers_and_images_are_logged(tmp_path):
    def log(run):
        run.log("level", 1)
        run.log("level", torch.tensor(2.0))
        run.log("own/group", np.int64(3))
        run.log_image("../map", [[0, 0.5, 1]])

    tiny_run(tmp_path, callbacks=[Does(log)], tensorboard=True)
    assert [
        (line["step"], line["callback/level"], line["own/group"]) for line in lines_of(tmp_path) if "own/group" in line
    ] == [(32, 1.5, 3)]
    (picture,) = tmp_path.glob("images/*/step-000000000032.png")
    assert np.array(PIL.Image.open(picture)).tolist() == [[0, 128, 255]]
    (event,) = EventAccumulator(str(tmp_path)).Reload().Images("../map")
    assert (event.step, event.width, event.height, event.encoded_image_string) == (32, 3, 1, picture.read_bytes())


def test_a_checkpoint_on_request(tmp_path):
    tiny_run(tmp_path, callbacks=[Does(lambda run: run.checkpoint(), 48)], checkpoint_every=None)
    assert sorted(int(path.stem[5:]) for path in (tmp_path / "checkpoints").iterdir()) == [48, 96]


def test_a_stopped_run_is_finished_until_it_is_extended(tmp_path, caplog):
    result = tiny_run(tmp_path, callbacks=[Does(lambda run: run.stop("enough"), 48), diary := Diary()], **EVALUATED)
    assert (result.ended_by, result.stop_reason, result.env_steps) == ("callback", "enough", 48)
    assert [entry[:2] for entry in diary.entries[-3:-1]] == [("step", 48), ("end", 48)]
    assert lines_of(tmp_path)[-1]["eval/return"] == result.eval_return
    assert zoo_core.resume(tmp_path, callbacks=[Does(None), Diary()]).env_steps == 48
    assert "finished at step 48 (enough)" in caplog.text
    result = zoo_core.resume(tmp_path, steps=96, callbacks=[Does(None), diary := Diary()])
    assert (result.ended_by, result.stop_reason, result.env_steps) == ("steps", None, 96)
    assert [entry for entry in diary.entries if entry[0] == "start"] == [("start", 0)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda run: 1 / 0, r"Does failed in on_step\(\) \(.*test_callbacks.py, line \d+\): ZeroDivisionError"),
        (
            lambda run: run.set(learning_rate=1.0, num_envs=3),
            "num_envs cannot change while pg trains.*only learning_rate",
        ),
        (lambda run: run.set(learning_rate=-1), "should be greater than 0"),
        (lambda run: run.set(learning_rat=1), "learning_rate"),
        (lambda run: run.set(eval_every=1), "eval_every is the run's"),
        (lambda run: run.envs.call("missing"), "environment attribute"),
        (lambda run: run.envs.call("close", object()), "remember=False"),
        (lambda run: run.eval_envs, "no evaluations"),
        (lambda run: run.log("eval/return", 1), "cannot log under"),
        (lambda run: run.log("several", [1, 2]), "Log one number"),
        (lambda run: run.log_image("map", np.zeros((3, 8, 8))), "height, width"),
        (lambda run: run.log_image("map", np.full((8, 8), 255.0)), "from 0 to 1"),
        (lambda run: run.save_policy("../outside"), "cannot name a policy"),
    ],
)
def test_an_error_stops_the_run_with_a_checkpoint(action, message, tmp_path, unbroken):
    with pytest.raises(RunError, match=f"{message}.*checkpoint at step 32"):
        tiny_run(tmp_path, callbacks=[Does(action)], checkpoint_every=None)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["step-000000000032.zip"]
    zoo_core.resume(tmp_path, callbacks=[Does(None)])
    assert outcome(tmp_path) == unbroken


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return outcome(tiny_run(tmp_path_factory.mktemp("unbroken")).run_dir)


def test_state_that_cannot_be_saved_costs_no_checkpoint(tmp_path):
    diary = Diary()
    with pytest.raises(RunError, match=r"Diary failed in state_dict.*cannot hold the object.*step 48"):
        tiny_run(tmp_path, callbacks=[diary, Does(lambda run: diary.entries.append(object()), 48)])
    zoo_core.resume(tmp_path, callbacks=[diary := Diary(), Does(None)])
    assert [entry[1] for entry in diary.entries if entry[0] == "step"] == [16, 32, 64, 80, 96]


class Misspelt(Callback):
    def _on_step(self):
        pass


class NoArgument(Callback):
    def on_step(self):
        pass


class Forgetful(Diary):
    saved = ("level",)


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        ("early-stoping", "early-stopping"),
        ("early-stopping(patients=3)", "patience"),
        ("early-stopping", "no evaluations"),
        ("save-policy", "needs a value"),
        ("save-policy(every=0)", "greater than 0"),
        (dict, "not a callback"),
        (lambda run: None, "could not be made.*subclass"),
        (Callback, "does nothing"),
        (Misspelt, "_on_step.*on_step"),
        (NoArgument, r"on_step\(self, run\)"),
        (Forgetful, "set in __init__"),
    ],
)
def test_a_bad_callback_is_refused_before_anything_is_written(callback, message, tmp_path):
    with pytest.raises(InputError, match=message):
        tiny_run(tmp_path / "run", callbacks=[callback])
    assert not (tmp_path / "run").exists()


def test_an_object_in_a_file_serves_each_run_afresh(tmp_path):
    (file := tmp_path / "my (own) ideas.py").write_text(
        "from zoo_core.api import Callback\n"
        "class Count(Callback):\n"
        "    def __init__(self, label='', start=0): self.count = start\n"
        "    def on_step(self, run): self.count += 1; run.log('count', self.count)\n"
        "count = Count()\n"
    )
    for name, callback, last in (("a", "count", 6), ("b", "count", 6), ("c", "Count(label=a:b, start=10)", 16)):
        assert lines_of(tiny_run(tmp_path / name, callbacks=f"{file}:{callback}").run_dir)[-1]["callback/count"] == last


LIVE = [
    pytest.param(name, key, marks=[pytest.mark.slow] * (name not in QUICK))
    for name in TINY
    for key in references.load(spec_of(name).trainer).live_settings
    if key != "tasks_per_generation"  # which needs a set of tasks
]


@pytest.mark.parametrize(("algorithm", "key"), LIVE)
def test_each_live_setting_acts_as_if_it_had_been_given(algorithm, key, tmp_path):
    class Sets(Callback):
        def on_start(self, run):
            run.set(**{key: value})

    def run(name, config, callbacks=()):
        env = "CartPole-v1" if "discrete" in spec_of(algorithm).supports.actions else "Pendulum-v1"
        config = TINY[algorithm] | config
        trained(algorithm, env, tmp_path / name, 130, config, accel=False, executor="inline", callbacks=callbacks)
        return contents(tmp_path / name / "policy.safetensors")

    value = 3 if references.load(spec_of(algorithm).config).model_fields[key].annotation is int else 0.0625
    given = run("given", {key: value})
    assert run("set", {}, [Sets()]) == given
    if key == "learning_rate":  # so the runs are long enough to learn
        assert run("unchanged", {})[0] != given[0]


def test_changes_are_recorded_and_a_users_later_change_wins(tmp_path):
    config = TINY["pg"] | {"learning_rate_schedule": "constant"}
    tiny_run(tmp_path, config=config, callbacks=[Does(lambda run: run.set(learning_rate=0.5, clip=0.25))])
    assert [line["train/learning_rate"] for line in lines_of(tmp_path)] == [1e-3] * 2 + [0.5] * 4
    first = {"step": 32, "key": "config.learning_rate", "from": 1e-3, "to": 0.5, "callback": "Does"}
    assert (record_of(tmp_path)["changes"][0], record_of(tmp_path)["config"]["learning_rate"]) == (first, 1e-3)
    reads = Does(lambda run: (run.config.learning_rate, run.config.clip))
    zoo_core.resume(tmp_path, steps=112, config={"learning_rate": 0.125}, callbacks=[reads])
    assert reads.result == (0.125, 0.25)


def test_the_record_of_a_setting_that_always_changes_is_bounded(tmp_path, monkeypatch):
    class Restless(Callback):
        def on_step(self, run):
            run.set(clip=run.steps)

    monkeypatch.setattr(live_settings, "MOST_LISTED", 2)
    changes = record_of(tiny_run(tmp_path, callbacks=[Restless]).run_dir)["changes"]
    assert [(each["step"], each.get("last_step"), each["to"]) for each in changes] == [(16, None, 16), (32, 96, 96)]


def test_a_league_has_a_view_of_each_agent(tmp_path):
    def look(run):
        with pytest.raises(InputError, match=r"run.agents\[NAME\].policy"):
            run.policy()
        run.set(clip=0.5)
        run.agents["dqn"].set(learning_rate=0.25)
        run.agents["dqn"].log("own", 1)
        run.save_policy("both")
        return {
            name: (agent.config.learning_rate, len(agent.envs.get_attr("gravity")))
            for name, agent in run.agents.items()
        }

    agents = [leagues.agent("pg"), leagues.agent("dqn")]
    zoo_core.train(
        agents=agents,
        env="CartPole-v1",
        steps=64,
        out=tmp_path,
        callbacks=[does := Does(look)],
        accel=False,
        **leagues.QUIET,
    )
    assert does.result == {"pg": (1e-3, 2), "dqn": (0.25, 2)}
    assert {path.name for path in (tmp_path / "policies").iterdir()} == {"both.pg.safetensors", "both.dqn.safetensors"}
    assert any("callback/own/dqn" in line for line in lines_of(tmp_path))


def test_save_policy_keeps_policies_that_travel_with_the_run(tmp_path):
    remote = (tmp_path / "remote").as_uri()
    tiny_run(tmp_path / "run", callbacks=["save-policy(every=4e1)"], upload=remote)
    zoo_core.resume(remote, out=tmp_path / "copy", trust_code=True)
    kept = sorted((tmp_path / "copy" / "policies").iterdir())
    assert [(path.name, contents(path)[1]["steps"]) for path in kept] == [
        ("step-000000000048.safetensors", 48),
        ("step-000000000080.safetensors", 80),
    ]

"""Budgets of updates, runs with no environment, and going on online."""

import functools
import json
import shutil
import threading

import numpy as np
import pytest
from gymnasium import spaces
from typer.testing import CliRunner

import zoo_core
from dataset_worlds import QUIET, SMALL, counting, edit
from saved_policy_worlds import CHOICE, VECTOR, Sampled
from tiny_runs import TINY, contents, lines_of, outcome, rewind, trained
from zoo_core.api import InputError
from zoo_core.cli.app import app
from zoo_core.experiments import report, run_experiment

FITTING = functools.partial(Sampled, spaces.Box(-99, 99, (2,)), spaces.Box(-2, 2, (1,)))


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    out = tmp_path_factory.mktemp("demos")
    return zoo_core.record(lambda seen: int(seen[2] > 0), "CartPole-v1", episodes=6, out=out).path


def clone(out, dataset, env=None, **settings):
    return zoo_core.train("bc", env, dataset=dataset, out=out, **QUIET | {"config": SMALL, "steps": 45} | settings)


def test_everything_follows_the_budget_of_updates(tmp_path, demos):
    run = clone(tmp_path, demos, "CartPole-v1", eval_every=20, eval_episodes=1, checkpoint_every=30)
    assert (run.steps, run.updates, run.total_steps, run.env_steps, run.step_unit) == (45, 45, 45, 0, "update")
    lines = lines_of(tmp_path)
    assert [(line["step"], line["train/updates"]) for line in lines] == [(n, n) for n in (10, 20, 30, 40, 45)]
    assert [line["step"] for line in lines if "eval/return" in line] == [20, 40, 45]
    assert [int(path.stem[5:]) for path in sorted((tmp_path / "checkpoints").iterdir())] == [30, 45]
    assert "time/updates_per_second" in zoo_core.read_metrics(run)
    assert zoo_core.resume(run).steps == 45


@pytest.mark.slow
def test_the_command_with_no_environment(tmp_path, demos):
    arguments = ["train", "bc", "--dataset", str(demos), "--steps", "20", "--no-accel", "--out", str(tmp_path / "run")]
    shown = CliRunner().invoke(app, arguments)
    assert "update 20 of 20" in shown.stderr
    assert "Finished: 20 updates in" in shown.stdout
    assert "--env ENV" in shown.stdout
    with pytest.raises(InputError, match=r"learnt from a dataset with no environment\. Give one with `env`"):
        zoo_core.evaluate(tmp_path / "run")
    assert zoo_core.evaluate(tmp_path / "run", "CartPole-v1", episodes=1).mean_return > 0


@pytest.mark.slow
def test_with_no_environment_the_held_out_loss_picks_the_best_and_stops_early(tmp_path):
    noise = zoo_core.record("random", Sampled, episodes=4, out=tmp_path / "noise")
    config = SMALL | {"learning_rate": 0.03, "held_out": 0.5}
    run = clone(
        tmp_path / "run", noise, config=config, steps=900, eval_every=10, callbacks="early-stopping(patience=3)"
    )
    losses = {line["step"]: line["held_out/loss"] for line in lines_of(run.run_dir)}
    best = min(losses, key=losses.get)
    assert (run.ended_by, run.steps, run.best_objective, run.eval_return) == ("callback", best + 30, losses[best], None)
    assert contents(run.run_dir / "best.safetensors")[1]["steps"] == best


@pytest.mark.slow
def test_an_environment_changes_nothing_that_is_learnt(tmp_path, demos):
    runs = [clone(tmp_path / str(env), demos, env, eval_episodes=1) for env in (None, "CartPole-v1")]
    assert outcome(runs[0].run_dir)[0][0] == outcome(runs[1].run_dir)[0][0]


def test_a_policy_with_guessed_spaces_says_why_it_does_not_fit(tmp_path):
    run = clone(tmp_path / "run", counting(tmp_path / "data", action_space=None), steps=1)
    with pytest.raises(InputError, match="It has the spaces of its dataset"):
        zoo_core.evaluate(run, functools.partial(Sampled, spaces.Box(-99, 99, (2,)), spaces.Box(-3, 3, (1,))))


def test_an_instance_that_cannot_be_copied_still_evaluates(tmp_path):
    (env := FITTING()).lock = threading.Lock()
    assert clone(tmp_path / "run", counting(tmp_path / "data"), env, eval_episodes=2).eval_return is not None


def test_a_resume_is_exact_and_needs_the_same_data(tmp_path):
    dataset = counting(tmp_path / "data")
    whole = outcome(run := clone(tmp_path / "run", dataset, checkpoint_every=20, eval_every=10).run_dir)
    rewind(run)
    moved = shutil.copytree(dataset, tmp_path / "moved")
    edit(dataset, "episode_1/actions", 0, 0.25)
    with pytest.raises(InputError, match="not the one that this run began with"):
        zoo_core.resume(run)
    assert outcome(zoo_core.resume(run, dataset=moved).run_dir) == whole


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dataset": None, "env": "CartPole-v1"}, "bc learns from a dataset"),
        ({"dataset": None}, "needs an algorithm and an environment or a dataset"),
        ({"dataset": [1]}, "A dataset is a folder, an id or a MinariDataset, not a list"),
        ({"algorithm": "ppo", "env": "CartPole-v1"}, "ppo has no replay for a dataset to fill"),
        ({"algorithm": "dqn"}, "dqn goes on learning in an environment"),
        ({"algorithm": "dqn", "env": "CartPole-v1", "config": {"buffer_size": 20}}, "the replay buffer holds 20"),
        ({"objective": "length"}, "The objective length needs an environment"),
        ({"objective": "min:held_out/loss", "env": "CartPole-v1"}, "objective of a run with no environment"),
        ({"render": True}, "`render` needs an environment"),
        ({"algorithm": None, "dataset": None, "agents": ["bc"], "env": "CartPole-v1"}, "bc trains alone"),
    ],
)
def test_what_does_not_go_together_is_refused(tmp_path, demos, settings, message):
    with pytest.raises(InputError, match=message):
        zoo_core.train(**{"algorithm": "bc", "dataset": demos, **settings}, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_specs_and_reports_count_updates(tmp_path, demos):
    shutil.copytree(demos, tmp_path / "demos")
    (tmp_path / "spec.toml").write_text(
        'algorithms = ["bc", "ppo"]\ndataset = "demos"\nsteps = 20\neval_every = 10\nskip_unfit = true\naccel = false\n'
        'parallel = {executor = "inline"}\n[grid]\nlearning_rate = [1e-5, 1e-2]\n[config]\nupdates_per_report = 10\n'
    )
    run_experiment(tmp_path / "spec.toml", out=tmp_path / "out")
    rows = json.loads((tmp_path / "out" / "report.json").read_text())["trials"]
    assert [(row["name"], row["env"], row["steps"], row["step_unit"]) for row in rows] == [
        (f"bc learning_rate={rate}", "demos (min:held_out/loss)", 20, "update") for rate in (0.01, 1e-5)
    ]
    page = (tmp_path / "out" / "report.html").read_text()
    assert ("Updates" in page, "Environment steps" in page) == (True, False)
    clone(tmp_path / "mixed" / "bc", demos, "CartPole-v1", eval_episodes=1)
    trained("pg", "CartPole-v1", tmp_path / "mixed" / "pg", 16, eval_every=16, eval_episodes=1, accel=False)
    report(tmp_path / "mixed", out=tmp_path / "mixed" / "report.html")
    assert "Environment steps, or an offline" in (tmp_path / "mixed" / "report.html").read_text()


@pytest.mark.parametrize(("algorithm", "config"), [("bc", {"recurrent": True, "recurrent_size": 4}), ("iql", {})])
@pytest.mark.slow
def test_ppo_starts_as_the_offline_policy(tmp_path, demos, algorithm, config):
    first = zoo_core.train(algorithm, dataset=demos, steps=20, config=SMALL | config, out=tmp_path / "first", **QUIET)
    still = {"num_envs": 1, "rollout_steps": 8, "learning_rate": 1e-30}
    online = trained("ppo", "CartPole-v1", tmp_path / "ppo", 8, still, init_from=first, accel=False)
    for name, tensor in zoo_core.load_policy(first).policy.named_parameters():
        np.testing.assert_allclose(online.network.state_dict()[name], tensor.detach(), atol=1e-20)


@pytest.mark.parametrize("algorithm", ["sac", "td3"])
@pytest.mark.slow
def test_replay_is_filled_with_whole_episodes(tmp_path, algorithm):
    config = TINY[algorithm] | {"num_envs": 2, "gamma": 0.5, "n_step": 2, "prioritized": False, "learning_starts": 12}
    trainer = trained(
        algorithm, FITTING, tmp_path / "run", 16, config, dataset=counting(tmp_path / "data"), accel=False
    )
    assert trainer.replay.added == 12 + 16
    assert trainer.network.normalizer.statistics[0, 0] == 12 + 16
    batch = trainer.replay.sample(500)
    found = {
        int(id): (seen.tolist(), following.tolist(), float(total), float(discount))
        for id, seen, following, total, discount in zip(
            batch.ids, batch.observations, batch.successors, batch.returns, batch.discounts, strict=True
        )
    }
    assert found[1] == ([0, 1], [0, 3], 2, 0.25)
    assert found[3] == ([0, 3], [0, 4], 3, 0)
    assert found[7] == ([1, 3], [1, 4], 7, 0.5)
    assert found[11][2:] == (11, 0)


@pytest.mark.slow
def test_a_filled_run_resumes_exactly_without_its_dataset(tmp_path, demos):
    dataset = shutil.copytree(demos, tmp_path / "data")
    settings = {"config": TINY["dqn"] | {"buffer_size": 400}, "steps": 600, "eval_every": 0, "checkpoint_every": 200}
    run = zoo_core.train("dqn", "CartPole-v1", dataset=dataset, out=tmp_path / "run", **settings, **QUIET).run_dir
    whole = outcome(run)
    rewind(run)
    shutil.rmtree(dataset)
    assert outcome(zoo_core.resume(run).run_dir) == whole


@pytest.mark.slow
def test_hindsight_relabels_a_dataset(tmp_path):
    env, config = "zoo/BitFlipping-v0", TINY["dqn"] | {"her": True, "learning_starts": 1}
    recording = zoo_core.record("random", env, episodes=3, out=tmp_path / "data")
    replay = trained("dqn", env, tmp_path / "run", 2, config, dataset=recording, accel=False).replay
    batch = replay.sample(200)
    assert set(recording.returns) == {0}
    assert (batch.returns[batch.ids < sum(recording.lengths)] > 0).any()


def test_replay_is_not_filled_without_the_masks_that_it_needs(tmp_path):
    unmasked = zoo_core.record("random", Sampled, episodes=1, out=tmp_path / "data")
    with pytest.raises(InputError, match="would bootstrap from forbidden actions"):
        trained("dqn", functools.partial(Sampled, VECTOR, CHOICE, 3), tmp_path / "run", 8, dataset=unmasked)

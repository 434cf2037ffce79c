import contextlib
import json
import os
from functools import partial
from pathlib import Path

import pytest
import torch

import zoo_core
from leagues import GUESSING, QUIET, RIVALS, TWO_CLOCKS, agent, outcome
from small_worlds import Guessing
from tiny_runs import lines_of, rewind
from zoo_core.api import Episode
from zoo_core.envs.batched.mixed import Clock, MixedSource
from zoo_core.executors.process import ProcessExecutor
from zoo_core.settings.examining import examine_env
from zoo_core.settings.run import RunSettings
from zoo_core.training.worker_sync import LeagueState, SyncingExecutor


def test_a_worker_sees_the_latest_opponent_and_clocks_and_its_steps_are_counted():
    class Worker:
        def __init__(self, envs, opponent):
            self.env, self.clock, self.opponent = envs.open([0]), envs.clocks[0], opponent
            self.env.reset()

        def work(self):
            seen = self.opponent.weight.item(), self.clock.steps, self.env.active.tolist()
            self.clock.steps, self.clock.episodes = self.clock.steps + 5, self.clock.episodes + 1
            self.clock.finished.append(Episode(0, 2.0, 5, {}))
            return seen

    source = examine_env(RunSettings.parse({"env": "CartPole-v1"})).source
    clock, opponent = Clock(1, 9, None), torch.nn.Linear(1, 1)
    state = LeagueState([clock], [opponent])
    with contextlib.closing(SyncingExecutor(ProcessExecutor(), state)) as executor:
        workers = executor.start([partial(Worker, MixedSource([source], [clock]), opponent)] * 2)
        opponent.weight.data.fill_(3)
        assert workers.map("work") == [(3, 0, [True])] * 2
        assert clock.steps == 0  # between a trainer's steps
        opponent.weight.data.fill_(4)
        with state.stepping():
            assert workers.map("work") == [(4, 10, [False])] * 2  # neither has spent the budget alone
    assert (clock.steps, clock.episodes, len(clock.finished)) == (20, 4, 4)


def test_workers_change_nothing_in_ordinary_environments(tmp_path):
    for workers in (1, 2):
        run = zoo_core.train(
            agents=[agent("ppo")], envs=TWO_CLOCKS, steps=60, workers=workers, out=tmp_path / str(workers), **QUIET
        )
    assert json.loads((run.run_dir / "run.json").read_text())["executor"] == "process"
    assert outcome(tmp_path / "2") == outcome(tmp_path / "1")


def test_a_stretch_ends_where_a_budget_could_be_spent_and_its_counts_wait_for_its_end():
    state = LeagueState([steps := Clock(1, 20, None), episodes := Clock(1, None, 100)], [])
    with state.stepping():
        with state.stretch(3, 50) as count:
            state.count([(21, 0, []), (21, 96, [])])
            assert (count, steps.steps) == (7, 0)
        with state.stretch(3, 50) as count:
            assert (count, episodes.episodes) == (2, 96)


@pytest.mark.slow
@pytest.mark.parametrize("seekers", ["dqn", "es"])
def test_workers_change_nothing_in_a_world_and_a_resume_may_have_fewer(tmp_path, seekers):
    """Both budgets are spent in the middle of a rollout, and the hider has a memory."""
    agents = [agent(seekers, name="seekers", ids="seeker_*"), RIVALS[1]]
    envs = [
        {"env": GUESSING, "name": "short", "episodes": 7, "every": 2, "env_args": {"rounds": 5}},
        {"env": GUESSING, "name": "long", "steps": 203},
    ]
    settings = {"checkpoint_every": 100, "keep_checkpoints": "all", "accel": seekers == "es", **QUIET}
    for workers in (1, 2):
        zoo_core.train(agents=agents, envs=envs, out=tmp_path / str(workers), workers=workers, **settings)
    assert any("episode/return/hider/short" in line for line in lines_of(tmp_path / "2"))
    assert outcome(tmp_path / "2") == outcome(tmp_path / "1")
    rewind(tmp_path / "2")
    zoo_core.resume(tmp_path / "2", workers=1)
    assert outcome(tmp_path / "2") == outcome(tmp_path / "1")


@pytest.mark.slow
def test_a_resume_may_have_more_workers_and_lose_one_as_a_budget_ends(tmp_path):
    fuse, driver = str(tmp_path / "fuse"), os.getpid()

    class Dying(Guessing):
        def step(self, actions):
            if os.getpid() != driver and self.time == 28:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(fuse)
                    os._exit(9)
            return super().step(actions)

    settings = {"agents": RIVALS[1:], "env": Dying, "env_args": {"rounds": 99}, "steps": 58, "accel": False, **QUIET}
    run = zoo_core.train(**settings, checkpoint_every=16, keep_checkpoints="all", out=tmp_path / "run").run_dir
    expected = outcome(run)
    rewind(run)
    Path(fuse).touch()
    zoo_core.resume(run, env=Dying, workers=2, executor="process")
    assert not os.path.exists(fuse)
    assert outcome(run) == expected


@pytest.mark.slow
def test_the_steps_of_asynchronous_workers_are_all_counted_across_checkpoints(tmp_path):
    agents = [agent("a3c", ids="seeker_*"), {"policy": "random", "ids": "hider_0"}]
    run = zoo_core.train(agents=agents, env=GUESSING, steps=200, workers=2, checkpoint_every=1, out=tmp_path, **QUIET)
    assert run.env_steps == run.total_steps >= 200

import contextlib
import json
from functools import partial

import pytest
import torch

import zoo_core
from leagues import GUESSING, QUIET, RIVALS, TWO_CLOCKS, agent, outcome
from tiny_runs import lines_of, rewind
from zoo_core.api import Episode, InputError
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


@pytest.mark.slow
@pytest.mark.parametrize("agents", [RIVALS, [agent("es", ids="seeker_*"), RIVALS[1]]], ids=["dqn", "es"])
def test_a_league_with_workers_in_a_world_resumes_exactly(tmp_path, agents):
    envs = [{"env": GUESSING, "name": "short", "steps": 40}, {"env": GUESSING, "name": "long", "steps": 200}]
    settings = {"workers": 2, "checkpoint_every": 200, "keep_checkpoints": "all", "accel": False}
    zoo_core.train(agents=agents, envs=envs, out=tmp_path, **settings, **QUIET)
    expected = outcome(tmp_path)
    assert any("episode/return/hider/short" in line for line in lines_of(tmp_path))
    rewind(tmp_path)
    with pytest.raises(InputError, match="Resume with"):
        zoo_core.resume(tmp_path, workers=1)
    zoo_core.resume(tmp_path)
    assert outcome(tmp_path) == expected


@pytest.mark.slow
def test_the_steps_of_asynchronous_workers_are_all_counted_across_checkpoints(tmp_path):
    agents = [agent("a3c", ids="seeker_*"), {"policy": "random", "ids": "hider_0"}]
    run = zoo_core.train(agents=agents, env=GUESSING, steps=200, workers=2, checkpoint_every=1, out=tmp_path, **QUIET)
    assert run.env_steps == run.total_steps >= 200

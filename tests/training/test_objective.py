"""The objective decides the best policy, when a run stops, who wins a search, and how a report ranks."""

import json

import gymnasium
import numpy as np
import pytest
import torch
from pydantic import Field

import zoo_core
from tiny_runs import TINY, contents, lines_of
from zoo_core.api import AlgorithmSpec, Config, InputError, Policy, Report, RunError, Trainer
from zoo_core.experiments import report, run_experiment
from zoo_core.settings.run import RunSettings


class Dial(gymnasium.Env):
    """One step, which pays the action. It succeeds from 0.3 to 0.55, and costs the distance from 0.2."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        value = round(float(action[0]), 4)
        info = {"is_success": 0.3 <= value <= 0.55, "cost": round(abs(value - 0.2), 4)}
        return np.zeros(1, np.float32), value, True, False, info


class TurnConfig(Config):
    rate: float = Field(0.1, gt=0)


class TurnPolicy(Policy):
    def __init__(self, config, spaces):
        super().__init__(config, spaces)
        self.register_buffer("value", torch.zeros(1))

    def forward(self, observations, masks, state, noise):
        return observations + self.value, state


class Turn(Trainer):
    """Each step turns the dial up by `rate`."""

    saved = ("network",)

    def __init__(self, config, context):
        super().__init__(config, context)
        self.network = context.new_policy()

    def step(self):
        self.network.value += self.config.rate
        return Report(env_steps=1, updates=1)


TURN = AlgorithmSpec(name="turn", trainer=Turn, policy=TurnPolicy, config=TurnConfig)
PIECES = {"algorithm": TURN, "env": Dial}
QUIET = {"steps": 8, "eval_every": 1, "eval_episodes": 2, "accel": False, "tensorboard": False}
INLINE = {"parallel": {"executor": "inline"}}


def train(out, **settings):
    return zoo_core.train(out=out, **PIECES | QUIET | settings)


def best_step(folder, name="best"):
    return contents(folder / f"{name}.safetensors")[1]["steps"]


@pytest.mark.parametrize(
    ("text", "saved"),
    [("eval/return", None), ("max:return", None), (" MIN: eval_info/a/b", "min:info/a/b"), ("info/a:b", "info/a:b")],
)
def test_spellings(text, saved):
    assert RunSettings.parse({"objective": text}).objective == saved


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"objective": "is_success"}, "as in info/is_success"),
        ({"objective": "train/loss"}, "evaluations measure"),
        ({"objective": "min:"}, "evaluations measure"),
        ({"objective": "length", "eval_every": 0}, "measured in evaluations"),
    ],
)
def test_what_cannot_be_an_objective(settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(tmp_path, **settings)


@pytest.mark.parametrize(
    ("objective", "step", "best", "last"),
    [(None, 8, 0.8, 0.8), ("info/is_success", 5, 1, 0), ("min:info/cost", 2, 0, 0.6), ("min:return", 1, 0.1, 0.8)],
)
def test_the_best_policy(objective, step, best, last, tmp_path):
    result = train(tmp_path, objective=objective)
    assert (best_step(tmp_path), result.best_objective, result.eval_objective) == (step, best, last)
    assert (result.best_return, result.eval_return) == (0.8, 0.8)
    zoo_core.resume(tmp_path, steps=9, **PIECES)
    assert best_step(tmp_path) == (step if objective else 9)


def test_each_agent_of_a_league_has_its_own_best(tmp_path):
    agents = [{"algorithm": name, "config": TINY[name]} for name in ("pg", "a2c")]
    settings = QUIET | {"steps": 96, "eval_every": 32, "objective": "min:length"}
    zoo_core.train(agents=agents, env="CartPole-v1", out=tmp_path, config={"learning_rate": 0.1}, **settings)
    for name in ("pg", "a2c"):
        lengths = {line["step"]: line[tag] for line in lines_of(tmp_path) if (tag := f"eval/length/{name}") in line}
        assert best_step(tmp_path, f"best.{name}") == min(reversed(lengths), key=lengths.get)
    assert [trial["objective"] for trial in report(tmp_path).data["trials"]] == ["min:length"] * 2


@pytest.mark.parametrize(("objective", "target", "step"), [("info/is_success", 1, 3), ("min:info/cost", 0.05, 2)])
def test_stopping_at_a_value(objective, target, step, tmp_path):
    result = train(tmp_path, objective=objective, stop_at_return=target)
    assert (result.ended_by, result.env_steps) == ("return", step)
    assert report(tmp_path, trust_code=True).data["runs"][0]["steps"] == step


@pytest.mark.parametrize(
    ("objective", "arguments", "step"),
    [
        ("min:info/cost", "patience=3", 5),
        ("min:info/cost", "patience=2, warm_up=5", 6),
        ("info/is_success", "patience=2", 5),
        (None, "patience=2, min_gain=0.25", 3),
        (None, "patience=2, min_gain=0.15", 8),
    ],
)
def test_early_stopping(objective, arguments, step, tmp_path):
    result = train(tmp_path, objective=objective, callbacks=[f"early-stopping({arguments})"])
    assert (result.env_steps, result.ended_by) == (step, "callback" if step < 8 else "steps")
    assert report(tmp_path).data["runs"][0]["steps"] == step


def test_a_misspelt_key_stops_with_a_checkpoint_and_can_be_corrected(tmp_path):
    with pytest.raises(RunError, match=r"2 of 2 evaluation episodes.*'sucess'"):
        train(tmp_path, objective="info/sucess")
    assert zoo_core.resume(tmp_path, objective="min:info/cost", **PIECES).env_steps == 8
    assert best_step(tmp_path) == 2


def test_another_objective_chooses_the_best_afresh(tmp_path):
    train(tmp_path, steps=4, objective="min:info/cost")
    assert zoo_core.resume(tmp_path, steps=8, objective="info/is_success", **PIECES).best_objective == 1
    assert best_step(tmp_path) == 5


def test_a_report_ranks_the_lowest_cost_first(tmp_path):
    def experiment(name, rates, **more):
        algorithms = [{"algorithm": TURN, "name": name, "config": {"rate": rate}} for name, rate in rates.items()]
        spec = {"algorithms": algorithms, "env": Dial, "objective": "min:info/cost", "seeds": 5}
        return run_experiment(spec | QUIET | INLINE | {"steps": 2}, out=tmp_path / name, **more)

    data = (result := experiment("first", {"far": 0.25, "near": 0.125})).report.data
    near, far = data["trials"]
    assert (near["name"], near["final_return"], far["final_return"]) == ("near", 0.05, pytest.approx(0.3))
    assert near["objective"] == "min:info/cost"
    random = near["random_return"]
    assert random == pytest.approx(0.52, abs=0.1)
    assert (near["score"], far["score"]) == pytest.approx((1, (random - 0.3) / (random - 0.05)))
    assert near["strength"] == pytest.approx(random - (0.075 + 0.05) / 2)
    assert data["rankings"][0]["winner"] == "near"
    assert "Final info/cost" in result.report.files["html"].read_text()
    swapped = experiment("second", {"far": 0.125, "near": 0.25}, baseline=tmp_path / "first")
    assert [row["name"] for row in swapped.regressions] == ["near"]


def test_runs_with_different_objectives_are_not_compared(tmp_path):
    train(tmp_path / "a", steps=2)
    train(tmp_path / "b", steps=2, objective="min:info/cost")
    assert len({trial["env"] for trial in report(tmp_path).data["trials"]}) == 2


@pytest.mark.parametrize(("over", "rate", "value"), [("final", 0.05, 0), ("mean", 0.07, 0.07)])
def test_a_search_minimises_a_cost(over, rate, value, tmp_path):
    search = {"space": {"rate": [0.05, 0.07, 0.2]}, "trials": 9, "final_seeds": 1, "objective": over, "prune": False}
    spec = {**PIECES, **QUIET, **INLINE, "steps": 4, "objective": "min:info/cost", "search": search}
    run_experiment(spec, out=tmp_path)
    found = json.loads((tmp_path / "search.json").read_text())
    assert len({candidate["config"]["rate"] for candidate in found["candidates"]}) == 3
    winner = found["candidates"][found["winner"]]
    assert (winner["config"]["rate"], winner["value"]) == (rate, pytest.approx(value))

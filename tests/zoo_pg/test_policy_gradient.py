import json
import logging

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import zoo_core
from small_envs import AnySpaces, Drift, OneState
from tiny_runs import trained
from zoo_pg.batches import Batch, shuffled_sequences

TINY = {"num_envs": 2, "rollout_steps": 8, "minibatch_size": 8, "epochs": 2, "hidden": [8]}
MIXED = spaces.Dict(
    view=spaces.Box(0, 255, (9, 9, 3), np.uint8),
    more=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(990, 1010, (2,), np.float64)]),
)
COMPOSITE = spaces.Dict(move=spaces.Box(2, 5, (2,)), keys=spaces.MultiBinary(2), tool=spaces.MultiDiscrete([2, 3]))


def test_sequences_cover_the_rollout_once_and_start_from_their_own_state():
    index = np.arange(12 * 3)
    batch = Batch(**dict.fromkeys(Batch._fields) | {"actions": index, "states": index, "resets": index.reshape(12, 3)})
    minibatches = list(shuffled_sequences(batch, 12, np.random.default_rng(0), least_steps=5))
    assert sorted(np.concatenate([b.actions for b in minibatches])) == index.tolist()
    for minibatch in minibatches:
        assert np.array_equal(minibatch.resets, minibatch.states + 3 * np.arange(6)[:, None])
        assert np.array_equal(minibatch.resets.ravel(), minibatch.actions)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("observations", "actions", "mask", "config"),
    [
        (spaces.MultiDiscrete([2, 3]), COMPOSITE, None, {"entropy_coefficient": 0.01}),
        (spaces.Box(-1, 1, (2,)), spaces.Box(-np.inf, np.inf, (1,)), None, {"baseline": False}),
        (spaces.MultiBinary(3), spaces.Discrete(5, start=-1), "info", {"minibatch_size": 5}),
        (MIXED, spaces.Discrete(5), "observation", {"recurrent": True}),
        (MIXED["more"], COMPOSITE, None, {"recurrent": True, "sequence_steps": 4}),
    ],
)
def test_all_spaces_train_on_the_fast_path(observations, actions, mask, config, tmp_path, caplog):
    def make():
        return AnySpaces(observations, actions, mask)

    with caplog.at_level(logging.WARNING, "zoo"):
        result = zoo_core.train("pg", make, steps=48, config=TINY | config, out=tmp_path, eval_episodes=2)
    assert result.env_steps == 48
    assert len(zoo_core.evaluate(tmp_path, make, episodes=2, deterministic=False).returns) == 2
    assert not caplog.records


TAXI = max(name for name in gymnasium.registry if name.startswith("Taxi-"))  # its version varies with Gymnasium's


@pytest.mark.parametrize("env", ["LunarLander-v3", "Hopper-v5", TAXI])
def test_a_simulators_own_objects_do_not_stop_tracing(env, tmp_path, caplog):
    assert zoo_core.train("ppo", env, steps=16, config=TINY, workers=1, eval_every=0, out=tmp_path).updates == 4
    assert "plain PyTorch" not in caplog.text


def test_the_fast_path_learns_what_eager_pytorch_does(tmp_path):
    fast, eager = (trained("pg", Drift, tmp_path / str(accel), 64, TINY, accel=accel) for accel in (True, False))
    compiled = (fast.fast_gradient, fast.fast_assess, fast.fast_value, fast.fast_diagnose, fast.collector._actor.act)
    assert [function.traced for function in compiled] == [True] * 5
    assert not getattr(eager.fast_gradient, "traced", False)
    torch.testing.assert_close(fast.network.state_dict(), eager.network.state_dict(), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(("ending", "value"), [("truncated", 10), ("both", 2.63)])
def test_a_cut_off_bootstraps_and_an_ending_does_not(ending, value, tmp_path):
    config = TINY | {"gamma": 0.9, "gae_lambda": 1, "learning_rate": 0.05, "normalize_returns": False}
    config |= {"rollout_steps": 10, "minibatch_size": 20}
    zoo_core.train("ppo", OneState, env_args={"length": 5, "ending": ending}, steps=6000, config=config, out=tmp_path)
    policy = zoo_core.load_policy(tmp_path).policy
    assert policy.value(torch.ones(1, 1), torch.zeros(1, 0)).item() == pytest.approx(value, abs=0.1)


def test_schedules_fall_and_only_pg_has_a_penalty(tmp_path):
    for name in ("pg", "ppo"):
        zoo_core.train(name, Drift, steps=64, config=TINY, out=tmp_path / name, eval_every=0)
        lines = [json.loads(line) for line in (tmp_path / name / "metrics.jsonl").read_text().splitlines()]
        assert [line["train/learning_rate"] for line in lines] == pytest.approx([1e-3, 7.5e-4, 5e-4, 2.5e-4])
        assert ("train/kl_coefficient" in lines[0]) == (name == "pg")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "env", "target"), [("ppo", "CartPole-v1", 495), ("pg", "zoo/HiddenVelocityCartPole-v1", 450)]
)
def test_the_presets_learn(algorithm, env, target, tmp_path):
    zoo_core.train(algorithm, env, out=tmp_path)
    assert zoo_core.evaluate(tmp_path / "best.safetensors").mean_return >= target

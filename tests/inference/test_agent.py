import functools
import json
import shutil
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import safetensors.torch
import torch
from gymnasium import spaces

import zoo_core
import zoo_core.training.agent
from saved_policy_worlds import CHOICE, VECTOR, Sampled, make_lively, rewrite_policy, short_run
from zoo_core.api import InputError
from zoo_core.storage.files import NewerFormatError
from zoo_core.storage.policy_file import read_policy


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return short_run(tmp_path_factory.mktemp("run"), eval_every=16, eval_episodes=1)


def actions_of(agent, env, seed=0, **options):
    (observation, info), actions, over = env.reset(seed=seed), [], False
    while not over:
        actions.append(agent.act(observation, info, **options))
        observation, _, terminated, truncated, info = env.step(actions[-1])
        over = terminated or truncated
    return actions


def test_observations_near_1000_give_the_trainers_actions_in_a_new_process(tmp_path, monkeypatch):
    env = functools.partial(Sampled, spaces.Box(999, 1001, (3,)), spaces.Box(-1, 1, (2,)))
    points = np.random.default_rng(0).uniform(999, 1001, (8, 3)).astype(np.float32)
    live, save = [], zoo_core.training.agent.save_policy

    def note_and_save(path, policy, *rest):
        live.append(policy(torch.from_numpy(points), None, torch.zeros(8, 0), None)[0].detach().numpy())
        save(path, policy, *rest)

    monkeypatch.setattr(zoo_core.training.agent, "save_policy", note_and_save)
    alone = shutil.copy(short_run(tmp_path / "run", env) / "policy.safetensors", tmp_path)
    program = (
        "import json, sys, zoo_core; agent = zoo_core.load_policy(sys.argv[1]); "
        "print([agent.act(point).tolist() for point in json.loads(sys.argv[2])])"
    )
    output = subprocess.check_output([sys.executable, "-c", program, alone, json.dumps(points.tolist())])
    np.testing.assert_allclose(json.loads(output), live[-1], atol=1e-6)
    assert live[-1].std(0).min() > 1e-4


def test_a_discrete_space_keeps_its_start_after_reloading(tmp_path):
    env = functools.partial(Sampled, CHOICE, CHOICE, length=60)
    agent = zoo_core.load_policy(short_run(tmp_path, env))
    assert set(actions_of(agent, agent.wrap(env()), deterministic=False)) == {-1, 0, 1}
    with pytest.raises(InputError, match="not of Discrete"):
        agent.act(2)


def test_resetting_the_wrapped_environment_clears_the_memory(tmp_path):
    make = functools.partial(Sampled, VECTOR, spaces.Box(-9, 9, (1,)))
    agent = zoo_core.load_policy(make_lively(short_run(tmp_path, make, config={"recurrent": True})))
    env = agent.wrap(make())
    first = actions_of(agent, env)
    np.testing.assert_array_equal(actions_of(agent, env), first)
    assert not np.allclose(actions_of(agent, make()), first)


def test_wrap_applies_the_saved_preprocessors(tmp_path):
    agent = zoo_core.load_policy(short_run(tmp_path, "Pendulum-v1", "dqn", preprocess="bin-actions,frame-stack"))
    raw = gymnasium.make("Pendulum-v1", max_episode_steps=5)
    assert len(actions_of(agent, agent.wrap(raw))) == 5
    with pytest.raises(InputError, match=r"agent\.wrap"):
        agent.act(raw.reset()[0])


def test_masks_are_required_and_honoured(tmp_path):
    agent = zoo_core.load_policy(short_run(tmp_path, lambda: Sampled(options=3)))
    assert [agent.act(np.zeros(3), {"action_mask": mask}) for mask in np.eye(3)] == [-1, 0, 1]
    with pytest.raises(InputError, match="action masks"):
        agent.act(np.zeros(3))


@pytest.mark.parametrize(
    ("observations", "actions"),
    [(spaces.Box(-1, 1, (4,)), CHOICE), (VECTOR, spaces.Discrete(4)), (VECTOR, spaces.Discrete(3)), (VECTOR, VECTOR)],
    ids=["wider", "more-options", "other-start", "continuous"],
)
def test_other_spaces_are_refused(run, observations, actions):
    with pytest.raises(InputError, match="The policy is for"):
        zoo_core.load_policy(run).wrap(Sampled(observations, actions))
    with pytest.raises(InputError, match="The policy is for"):
        zoo_core.evaluate(run, lambda: Sampled(observations, actions))


def test_evaluation_is_seeded_and_capped(run):
    play = functools.partial(zoo_core.evaluate, run, Sampled, episodes=7, deterministic=False)
    assert play().returns == play().returns != play(seed=1).returns
    assert (play(max_steps=4).lengths, play(max_steps=4).capped) == ([4] * 7, 7)
    with pytest.raises(InputError, match="at least one episode"):
        play(episodes=0)


def test_a_folder_gives_its_final_policy_or_else_its_best(run, tmp_path):
    assert read_policy(run).path.name == "policy.safetensors"
    shutil.copy(run / "best.safetensors", tmp_path)
    assert read_policy(tmp_path).path.name == "best.safetensors"
    with pytest.raises(InputError, match="no policy"):
        read_policy(tmp_path / "absent")


@pytest.mark.parametrize("length", [0, 5, 100, -10])
def test_a_file_that_was_cut_short(run, tmp_path, length):
    (path := tmp_path / "cut.safetensors").write_bytes((run / "policy.safetensors").read_bytes()[:length])
    with pytest.raises(InputError, match=r"cut\.safetensors is damaged"):
        zoo_core.load_policy(path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"config": None}, "lacks config"),
        ({"frames": "four"}, "lacks frames"),
        ({"frames": 0}, "spaces cannot be read"),
        ({"action_space": {"type": "Box"}}, "spaces cannot be read"),
        ({"algorithm": "absent"}, "Unknown algorithm"),
        ({"weights": lambda tensors: dict(list(tensors.items())[1:])}, "do not fit"),
    ],
)
def test_a_file_whose_contents_are_wrong(run, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        zoo_core.load_policy(rewrite_policy(run / "policy.safetensors", tmp_path / "p.safetensors", **changes))


def test_a_newer_format_and_a_foreign_file(run, tmp_path):
    with pytest.raises(NewerFormatError, match="Upgrade"):
        zoo_core.load_policy(rewrite_policy(run / "policy.safetensors", tmp_path / "new.safetensors", format=99))
    safetensors.torch.save_file({"weight": torch.zeros(1)}, tmp_path / "foreign.safetensors")
    with pytest.raises(InputError, match="did not write it"):
        zoo_core.load_policy(tmp_path / "foreign.safetensors")

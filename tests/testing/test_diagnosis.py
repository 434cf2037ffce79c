import json

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from zoo_core.testing import env_cases
from zoo_core.testing.audit import outside
from zoo_core.testing.case import run_in_order


class Patient(gymnasium.Env):
    """Changes one float64 array in place, which is allowed. `fault` adds what is not."""

    def __init__(self, fault=None):
        self.observation_space, self.action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(3, start=1)
        self.fault, self.shown, self.episodes = fault, np.zeros(2), 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=None if self.fault == "seed" else seed)
        self.time, self.episodes = 0, self.episodes + 1
        self.shown[:] = 0
        return self.shown, self.info()

    def info(self):
        return {"action_mask": [True, False, True]} if self.fault == "masked" else {}

    def step(self, action):
        assert action != 2 or self.fault != "masked"
        self.time += 1
        self.shown[0] = (np.random if self.fault == "global" else self.np_random).random()
        seventh = self.time == 7 and self.episodes == 2
        self.shown[1] = {"bounds": 1.5, "nan": np.nan}.get(self.fault, 0) if seventh else 0
        reward = np.inf if seventh and self.fault == "inf" else self.episodes if self.fault == "carry" else 1.0
        if self.fault == "old":
            return self.shown, reward, False, {}
        if self.fault == "crash" and action == 3:
            raise IndexError("no such gear")
        return self.shown, reward, False, self.time == 10 and self.fault != "endless", self.info()


def diagnose(fault=None, **options):
    return {result.name: result for result in run_in_order(env_cases(Patient, env_args={"fault": fault}, **options))}


@pytest.mark.parametrize("fault", [None, "masked"])
def test_a_sound_environment_passes(fault):
    results = diagnose(fault)
    assert {name: result.status for name, result in results.items() if result.status != "passed"} == {"cost": "noted"}
    assert results["episode-end"].seen == "200 episodes of 10 to 10 steps"
    fitting = results["algorithms"].seen.split(", ")
    assert "dqn" in fitting
    assert "tqc" not in fitting


@pytest.mark.parametrize(
    ("fault", "check", "words"),
    [
        ("bounds", "observations", "At step 7 of episode 2, the observation is 1.5 at [1], outside [-1, 1]"),
        ("nan", "finite", "At step 7 of episode 2, the observation is NaN"),
        ("inf", "finite", "At step 7 of episode 2, the reward is NaN or infinite"),
        ("seed", "seeds", "The seed is ignored"),
        ("global", "seeds", "global `random`"),
        ("carry", "seeds", "carries over reset()"),
        ("endless", "episode-end", "No episode ended"),
        ("old", "interface", "four values"),
        ("crash", "interface", "IndexError: no such gear"),
    ],
)
def test_each_fault_is_named(fault, check, words):
    result = diagnose(fault)[check]
    assert result.status == "failed"
    assert words in f"{result.seen} {result.cause}"


def test_the_remedy_for_no_episode_end_works():
    assert diagnose("endless", preprocess=["time-limit(steps=50)"])["episode-end"].status == "passed"


@pytest.mark.parametrize(
    ("space", "value", "problem"),
    [
        (spaces.Box(-0.7, 0.7, (1,)), [0.7], None),
        (spaces.Discrete(3, start=-1), -1, None),
        (spaces.Discrete(3, start=-1), 2, "the observation is 2, outside [-1, 1]"),
        (spaces.Box(0, 1, (2,)), [0.5], "the observation has the shape (1,), not (2,)"),
        (spaces.Dict(a=spaces.MultiBinary(2)), {"b": [0, 1]}, "'a' is missing or is not made of numbers"),
        (spaces.Tuple([spaces.MultiDiscrete([2, 3])]), ([1, 3],), "'0' is 3 at [1], outside [0, 2]"),
    ],
)
def test_outside(space, value, problem):
    assert outside(space, value) == problem


def test_the_command_gives_text_or_json_and_a_status(zoo):
    good = zoo("check", "--env", "Pendulum-v1", "--json")
    assert (good.exit_code, json.loads(good.stdout)["passed"]) == (0, True)
    bad = zoo("check", "--env", f"{__file__}:Patient", "--env-arg", "fault=seed")
    assert bad.exit_code == 1
    assert all(words in bad.stdout for words in ("FAILED  seeds", "Rule:", "Seen:", "Likely cause:", "1 failed"))


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ([], "Say what to check"),
        (["ppoo"], "Did you mean 'ppo'"),
        (["CartPole-v1"], "zoo check --env ENV"),
        ([f"{__file__}:Patient"], "zoo check --env ENV"),
        (["--env", "CartPol-v1"], "CartPole-v1"),
        (["ppo", "--env", "CartPole-v1"], "either NAME or --env"),
        (["ppo", "--only", "bandt"], "Did you mean 'bandit'"),
        (["ppo", "--seed", "-1"], "out of range"),
        (["frame-stack(frames=0)"], "frames=0"),
    ],
)
def test_bad_input(zoo, args, words):
    result = zoo("check", *args)
    assert result.exit_code == 2
    assert words in result.stderr

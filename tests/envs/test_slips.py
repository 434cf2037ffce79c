"""Slips that would train in silence are named, and sound environments are left in peace."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from tiny_runs import tiny_run
from zoo_core.api import Episode
from zoo_core.settings.run import RunSettings
from zoo_core.testing import env_cases
from zoo_core.testing.case import CheckFailed
from zoo_core.training.monitoring.shrunk_episodes import ShrunkEpisodes
from zoo_core.training.planning.run import plan_run


def planned(env, **env_args):
    settings = {"algorithm": "ppo", "env": env, "env_args": env_args, "workers": 1, "threads": 1, "preset": "none"}
    return plan_run(RunSettings.parse(settings))


class Hand(gymnasium.Env):
    action_space = spaces.Discrete(3)

    def __init__(self, place, name, size=3):
        self.flags = np.ones(size, np.int8)
        self.shown, self.info = ({name: self.flags} if place == each else {} for each in ("observation", "info"))
        parts = dict.fromkeys(self.shown, spaces.MultiBinary(size))
        self.observation_space = spaces.Dict(card=spaces.Discrete(9), **parts)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return {"card": self.np_random.integers(9), **self.shown}, self.info

    def step(self, action):
        return {"card": self.np_random.integers(9), **self.shown}, 0.0, True, False, self.info


class HandWithMethod(Hand):
    def action_mask(self):
        return self.flags


@pytest.mark.parametrize(
    ("env", "place", "name", "words"),
    [
        (Hand, "observation", "action_masks", "The observation's 'action_masks'"),
        (Hand, "observation", "acton_mask", "The observation's 'acton_mask'"),
        (Hand, "info", "action_masks", "The info's 'action_masks'"),
        (Hand, "info", "legalActions", "The info's 'legalActions'"),
        (HandWithMethod, "", "", "The method action_mask()"),
    ],
)
def test_a_misnamed_mask_is_named_and_not_used(env, place, name, words, caplog):
    plan = planned(env, place=place, name=name)
    (warning,) = caplog.messages
    assert warning.startswith(f"{words} looks like an action mask")
    assert "as 'action_mask'" in warning
    assert not plan.first_body.source.spaces.action.masked
    assert "masks are in use" not in " ".join(plan.notes)
    check = next(case for case in env_cases(env, env_args={"place": place, "name": name}) if case.name == "masks")
    with pytest.raises(CheckFailed, match="looks like an action mask"):
        check.run()


@pytest.mark.parametrize(("name", "size"), [("action_masks", 4), ("attention_mask", 3), ("action_mask", 3)])
def test_other_flags_and_real_masks_earn_no_warning(name, size, caplog):
    plan = planned(HandWithMethod if name == "action_mask" else Hand, place="observation", name=name, size=size)
    assert not caplog.messages
    line = next(note for note in plan.notes if note.startswith("Observations"))
    assert line.endswith("action masks are in use") == (name == "action_mask")


class Corridor(gymnasium.Env):
    """The first action pushes against the wall."""

    action_space = spaces.Discrete(2)

    def __init__(self, slip=None, length=10, size=2):
        self.observation_space = spaces.Box(0, 99, (size,))
        self.slip, self.length, self.time = slip, length, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.random(self.observation_space.shape, np.float32)
        self.time *= self.slip == "clock"
        return self.place, {}

    def step(self, action):
        self.time += 1
        self.place += 0 if self.slip == "stale" else action
        return self.place, -1.0, False, self.time >= self.length, {}


@pytest.mark.parametrize(
    ("args", "warned"),
    [
        ({"slip": "stale"}, True),
        ({}, False),
        ({"slip": "stale", "length": 1}, False),
        ({"slip": "stale", "size": 1}, False),
    ],
)
def test_an_observation_that_no_step_changes_is_named_but_not_in_a_bandit(args, warned, caplog):
    planned(Corridor, **args)
    assert ["never changed the observation" in message for message in caplog.messages] == [True] * warned


@pytest.mark.parametrize("made", [False, True])
def test_a_run_names_a_clock_that_reset_forgets(made, tmp_path, caplog):
    config = {"num_envs": 8, "rollout_steps": 36, "hidden": [4], "minibatch_size": 288, "epochs": 1}
    env = Corridor("clock") if made else lambda: Corridor("clock")
    tiny_run(tmp_path, env=env, env_args={}, steps=288, eval_every=288, eval_episodes=1, threads=1, config=config)
    (warning,) = caplog.messages
    assert "ends after a single step" in warning
    assert "zoo check --env" in warning


@pytest.mark.parametrize(
    ("lengths", "found"),
    [
        ([30] + [1] * 200, True),
        ([12, 9, 4] + [1] * 200, True),
        ([30] + [1] * 199, False),
        ([1] * 500, False),
        ([2] + [1] * 500, False),
        ([30, 1, 7] + [1] * 500, False),
        ([30] * 500, False),
    ],
)
def test_only_episodes_that_shrink_at_once_and_for_good_count(lengths, found):
    watch = ShrunkEpisodes("")
    watch.add(Episode(0, 0.0, length, {}) for length in lengths)
    assert watch.found == found

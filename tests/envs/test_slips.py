"""Slips that would train in silence are named, and sound environments are left in peace."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from zoo_core.settings.run import RunSettings
from zoo_core.testing import env_cases
from zoo_core.testing.case import CheckFailed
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

"""Whatever an environment returns is checked at the step where it goes wrong, by every route to that step."""

from decimal import Decimal

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from small_envs import Counter, first_action, opened, source_of
from zoo_core.accel import Accelerator
from zoo_core.api import InputError, Policy, RunError
from zoo_core.experience import LocalCollector
from zoo_core.testing import env_cases
from zoo_core.testing.case import run_in_order

TABLE, BYTES = spaces.Box(-9, 9, (2, 3)), spaces.Box(0, 255, (3,), np.uint8)
VECTOR, NESTED = spaces.Box(-9, 9, (3,)), spaces.Dict(goal=spaces.Discrete(3), state=spaces.Box(-9, 9, (3,)))
FIELDS = ("observation", "reward", "terminated", "truncated", "info")
AT = 27  # after the steps that examine an environment, and not one at which a trace is checked


class Slipping(gymnasium.Env):
    """Gives `value` for one field, or for the whole result, at one step."""

    action_space = spaces.Discrete(2)

    def __init__(self, space=VECTOR, field=None, value=None, at=AT):
        self.observation_space, self.field, self.value, self.at = space, field, value, at
        self.blank = spaces.unflatten(space, np.eye(spaces.flatdim(space))[0])

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.blank, {}

    def step(self, action):
        self.time += 1
        result = dict(zip(FIELDS, (self.blank, 1.0, False, self.time == 40, {}), strict=True))
        if self.time == self.at and self.field == "result":
            return self.value
        return tuple((result | ({self.field: self.value} if self.time == self.at else {})).values())


class Still(Policy):
    def forward(self, observations, masks, state, noise):
        return torch.zeros(len(observations), 1, dtype=torch.int64), state


def collected(*preprocess, copies=1, **slip):
    source = source_of(Slipping, *preprocess, **slip)
    policy = Still(None, source.spaces)
    return LocalCollector(source.open(range(copies)), policy, Accelerator(), np.random.default_rng(0)).collect(40)


SLIPS = [
    (TABLE, "observation", np.zeros((3, 2), np.float32), r"has shape \(3, 2\), not \(2, 3\). Transpose it"),
    (VECTOR, "observation", np.zeros(1, np.float32), r"has shape \(1,\), not \(3,\)"),
    (VECTOR, "observation", np.zeros((3, 3), np.float32), r"has shape \(3, 3\)"),
    (VECTOR, "observation", 0.5, r"has shape \(\), not"),
    (VECTOR, "observation", None, "is None, not numbers"),
    (VECTOR, "observation", ["1", "2", "3"], "not numbers"),
    (VECTOR, "observation", [1, [2, 3], 4], "is no array"),
    (VECTOR, "observation", np.float32([0, 0, np.inf]), "an observation that is NaN or infinite"),
    (BYTES, "observation", np.full(3, 0.75), "holds 0.75, which is no uint8. .*Box of float32"),
    (BYTES, "observation", np.array([0, 300, 0]), "holds 300, which is no uint8"),
    (spaces.Discrete(3), "observation", 1.5, "holds 1.5"),
    (spaces.Discrete(3), "observation", 3, "3 is outside Discrete"),
    (NESTED, "observation", {"state": np.zeros(3)}, "the part 'goal' is missing"),
    (VECTOR, "reward", None, "the reward None. Return a single float"),
    (VECTOR, "reward", "1", "the reward '1'"),
    (VECTOR, "reward", np.nan, "a reward that is NaN"),
    (VECTOR, "reward", 1e39, "too large for float32"),
    (VECTOR, "terminated", 0.5, "0.5 for `terminated`. Return True or False"),
    (VECTOR, "terminated", "False", "'False' for `terminated`"),
    (VECTOR, "truncated", None, "None for `truncated`"),
    (VECTOR, "info", "done", "'done' for `info`"),
    (VECTOR, "info", {"action_mask": [1, 0]}, "an action_mask, though its first reset gave none"),
    (VECTOR, "result", (np.zeros(3), 0.0, False, {}), "a tuple of 4 values from step"),
    (VECTOR, "result", None, r"None from step\(\)"),
]


@pytest.mark.parametrize(("preprocess", "copies"), [((), 1), ((), 2), (("reward-scale",), 1)])
@pytest.mark.parametrize(("space", "field", "value", "words"), SLIPS)
def test_a_slip_is_named_at_its_step(space, field, value, words, preprocess, copies):
    with pytest.raises(
        RunError, match=rf"^Environment copy 0 of Slipping, at step {AT} of its episode, gave .*{words}"
    ):
        collected(*preprocess, copies=copies, space=space, field=field, value=value)


@pytest.mark.parametrize(("space", "field", "value", "_"), SLIPS)
def test_zoo_check_finds_each_slip(space, field, value, _):
    cases = env_cases(Slipping, env_args={"space": space, "field": field, "value": value, "at": 3})
    assert any(result.status == "failed" for result in run_in_order(cases[:5]))


def test_a_slip_in_the_first_steps_is_refused_before_training():
    with pytest.raises(InputError, match=r"at step 2 of its episode, gave .* holds 0.75"):
        source_of(Slipping, space=BYTES, field="observation", value=np.full(3, 0.75), at=2)


def test_a_later_reset_is_checked_too():
    class Forgetful(Counter):
        def reset(self, **options):
            return super().reset(**options) if self.episode < 1 else self.array

    env = opened(Forgetful, length=30)
    with pytest.raises(RunError, match=r"of Forgetful, at its reset, gave array\(.*\) from reset\(\)"):
        [env.step(first_action(env)) for _ in range(60)]


@pytest.mark.parametrize(
    ("space", "field", "value", "stored"),
    [
        (VECTOR, "observation", [1, 2, 3], [1, 2, 3]),
        (VECTOR, "observation", np.array([0.1, 2, 3]), np.float32([0.1, 2, 3])),
        (VECTOR, "observation", np.float32([1, 0, 2, 0, 3])[::2], [1, 2, 3]),
        (VECTOR, "observation", np.array([[1, 2, 3]]), [1, 2, 3]),
        (VECTOR, "observation", np.array([1, 2, 3], ">f4"), [1, 2, 3]),
        (VECTOR, "observation", torch.ones(3), [1, 1, 1]),
        (spaces.Box(-9, 9, (1,)), "observation", 0.5, [0.5]),
        (BYTES, "observation", np.array([0.0, 255, 7]), [0, 255, 7]),
        *((VECTOR, "reward", two, 2) for two in (2, np.float32(2), np.int8(2), np.array([2.0]), Decimal(2))),
        *((VECTOR, "terminated", yes, True) for yes in (1, np.True_, np.array([True]))),
        (VECTOR, "terminated", 0, False),
        (VECTOR, "info", None, None),
    ],
)
def test_harmless_forms_work(space, field, value, stored):
    rollout = collected(space=space, field=field, value=value)
    columns = {"observation": rollout.successors, "reward": rollout.rewards, "terminated": rollout.terminated}
    assert field == "info" or np.array_equal(columns[field][AT - 1, 0], stored)
    assert rollout.episodes[0].score == (AT if stored is True else 40 + (field == "reward"))


@pytest.mark.parametrize("mask", [[0.5, 0.5], [0, -np.inf], [np.nan, 1], ["0", "1"]])
def test_a_mask_must_hold_flags(mask):
    class Masked(Counter):
        def reset(self, **options):
            return super().reset(**options)[0], {"action_mask": mask}

    with pytest.raises(InputError, match="must hold 1 or True for each allowed action"):
        source_of(Masked)


@pytest.mark.parametrize("copies", [1, 2])
def test_a_breach_of_the_bounds_gets_one_warning(copies, caplog):
    class Narrow(Counter):
        observation_space = spaces.Box(0, 100, (2,))

    source = source_of(Narrow, length=9999)
    policy = Still(None, source.spaces)
    LocalCollector(source.open(range(copies)), policy, Accelerator(), np.random.default_rng(0)).collect(1000)
    assert caplog.text.count("outside its bounds of 0 to 100") == 1


def test_one_object_cannot_be_two_copies():
    shared = Counter()
    source = source_of(lambda: gymnasium.Wrapper(shared))
    with pytest.raises(InputError, match="same object each time"):
        source.open(range(2))
    only = source.open([0])
    with pytest.raises(InputError, match="same object each time"):
        source.for_evaluation({}).open([0])
    only.close()
    source.open([0]).close()
    assert {each.name: each.status for each in run_in_order(env_cases(lambda: shared)[:2])}["instances"] == "failed"

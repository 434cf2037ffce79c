"""How a part of an observation is read follows from what it holds, can be overridden, and travels with the policy."""

import json

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from torch import nn

import zoo_core
from tiny_runs import TINY, outcome, rewind, spec_of
from zoo_core.api import InputError, Policy, ZooError
from zoo_core.settings.run import RunSettings
from zoo_core.training.planning.run import plan_run

QUIET = {"preset": "none", "workers": 1, "threads": 1, "eval_every": 0, "tensorboard": False}
BYTE_GRID, TABLE = Box(0, 255, (7, 7, 3), np.uint8), Box(0, np.inf, (8, 10, 5))
WORDS = Box(1, 500, (6,), np.int64)


def showing(space, draw=None, action_space=None):
    """Observations are `draw(rng, step)`, or samples of the space."""

    class Showing(gymnasium.Env):
        observation_space = space

        def __init__(self):
            self.action_space = action_space or Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.steps = 0
            return self.observe(), {}

        def step(self, action):
            self.steps += 1
            return self.observe(), float(np.sum(action)), self.steps == 10, False, {}

        def observe(self):
            if draw is None:
                space.seed(int(self.np_random.integers(2**31)))
                return space.sample()
            return np.broadcast_to(draw(self.np_random, self.steps), space.shape).astype(space.dtype)

    return Showing


def codes(shape):
    return lambda rng, _: rng.integers(0, 11, shape)


def planned(env, config=None, algorithm="ppo", **settings):
    return plan_run(
        RunSettings.parse({"algorithm": algorithm, "env": env, "config": config or {}, **QUIET, **settings})
    )


def line_of(plan):
    return next(note for note in plan.notes if note.startswith("Observations: ")).removeprefix("Observations: ")


@pytest.mark.parametrize(
    ("space", "draw", "line"),
    [
        (BYTE_GRID, codes((7, 7, 3)), "a grid of 3x7x7, divided by 8"),
        (BYTE_GRID, None, "an image of 3x7x7"),
        (BYTE_GRID, lambda rng, step: 0, "an image of 3x7x7"),
        (BYTE_GRID, lambda rng, step: 200 if step > 5 else 3, "an image of 3x7x7"),
        (Box(0, 255, (7, 7, 3)), codes((7, 7, 3)), "a grid of 3x7x7, divided by 8"),
        (Box(0, 1, (10, 10, 4), bool), None, "a grid of 4x10x10"),
        (Box(0, 1, (8, 8, 3)), None, "an image of 3x8x8"),
        (Box(0, 20, (8, 8, 1)), None, "an image of 1x8x8"),
        (Box(0, 255, (20,), np.uint8), codes(20), "20 numbers"),
        (Box(0, 255, (20,), np.uint8), None, "20 bytes"),
        (TABLE, None, "400 numbers, flattened from [8, 10, 5]"),
        (Box(0, 1e4, (8, 10, 5)), lambda rng, _: rng.normal(100, 1), "400 numbers, flattened from [8, 10, 5]"),
        (Box(0, np.inf, (8, 120, 5)), None, "4800 numbers, flattened from [8, 120, 5]"),
        (Box(0, 255, (100, 100), np.uint8), codes((100, 100)), "a grid of 1x100x100, divided by 8"),
        (Box(0, 255, (100, 100), np.uint8), None, "an image of 1x96x96"),
        (WORDS, None, "tokens, 6 of 500 ids, embedded"),
        (WORDS, lambda rng, step: 1 + 3 * step, "6 numbers"),
        (MultiDiscrete([50_000] * 32), None, "tokens, 32 of 50,000 ids, embedded"),
        (Dict(a=Discrete(3), b=Box(0, 1, (1,))), None, "a: a one-hot code of 3; b: 1 number"),
    ],
)
def test_a_reading_follows_from_what_the_part_holds(space, draw, line):
    assert line_of(planned(showing(space, draw))).removesuffix(" (--set read_as changes that)") == line


@pytest.mark.parametrize("read_as", ["table=image,words=numbers", {"table": "image", "words": "numbers"}])
def test_one_setting_overrides_it(read_as):
    plan = planned(showing(Dict(table=TABLE, words=WORDS, more=WORDS)), {"read_as": read_as})
    assert plan.settings.config["read_as"] == ("declared", "more=tokens", "table=image", "words=numbers")


@pytest.mark.parametrize(
    ("read_as", "message"),
    [
        ("tabel=raw", "Did you mean 'table'"),
        ("imag", "Did you mean 'image'"),
        ("image", "'words' is Box.* needs a height and a width"),
        ("table=tokens", "tokens need bounds"),
        ("table=grid(0)", "above 0"),
    ],
)
def test_a_wrong_reading_is_named(read_as, message):
    with pytest.raises(InputError, match=message):
        planned(showing(Dict(table=TABLE, words=WORDS)), {"read_as": read_as})


def test_the_seed_does_not_change_the_reading():
    env = showing(BYTE_GRID, lambda rng, _: rng.integers(0, 17) if rng.random() < 0.03 else 1)
    assert len({planned(env, seed=seed).settings.config["read_as"] for seed in range(6)}) == 1


@pytest.mark.parametrize(("space", "shape"), [(TABLE, (5, 8, 10)), (WORDS, (6,))])
def test_an_encoder_of_ones_own_keeps_the_declared_shapes(space, shape):
    assert planned(showing(space), {"encoder": nn.Flatten}).first_body.source.spaces.observation.shape == shape


def test_chosen_convolutions_keep_the_planes_and_still_embed_tokens():
    plan = planned(showing(Dict(table=TABLE, words=WORDS)), {"convs": [[4, 3, 1]]})
    assert plan.settings.config["read_as"] == ("declared", "words=tokens")


def test_a_policy_without_a_torso_keeps_the_declared_reading():
    plan = planned(showing(Box(0, 1, (10, 10, 4), bool)), algorithm=spec_of("ppo", policy=Policy))
    assert plan.first_body.source.spaces.observation.dtype == "float32"


class Recording(nn.Module):
    read_as = "raw"
    seen = None

    def forward(self, parts):
        Recording.seen = parts
        return torch.cat([part.reshape(len(part), -1).float() for part in parts.values()], 1).tanh()


def test_an_encoder_gets_raw_parts_by_name_in_their_own_shape_and_dtype(tmp_path):
    space = Dict(rows=Box(-9, 9, (8, 4)), words=WORDS, flags=Box(0, 1, (3,), bool), kind=Discrete(3, start=2))
    zoo_core.train("ppo", showing(space), out=tmp_path, steps=32, config=TINY["pg"] | {"encoder": Recording}, **QUIET)
    agent, observation = zoo_core.load_policy(tmp_path, encoder=Recording), space.sample()
    agent.act(observation)
    for name, value in observation.items():
        torch.testing.assert_close(Recording.seen[name], torch.as_tensor(np.array([value])), rtol=0, atol=0)


def test_an_encoder_that_wants_the_shape_is_told_how_to_get_it(tmp_path):
    config = TINY["pg"] | {"encoder": nn.Sequential(nn.Conv1d(5, 8, 3), nn.Flatten())}
    env = showing(Box(-1, 1, (5, 12)))
    with pytest.raises(InputError, match=r"tensor \[2, 60\].*flattened and normalised; with `config=."):
        zoo_core.train("ppo", env, out=tmp_path, steps=32, config=config, **QUIET)
    assert zoo_core.train("ppo", env, out=tmp_path, steps=32, config=config | {"read_as": "raw"}, **QUIET).updates


def test_a_token_outside_its_space_is_named(tmp_path):
    env = showing(WORDS, lambda rng, step: 501 if step == 3 else 7)
    with pytest.raises(ZooError, match=r"step 3.*outside"):
        zoo_core.train("ppo", env, out=tmp_path, steps=32, config=TINY["pg"] | {"read_as": "tokens"}, **QUIET)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["ppo", "sac", "es"])
def test_a_reading_is_saved_resumed_and_exported(tmp_path, algorithm):
    space = Dict(words=WORDS, flags=Box(0, 1, (7, 7, 2), bool), table=Box(-5, 5, (2, 3)))
    config = TINY[algorithm] | {"read_as": "table=raw"}
    env, out = showing(space, action_space=Box(-1, 1, (2,))), tmp_path / "run"
    zoo_core.train(algorithm, env, out=out, steps=300, config=config, checkpoint_every=100, **QUIET)
    saved = json.loads((out / "run.json").read_text())["config"]["read_as"]
    assert saved == ["declared", "flags=grid(1)", "table=raw", "words=tokens"]
    unbroken = outcome(out)
    rewind(out)
    zoo_core.resume(out, env=env)
    assert outcome(out) == unbroken
    assert len(zoo_core.evaluate(out, env, episodes=1).returns) == 1
    if algorithm == "ppo":
        zoo_core.export(out, tmp_path / "model.onnx")  # which compares the model with the policy


def test_a_policy_reads_as_it_learnt_wherever_it_is_used(tmp_path):
    dim, bright = showing(BYTE_GRID, codes((7, 7, 3))), showing(BYTE_GRID)
    zoo_core.train("ppo", dim, out=tmp_path, steps=32, config=TINY["pg"], **QUIET)
    assert zoo_core.load_policy(tmp_path).policy.spaces.observation.parts[0].peak == 8
    assert line_of(planned(bright, init_from=tmp_path)).startswith("a grid of 3x7x7, divided by 8")


class Shelf(gymnasium.Env):
    """Taking an item twice is an error."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.left = np.ones(4, bool)
        return np.ones(1, np.float32), {}

    def step(self, action):
        was_there, self.left[action] = self.left[action], False
        return np.ones(1, np.float32), float(was_there), not (was_there and self.left.any()), False, {}

    def action_masks(self):
        assert self.left.any()
        return self.left


@pytest.mark.parametrize("preprocess", [None, "frame-stack(frames=2)"])
def test_an_action_masks_method_is_used_through_wrappers(tmp_path, preprocess):
    def env():
        return gymnasium.wrappers.TimeLimit(Shelf(), 9)

    result = zoo_core.train("ppo", env, out=tmp_path, steps=64, config=TINY["pg"], preprocess=preprocess, **QUIET)
    assert result.train_return == 4
    assert zoo_core.evaluate(tmp_path, env, episodes=2).returns == [4, 4]


def test_an_algorithm_without_masks_says_that_it_ignores_the_method():
    spec = spec_of("ppo", supports=zoo_core.api.Supports())
    assert any("action_masks() method is ignored" in note for note in planned(Shelf, algorithm=spec).notes)


def test_memory_chooses_the_recurrent_layer(tmp_path):
    config = TINY["pg"] | {"memory": "gru", "recurrent_size": 5}
    zoo_core.train("ppo", "CartPole-v1", out=tmp_path, steps=32, config=config, **QUIET)
    policy = zoo_core.load_policy(tmp_path).policy
    assert (policy.state_size, type(policy.memories[0].gru)) == (10, nn.GRU)

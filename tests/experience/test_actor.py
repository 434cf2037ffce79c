"""Steps in machine code against their twin: the same trace, called from Python at every step."""

import copy
import dataclasses
import sys

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from numpy.testing import assert_equal

import small_envs
from executors.toy_envs import Walk, source_of
from small_envs import Drift
from zoo_core.accel import Accelerator
from zoo_core.accel.routine import Move, Routine
from zoo_core.api import LEARNING_BOUNDARY, ActorCriticConfig, Policy
from zoo_core.experience import EpisodePlayer, LocalCollector, Replay, ReplayConfig
from zoo_core.nets import ActorCritic


class Wrapper:
    """Makes no promise about its arrays."""

    def __init__(self, env):
        self.env = env

    def __getattr__(self, name):
        return getattr(self.env, name)


def collector_of(source, policy, copies=3, bound=True):
    collector = LocalCollector(source.open(range(copies)), policy, Accelerator(), np.random.default_rng(0))
    if not bound:
        collector.env = Wrapper(collector.env)
    return collector


class Leaning(Policy):
    """Pushes a pendulum by a number that lives in Python."""

    lean = 0.5

    def forward(self, observations, masks, state, noise):
        return observations[:, :1] * 0 + self.lean, state


def leaning(kind=Leaning):
    source = source_of("Pendulum-v1")
    return collector_of(source, kind(None, source.spaces), copies=1)


@pytest.mark.parametrize(("env", "recurrent"), [(Walk, True), ("Pendulum-v1", False)])
def test_bound_steps_equal_steps_in_python(env, recurrent):
    torch.manual_seed(0)
    source = source_of(env, **({} if env is Walk else {"max_episode_steps": 9}))
    policy = ActorCritic(ActorCriticConfig(recurrent=recurrent, recurrent_size=4, hidden=[8]), source.spaces)
    bound, twin = collector_of(source, policy), collector_of(source, policy, bound=False)
    for steps in (1, 1, 1, 30, 30, 4, 4):
        assert_equal(dataclasses.asdict(bound.collect(steps)), dataclasses.asdict(twin.collect(steps)))
        assert_equal(bound.state_dict(), twin.state_dict())
        policy.actor.outputs.weight.data.normal_()
    assert bound._actor._bound is not None
    assert twin._actor._bound is None


def test_weights_are_packed_afresh_for_each_rollout():
    torch.manual_seed(0)
    source = source_of("Pendulum-v1")
    policy = ActorCritic(ActorCriticConfig(hidden=[32, 32]), source.spaces)
    bound, twin = collector_of(source, policy, 1), collector_of(source, policy, 1, bound=False)
    for _ in range(12):
        assert_equal(bound.collect(5).actions, twin.collect(5).actions)
        for parameter in policy.parameters():
            parameter.data.normal_(std=0.3)
    assert any(step.packs for step in bound._actor._trace.program.steps)


@pytest.mark.parametrize("flag", [bool, np.bool_, int])
def test_episodes_that_end_in_machine_code_equal_their_twins(flag):
    class Ending(Drift):
        steps = 0

        def step(self, action):
            self.steps += 1
            observation = np.full(2, self.steps / 100, np.float32)
            return observation, self.steps, flag(self.steps % 3 == 0), flag(self.steps % 4 == 0), {}

    source = small_envs.source_of(Ending)
    policy = ActorCritic(ActorCriticConfig(hidden=[]), source.spaces)
    bound, twin = collector_of(source, policy, 1), collector_of(source, policy, 1, bound=False)
    for _ in range(8):
        assert_equal(dataclasses.asdict(bound.collect(7)), dataclasses.asdict(twin.collect(7)))
        assert_equal(bound.state_dict(), twin.state_dict())
    assert bound._actor._bound._plain is not None


class Sloppy(Drift):
    """Gives float64 observations, and takes actions of a space that is given to it."""

    def __init__(self, actions):
        super().__init__()
        self.action_space = actions

    def step(self, action):
        assert self.action_space.contains(action)
        observation, *rest, _ = super().step(np.ravel(action)[0])
        return observation + np.float64(np.sum(action)) / 3, *rest, {LEARNING_BOUNDARY: True} if self.left == 2 else {}


@pytest.mark.parametrize("preprocess", [(), ("reward-scale",)])
@pytest.mark.parametrize(
    "actions",
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([2, 3]),
        spaces.Box(np.float32([-0.3, 0, -np.inf]), np.float32([0.7, np.inf, np.inf])),
        spaces.Box(-0.1, 0.3, (2, 2), np.float64),
    ],
)
def test_one_copy_stepped_from_machine_code_equals_its_twin(actions, preprocess):
    torch.manual_seed(0)
    source = small_envs.source_of(Sloppy, *preprocess, actions=actions)
    policy = ActorCritic(ActorCriticConfig(hidden=[]), source.spaces)
    bound, twin = collector_of(source, policy, 1), collector_of(source, policy, 1, bound=False)
    for steps in (300, 1, 1, 1):
        assert_equal(dataclasses.asdict(bound.collect(steps)), dataclasses.asdict(twin.collect(steps)))
        assert_equal(bound.state_dict(), twin.state_dict())
    assert bound._actor._bound._plain is not None


def test_one_hot_codes_written_by_machine_code_equal_their_twins():
    def shifted():
        lake = gymnasium.make("FrozenLake-v1")
        return gymnasium.wrappers.TransformObservation(lake, lambda state: state - 3, spaces.Discrete(16, start=-3))

    source = source_of(shifted)
    policy = ActorCritic(ActorCriticConfig(hidden=[]), source.spaces)
    bound, twin = collector_of(source, policy, 1), collector_of(source, policy, 1, bound=False)
    assert_equal(dataclasses.asdict(bound.collect(200)), dataclasses.asdict(twin.collect(200)))
    assert bound._actor._bound._plain is not None


@pytest.mark.parametrize("terminated", [False, True])
def test_machine_code_keeps_no_reference_to_a_result(terminated):
    result = (np.zeros(2, np.float32), 1.0, terminated, False, {})

    class Constant(Drift):
        def step(self, action):
            return result

    source = small_envs.source_of(Constant)
    collector = collector_of(source, ActorCritic(ActorCriticConfig(hidden=[]), source.spaces), 1)
    counted = (result, *result[::4], *source.actions.options)
    collector.collect(100)
    before = list(map(sys.getrefcount, counted))
    collector.collect(100)
    assert list(map(sys.getrefcount, counted)) == before


def test_a_change_to_the_policy_is_seen_by_the_next_rollout():
    collector = leaning()
    for lean in (0.5, 0.5, -0.25, 0.5):
        collector.policy.lean = lean
        assert collector.collect(6).actions.ravel().tolist() == [lean] * 6


def test_a_policy_with_side_effects_is_called_once_a_step():
    class Counting(Leaning):
        calls = 0

        def forward(self, observations, masks, state, noise):
            self.calls += 1
            return observations[:, :1] * 0 + self.calls, state

    collector = leaning(Counting)
    assert [collector.collect(5).actions.ravel().tolist() for _ in range(2)] == [[1, 2, 3, 4, 5], [6, 7, 8, 9, 10]]


def test_a_buffer_that_the_policy_changes_moves_once_a_step():
    class Ticking(Leaning):
        def __init__(self, config, spaces):
            super().__init__(config, spaces)
            self.register_buffer("ticks", torch.zeros(1, 1))

        def forward(self, observations, masks, state, noise):
            return self.ticks.add_(1).clone(), state

    collector = leaning(Ticking)
    assert [collector.collect(10).actions.ravel().tolist() for _ in range(2)] == [[*range(1, 11)], [*range(11, 21)]]
    assert collector._actor._bound is not None


def test_the_trace_is_still_checked_at_powers_of_two(monkeypatch):
    from zoo_core.accel.capture.trace import Trace

    checked, check = [], Trace._check
    monkeypatch.setattr(Trace, "_check", lambda trace, *args: (checked.append(trace.calls), check(trace, *args)))
    collector = leaning()
    for _ in range(7):
        collector.collect(10)
    assert checked == [1, 2, 4, 8, 16, 32, 64]


def test_an_error_in_a_bound_step_is_pytorchs_own():
    class Looking(Leaning):
        def forward(self, observations, masks, state, noise):
            return torch.zeros(5, 1).index_select(0, noise[:, 0].long()), state

        def draw_noise(self, rng, steps, rows):
            return np.arange(steps, dtype=np.float32).reshape(steps, 1, 1)

    with pytest.raises(IndexError, match="out of range in self"):
        leaning(Looking).collect(7)


def test_a_trainer_may_replace_the_arrays_of_a_rollout():
    collector, twin = leaning(), leaning()
    for _ in range(3):
        rollout = collector.collect(6)
        assert_equal(rollout.rewards, twin.collect(6).rewards)
        rollout.rewards = rollout.rewards * 2


def test_a_routine_moves_flagged_rows_and_stays_within_its_arrays():
    source, target, counter = np.arange(12.0).reshape(2, 3, 2), np.zeros((3, 2)), np.zeros(1, np.int64)
    routine = Routine([Move(source, target, np.array([True, False, True]))], counter, 2, advance=1)
    routine.run(), routine.run()
    assert target.tolist() == [[6, 7], [0, 0], [10, 11]]
    with pytest.raises(IndexError):
        routine.run()
    for move in (Move(source, np.zeros((3, 2), np.float32)), Move(source[:1], target), Move(source, target.T)):
        with pytest.raises(ValueError, match=r"moved into|fewer than"):
            Routine([move], counter, 2)


def test_an_episode_comes_in_pieces_and_stops_at_its_cap():
    source = small_envs.source_of(small_envs.Counter, length=600)
    player = EpisodePlayer(source.open([0]), ActorCritic(ActorCriticConfig(hidden=[]), source.spaces), Accelerator())
    for cap, length, ended in [(1000, 600, True), (600, 600, True), (550, 550, False), (3, 3, False)]:
        pieces = [copy.deepcopy(piece) for piece in player.play(0, cap)]
        assert np.concatenate([piece.observations[:, 0, 1] for piece in pieces]).tolist() == list(range(length))
        assert [episode[1:3] for piece in pieces for episode in piece.episodes] == [(length, length)]
        assert pieces[-1].resets[-1, 0] == ended


def test_an_episode_is_played_in_evaluation_mode():
    class Dropping(Policy):
        def __init__(self, spaces):
            super().__init__(None, spaces)
            self.layers = torch.nn.Sequential(torch.nn.BatchNorm1d(1), torch.nn.Dropout(0.5))

        def forward(self, observations, masks, state, noise):
            return self.layers(torch.ones_like(observations[:, :1])).round().long(), state

    source = small_envs.source_of(small_envs.Counter, length=20)
    policy = Dropping(source.spaces)
    (piece,) = EpisodePlayer(source.open([0]), policy, Accelerator(enabled=False)).play(0, 20)
    assert piece.actions.ravel().tolist() == [1] * 20
    assert all(layer.training for layer in policy.modules())


@pytest.mark.parametrize("needs_cast", [False, True])
def test_adding_the_same_arrays_again_equals_adding_copies(needs_cast):
    source = source_of(Walk)
    collector = collector_of(source, ActorCritic(ActorCriticConfig(hidden=[]), source.spaces))
    config = ReplayConfig(buffer_size=100, n_step=3, prioritized=True)
    bound, twin = (Replay(config, source.spaces, 3, np.random.default_rng(0), episodes=True) for _ in range(2))
    actions = np.zeros((2, 3, source.spaces.action.width), float if needs_cast else source.spaces.action.dtype)
    for turn in range(60):
        rollout = collector.collect(2)
        actions[...], rollout.actions = rollout.actions, actions
        bound.add(rollout), twin.add(copy.deepcopy(rollout))
        if turn == 30:
            bound.load_state_dict(copy.deepcopy(bound.state_dict()))
        assert_equal(bound.state_dict(), twin.state_dict())
    assert (bound._bound is None) is needs_cast

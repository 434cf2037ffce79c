"""Extra fields and calls to environments, by every route that a rollout can take."""

import dataclasses
from contextlib import closing

import numpy as np
import psutil
import pytest
from numpy.testing import assert_equal

from executors.toy_envs import source_of
from extra_worlds import FIELDS, Course, Declaring, SnapshotCourse
from small_worlds import Comings
from zoo_core.accel import Accelerator
from zoo_core.api import EnvRequest, Extra, InputError, RunError, Stateful
from zoo_core.envs.batched.envpool import EnvPoolFactory
from zoo_core.envs.batched.mixed import Clock, MixedSource
from zoo_core.envs.batched.parallel import ParallelVectorEnv
from zoo_core.envs.worlds.pettingzoo import PettingZooFactory
from zoo_core.envs.worlds.source import WorldSource
from zoo_core.executors.inline import InlineExecutor
from zoo_core.executors.process import ProcessExecutor
from zoo_core.experience import LocalCollector
from zoo_core.experience.remote import RemoteCollector
from zoo_core.storage.checkpoints import read_state, write_state

COPIES = 3
ROUTES = ["local", "steps in workers", "rollouts in workers"]
WORLD_FIELDS = {name: FIELDS[name] for name in ("state", "next_state", "copy", "agent", "episode")} | {
    "number": Extra("info", before_step=True),
}


class Levelled(Comings):
    level = 1

    def reset(self, seed=None, options=None):
        self.total = 100 * self.level
        observations, _ = super().reset()
        return observations, self.infos(observations)

    def step(self, actions):
        self.total += self.level
        *results, infos = super().step(actions)
        return *results, self.infos(infos)

    def infos(self, names):
        return {name: {"number": self.NUMBERS[name]} for name in names}

    def state(self):
        return [self.time, self.total]


class SnapshotLevelled(Stateful, Levelled):
    saved = ("agents", "time", "total")


def world_source(world, **args):
    factory = PettingZooFactory()
    return WorldSource.examine(factory, EnvRequest(world, args, ()), 3, factory.make(world, args))


def collector_of(source, route="local", fields=FIELDS, accel=False, executor=None):
    common = Declaring(source.spaces, fields), Accelerator(enabled=accel), np.random.default_rng(0)
    if route == "rollouts in workers":
        return RemoteCollector(source, COPIES, *common, executor or InlineExecutor(), 1 if executor else 2)
    if route == "steps in workers":
        return LocalCollector(ParallelVectorEnv(source, COPIES, executor or InlineExecutor(), 2), *common)
    return LocalCollector(source.open(range(COPIES)), *common)


def assert_fields_fit_the_steps(rollout):
    extras = rollout.extras
    assert_equal(extras["doubled"], 2 * rollout.observations)
    assert_equal(extras["time_before"], rollout.observations[..., 1])
    assert_equal(extras["state"][..., 0], rollout.observations[..., 1])
    assert_equal(extras["time_after"], rollout.successors[..., 1])
    assert_equal(extras["next_state"][..., 0], rollout.successors[..., 1])
    assert_equal(extras["won"], rollout.terminated)


@pytest.mark.parametrize(("route", "accel"), [*((route, False) for route in ROUTES), ("local", True)])
def test_each_field_goes_with_its_own_step(route, accel):
    collector = collector_of(source_of(Course), route, accel=accel)
    rollout = collector.collect(12)
    assert_fields_fit_the_steps(rollout)
    assert_equal(rollout.extras["copy"], [[0, 1, 2]] * 12)
    assert_equal(rollout.extras["episode"], rollout.resets.cumsum(0) - rollout.resets)
    assert rollout.extras["episode"][-1].min() >= 2
    assert not rollout.extras["agent"].any()
    assert {name: array.dtype.name for name, array in rollout.extras.items()} == {n: f.dtype for n, f in FIELDS.items()}
    assert not accel or collector._actor.act.traced


def test_declaring_nothing_adds_nothing_to_a_rollout_or_a_checkpoint():
    collector = collector_of(source_of(Course), fields={})
    assert collector.collect(3).extras == {}
    assert collector.state_dict()["env"]["copies"][0].keys() == {
        *("episode", "length", "score", "actions", "observation", "mask")
    }


@pytest.mark.parametrize("route", ["local", "rollouts in workers"])
@pytest.mark.parametrize("listed", [True, False])
def test_a_step_in_a_world_names_its_copy_episode_and_agent(route, listed):
    rollout = collector_of(world_source(Levelled, listed=listed), route, WORLD_FIELDS).collect(10)
    extras, active = rollout.extras, rollout.active
    steps, rows = active.nonzero()
    numbers, times = rollout.observations[active].T
    assert_equal(extras["agent"][active], numbers - 1)
    assert_equal(extras["number"][active], numbers)
    assert_equal(extras["copy"][active], rows // (3 if listed else 2))
    assert_equal(extras["episode"][active], steps // 5)
    assert_equal(extras["state"][active], np.stack([times, 100 + times], 1))
    assert_equal(extras["next_state"][active], np.stack([times + 1, 101 + times], 1))
    assert not any(array[~active].any() for array in extras.values())


def test_fields_move_with_the_steps_of_environments_that_pause():
    source = MixedSource([source_of(Course)] * 2, [Clock(1, 1000, None), Clock(3, 1000, None)])
    collector = collector_of(source, fields=FIELDS | {"environment": Extra("environment")})
    collector.set_attr("level", 4, copies=[1])
    assert collector.get_attr("level") == [1, 1, 4, 4, 1, 1]
    rollout = collector.collect(12)
    assert rollout.active.sum(0).tolist() == [12, 4] * 3
    assert_equal(rollout.extras["environment"][:4], [[0, 1] * 3] * 4)
    assert_equal(rollout.extras["time_after"][rollout.active], rollout.successors[rollout.active][:, 1])
    assert_equal(rollout.extras["time_before"][rollout.active], rollout.observations[rollout.active][:, 1])


@pytest.mark.parametrize("route", ROUTES)
def test_a_trainer_reaches_the_copies_that_it_names(route):
    collector = collector_of(source_of(Course), route)
    collector.set_attr("level", 5, copies=[2, 0])
    assert collector.call("raise_level", by=2, copies=[2, 1]) == [3, 7]
    assert collector.get_attr("level") == [5, 3, 7]
    assert collector.get_attr("score") == ["its own"] * 3
    with pytest.raises(InputError, match="Did you mean 'level'"):
        collector.set_attr("levl", 2)
    with pytest.raises(InputError, match=r"no environment copies \[3\]"):
        collector.get_attr("level", copies=[3])
    assert collector.collect(1).rewards.tolist() == [[5, 3, 7]]


def test_a_value_is_not_shared_with_the_trainer_or_between_copies():
    collector, level = collector_of(source_of(Course)), np.array(1)
    collector.set_attr("level", level)
    collector.call("raise_level", copies=[0])
    collector.get_attr("level")[1] += 10
    collector.get_attr("level")[2].fill(10)
    assert (level, collector.get_attr("level")) == (1, [2, 1, 1])


@pytest.mark.parametrize(
    ("env", "saver", "loader"),
    [
        (Course, "local", "steps in workers"),
        (Course, "rollouts in workers", "local"),
        (SnapshotCourse, "steps in workers", "rollouts in workers"),
        (Levelled, "local", "rollouts in workers"),
        (SnapshotLevelled, "rollouts in workers", "local"),
    ],
)
@pytest.mark.parametrize("steps", [1, 3, 7])
def test_a_checkpoint_holds_the_fields_and_the_changes_made_in_mid_episode(env, saver, loader, steps, tmp_path, caplog):
    source, fields = (world_source(env), WORLD_FIELDS) if issubclass(env, Levelled) else (source_of(env), FIELDS)
    original, restored = collector_of(source, saver, fields), collector_of(source, loader, fields)
    for collector in (original, restored):
        collector.set_attr("level", 2)  # as a trainer's __init__ would
    for step in range(steps):
        original.collect(1)
        original.set_attr("level", 3 + step, copies=[step % COPIES])
    write_state(tmp_path / "state.zip", original.state_dict())
    restored.load_state_dict(read_state(tmp_path / "state.zip"))
    assert_equal(*([each["changes"] for each in c.state_dict()["env"]["copies"]] for c in (restored, original)))
    assert_equal(dataclasses.asdict(restored.collect(9)), dataclasses.asdict(original.collect(9)))
    assert not caplog.records


def test_a_checkpoint_keeps_every_remembered_call_and_only_the_last_old_value():
    original, restored = (collector_of(source_of(Course)) for _ in range(2))
    for level in range(20):
        original.set_attr("level", level)
        original.collect(1)
    for by in (100, 200):
        original.call("raise_level", by, remember=True)
    original.call("state")
    original.collect(4)
    assert len(original.state_dict()["env"]["copies"][0]["changes"]) == 3
    restored.load_state_dict(original.state_dict())
    assert restored.get_attr("level") == [319] * 3


@pytest.mark.parametrize("env", [Course, SnapshotCourse])
@pytest.mark.parametrize("steps", [0, 9])
def test_a_remembered_call_is_repeated_with_the_value_that_it_read(env, steps):
    class Unlocking(env):
        unlocked = ()

        def unlock(self):
            self.unlocked += (self.level,)

    original, restored = (collector_of(source_of(Unlocking)) for _ in range(2))
    for level in (2, 3):
        original.set_attr("level", 9)
        original.set_attr("level", level)
        original.call("unlock", remember=True)
    if steps:
        original.collect(steps)
    assert len(original.state_dict()["env"]["copies"][0]["changes"]) == 4
    restored.load_state_dict(original.state_dict())
    assert restored.get_attr("unlocked") == [(2, 3)] * 3


def test_a_copy_that_cannot_be_restored_still_gets_the_changes():
    original, restored = (collector_of(source_of(Course)) for _ in range(2))
    original.collect(1)
    original.set_attr("level", 6)
    state = original.state_dict()
    state["env"]["copies"][0]["length"] = 99
    restored.load_state_dict(state)
    rollout = restored.collect(1)
    assert rollout.observations[0].tolist() == [[6, 0, 0], [1, 1, 1], [1, 1, 1]]
    assert rollout.extras["episode"].tolist() == [[1, 0, 0]]


@pytest.mark.slow
@pytest.mark.parametrize("route", ROUTES[1:])
def test_the_replacement_of_a_lost_worker_has_the_changes_and_the_fields(route):
    before = set(psutil.Process().children())

    def kill_the_worker():
        (worker,) = set(psutil.Process().children()) - before
        worker.kill()

    with closing(ProcessExecutor()) as executor:
        collector = collector_of(source_of(Course), route, executor=executor)
        collector.set_attr("level", 5)
        collector.collect(1)
        kill_the_worker()
        assert collector.get_attr("level") == [5] * 3
        if route == "steps in workers":
            kill_the_worker()
        first = collector.collect(1)
        assert_equal(first.extras["time_after"], first.successors[..., 1])
        rollout = collector.collect(8)
    assert (rollout.rewards == 5).all()
    assert_fields_fit_the_steps(rollout)


@pytest.mark.parametrize(
    ("name", "field", "error", "message"),
    [
        ("won", Extra("info"), RunError, r"needs info\['won'\], but the environment gave only \['time'\]"),
        ("time", Extra("info", (2,)), RunError, r"float32 of shape \(2,\), but the environment gave 1"),
        ("time", Extra("info", dtype="bool"), RunError, "bool of shape .* gave 2"),
        ("score", Extra("env"), RunError, "gave 'its own'"),
        ("stat", Extra("env"), InputError, "Did you mean 'state'"),
        ("value", Extra("policy"), InputError, "gave nothing"),
        ("doubled", Extra("policy", (1, 3)), InputError, r"gave float32 of shape \(3, 3\)"),
        ("doubled", Extra("policy", (3,), "int64"), InputError, "must give int64"),
    ],
)
def test_a_field_that_does_not_fit_is_named(name, field, error, message):
    with pytest.raises(error, match=message):
        collector_of(source_of(Course), fields={name: field}).collect(2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("infos",), "Did you mean 'info'"), (("info", (-1,)), "needs a shape"), (("info", (), "str"), "cannot hold")],
)
def test_a_wrong_declaration_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        Extra(*arguments)


def test_a_native_batch_gives_the_policys_fields_and_identities_and_says_what_it_cannot_do():
    pytest.importorskip("envpool")
    source = source_of("CartPole-v1", EnvPoolFactory())
    fields = {"doubled": Extra("policy", (4,))} | {name: FIELDS[name] for name in ("copy", "agent", "episode")}
    with closing(collector_of(source, "rollouts in workers", fields)) as collector:
        rollout = collector.collect(30)
        assert_equal(rollout.extras["doubled"], 2 * rollout.observations)
        assert_equal(rollout.extras["copy"], [[0, 1, 2]] * 30)
        assert_equal(rollout.extras["episode"], rollout.resets.cumsum(0) - rollout.resets)
        ended = rollout.resets.sum(0)
        assert ended.min() >= 2
        collector.load_state_dict(collector.state_dict())
        assert_equal(collector.collect(1).extras["episode"][0], ended + 1)
        with pytest.raises(InputError, match="--env-factory gymnasium"):
            collector.get_attr("gravity")
    with pytest.raises(InputError, match=r"cannot record the extra fields \['won'\]"):
        collector_of(source, fields=fields | {"won": FIELDS["won"]})

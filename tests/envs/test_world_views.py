import numpy as np
import pytest

from small_worlds import Comings, Guessing, Nim
from zoo_core.api import Extra, InputError, RunError
from zoo_core.envs.worlds.info import world_info
from zoo_core.settings.examining import examine_env
from zoo_core.settings.run import RunSettings


def source_of(env, **settings):
    return examine_env(RunSettings.parse({"env": env, **settings})).source


def watched(source, view):
    layout = getattr(world_info([source]), f"{view}_layout")()
    env = source.open([0])
    env.record_extras({"now": Extra(view, layout.shape, before_step=True), "next": Extra(view, layout.shape)})
    env.reset()
    return env


def step(env):
    env.step(np.zeros((env.rows, 1), np.int64))


def test_each_agent_has_its_place_while_it_lives_and_is_seen_when_it_is_cut_off():
    env, seen = watched(source_of(Comings), "observations"), []
    for _ in range(5):
        seen.append(env.extras["now"][1].tolist())
        step(env)
    assert seen == [
        [1, 0, 2, 0, 0, 0, 1, 1, 0],
        [1, 1, 2, 1, 0, 0, 1, 1, 0],
        [0, 0, 2, 2, 0, 0, 0, 1, 0],
        [0, 0, 2, 3, 3, 3, 0, 1, 1],
        [0, 0, 2, 4, 3, 4, 0, 1, 1],
    ]
    assert env.extras["next"][:2].tolist() == [[0, 0, 2, 5, 3, 5, 0, 1, 1]] * 2
    assert env.extras["now"][:2].tolist() == seen[:1] * 2


def test_without_a_list_of_agents_the_living_fill_the_places():
    env = watched(source_of(Comings, env_args={"listed": False}), "observations")
    step(env)
    step(env)
    assert env.extras["now"][1].tolist() == [2, 2, 0, 0, 1, 0]


def test_agents_that_others_play_are_seen_too():
    env = watched(source_of(Guessing, ids="hider_0"), "observations")
    assert env.extras["now"].shape == (1, 2 + 2 + 3 + 3)
    assert env.extras["now"][0, 4:7].tolist() == env.observations[0].tolist()
    assert env.extras["now"].all()


def test_in_a_turn_based_game_all_are_seen_as_things_stand_at_the_turn():
    env = watched(source_of(Nim, env_args={"stones": 9}), "observations")
    step(env)
    assert env.extras["now"][0].tolist() == [*env.observations[0], *env.observations[0], 1, 1]


def test_the_state_is_read_once_a_step_and_not_after_the_last_death():
    class Counted(Nim):
        def state(self):
            calls.append(self.left)
            return [self.left, 1 / len(self.agents)]

    calls = []
    env = watched(source_of(Counted, ids="first", env_args={"stones": 3}), "state")
    calls.clear()
    while not env.resets[0]:
        step(env)
    assert len(calls) == len(set(calls))
    assert calls[-1] == 3
    assert env.extras["next"].tolist() == [[0, 0]]


def test_data_that_a_game_keeps_under_that_name_is_no_state():
    class Keeps(Comings):
        state = {"A": None}  # noqa: RUF012

    assert world_info([source_of(Keeps)]).state_layout() is None
    assert world_info([source_of(Comings)]).state_layout() is None
    assert world_info([source_of("CartPole-v1")]) is None


@pytest.mark.parametrize(
    ("state", "message"),
    [(lambda game: np.ones(len(game.agents)), "one shape"), (lambda game: [np.nan if game.time else 0], "NaN")],
)
def test_a_faulty_state_stops_the_run(state, message):
    env = watched(source_of(type("Faulty", (Comings,), {"state": state})), "state")
    with pytest.raises(RunError, match=message):
        [step(env) for _ in range(2)]


@pytest.mark.parametrize("state", [{"time": 0}, (np.zeros(2), np.zeros(3)), "start"])
def test_a_state_that_is_not_an_array_needs_a_space(state):
    with pytest.raises(InputError, match=r"not one array of numbers.*`state_space`"):
        world_info([source_of(type("Parts", (Comings,), {"state": lambda game: state}))]).state_layout()


@pytest.mark.parametrize(("env", "message"), [(Comings, r"shape \(9,\)"), ("CartPole-v1", "multi-agent environment")])
def test_a_field_that_does_not_fit_is_refused(env, message):
    with pytest.raises(InputError, match=message):
        source_of(env).open([0]).record_extras({"all": Extra("observations", (4,))})


def test_agent_ids_count_those_that_the_policy_plays():
    env = source_of(Comings, ids=["B", "C"], preprocess="agent-id").open([0])
    env.reset()
    for _ in range(3):
        step(env)
    assert env.observations.tolist() == [[1, 0, 2, 3], [0, 1, 3, 3]]

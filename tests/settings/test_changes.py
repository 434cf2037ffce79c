import pytest

from zoo_core.api import InputError
from zoo_core.settings.changes import changed, inherited
from zoo_core.settings.run import RunSettings

AGENTS = [
    {"name": "a", "algorithm": "ppo", "config": {"gamma": 0.9, "epochs": 4, "encoder": "mine.py:Net"}},
    {"name": "b", "algorithm": "dqn", "config": {"gamma": 0.8}},
]
ENVS = [{"name": "x", "env": "mine:X", "env_args": {"size": 1, "walls": 2}}, {"name": "y", "env": "mine:Y"}]
SAVED = RunSettings.parse({"agents": AGENTS, "envs": ENVS, "bodies": [{"agent": "a", "env": "x"}]}).to_data()


def column(values, table, key):
    return [entry[key] for entry in values["roster"][table]]


def test_a_change_reaches_every_entry_that_has_the_setting_unless_one_is_named():
    changes = {"config": {"b.gamma": 0.1, "gamma": 0.5}, "epochs": 2, "encoder": "mlp", "env_args": {"size": 7}}
    values = changed(SAVED, changes | {"preprocess": "reward-clip"})
    assert column(values, "agents", "config") == [
        {"gamma": 0.5, "epochs": 2, "encoder": "mlp"},
        {"gamma": 0.1, "encoder": "mlp"},
    ]
    assert column(values, "envs", "env_args") == [{"size": 7, "walls": 2}, {"size": 7}]
    assert RunSettings.parse(values).bodies()["a"]["x"].preprocess == ("reward-clip",)
    assert column(SAVED, "agents", "config")[1] == {"gamma": 0.8}


def test_only_what_is_not_passed_again_has_to_be_trusted():
    left = inherited(SAVED, {"env": {"x": object()}, "encoder": object()})
    assert column(left, "envs", "env") == [None, "mine:Y"]
    assert column(left, "agents", "config")[0] == {"gamma": 0.9, "epochs": 4, "encoder": None}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"config": {"gama": 1}}, "Did you mean 'gamma'"),
        ({"config": {"b.epochs": 1}}, "setting of b: 'epochs'"),
        ({"config": {"c.gamma": 1}}, "agent of this run: 'c'"),
        ({"env": "CartPole-v1"}, "several environments: x, y"),
        ({"env": {"z": "CartPole-v1"}}, "environment of this run: 'z'"),
    ],
)
def test_a_change_that_fits_no_entry_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        changed(SAVED, changes)

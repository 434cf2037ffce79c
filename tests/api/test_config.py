import pytest

from zoo_core.api import InputError, NetworkConfig
from zoo_core.registry.text import format_call, parse_assignments, parse_call, parse_value, split_commas
from zoo_core.settings.run import RunSettings
from zoo_pg.config import PPOConfig


@pytest.mark.parametrize("text", ["1e6", "1_000_000", "1000000", "1.0e6", " 1E6 "])
def test_whole_numbers_as_people_type_them(text):
    assert PPOConfig.parse({"epochs": text}, "ppo").epochs == 1_000_000
    assert PPOConfig.parse(parse_assignments([f"epochs={text}"], "--set"), "ppo").epochs == 1_000_000


@pytest.mark.parametrize(("value", "widths"), [("64,32", (64, 32)), ("[64, 32]", (64, 32)), ("8", (8,)), ("[]", ())])
def test_lists_as_people_type_them(value, widths):
    assert NetworkConfig.parse({"hidden": value}, "x").hidden == widths
    assert NetworkConfig.parse({"hidden": parse_value(value)}, "x").hidden == widths


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"learning_rte": 1}, "Unknown ppo setting 'learning_rte'. Did you mean 'learning_rate'"),
        ({"gamma": 1.5}, "gamma=1.5 is not valid: it should be less than or equal to 1. Discount"),
        ({"epochs": "2.5"}, "epochs='2.5'"),
        ({"epochs": True}, "should be a number"),
        ({"epochs": "1e999999999"}, "epochs="),
        ({"learning_rate": "nan"}, "finite"),
        ({"hidden": [0]}, "greater than 0"),
    ],
)
def test_a_bad_value_is_named(values, message):
    with pytest.raises(InputError, match=message):
        PPOConfig.parse(values, "ppo")


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), ("90s", 90), ("1h30m", 5400), ("1.5 min", 90)])
def test_durations(text, seconds):
    assert RunSettings.parse({"algorithm": "a", "env": "e", "max_time": text}).max_time == seconds


@pytest.mark.parametrize(
    ("text", "value"),
    [("False", False), ("1e-4", 1e-4), ("4x4", "4x4"), ("'7'", "7"), ("[a, b]", ["a", "b"]), ("C:\\x", "C:\\x")],
)
def test_values(text, value):
    assert parse_value(text) == value


def test_calls_round_trip():
    values = {"size": [3, 4], "label": 'a,"b)', "grey": True}
    text = format_call("my (old)/file.py:Thing", values)
    assert parse_call(text) == ("my (old)/file.py:Thing", values)
    assert split_commas(f"{text}, other") == [text, "other"]


@pytest.mark.parametrize(("pairs", "message"), [(["gamma"], "KEY=VALUE"), (["a=1", "a=2"], "twice")])
def test_bad_assignments(pairs, message):
    with pytest.raises(InputError, match=message):
        parse_assignments(pairs, "--set")

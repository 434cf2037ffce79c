import numpy as np
import pytest

from tiny_runs import TINY, lines_of, trained
from zoo_core.api import InputError
from zoo_core.losses import linear_schedule, scheduled
from zoo_core.registry.text import parse_value
from zoo_pg.config import PPOConfig


@pytest.mark.parametrize(("progress", "value"), [(0, 5), (0.125, 4), (0.5, 1), (0.75, 1), (1.5, 1)])
def test_a_linear_schedule_holds_its_end(progress, value):
    assert linear_schedule(5, 1, progress, fraction=0.5) == value
    assert linear_schedule(-5, -1, 2 * progress) == -value


def test_only_a_linear_setting_falls():
    assert (scheduled(8, "linear", 0.25), scheduled(8, "constant", 0.25)) == (6, 8)


def test_cosine_and_points():
    assert [scheduled(8, "cosine", share) for share in (0, 1 / 3, 0.5, 1, 2)] == pytest.approx([8, 6, 4, 0, 0])
    points = ((0.25, 0), (0.5, 1), (0.75, 1), (0.75, 0.5))
    assert [scheduled(8, points, share) for share in (0, 0.375, 0.7, 0.75, 1)] == [0, 4, 8, 4, 4]


@pytest.mark.parametrize("text", ["0:1,1:0.5", " 0: 1, 1: .5, ", "[[0,1],[1,0.5]]", "{0: 1, 1: 0.5}", "[0:1,1:5e-1]"])
def test_points_as_people_type_them(text):
    assert PPOConfig.parse({"clip_schedule": parse_value(text)}, "ppo").clip_schedule == ((0, 1), (1, 0.5))


@pytest.mark.parametrize(
    ("schedule", "reason"),
    [
        ("cosin", "constant, linear, cosine or points"),
        (0.5, "constant, linear, cosine or points"),
        ([0, 1], "constant, linear, cosine or points"),
        ([], "from 1 to 1,000 points"),
        ("0:1,50000:0", "share of the run"),
        ("1:1,0:0", "in order"),
        ("0:1,1:nan", "finite"),
        ("0:1,1:-1", "not negative"),
        ("0:3e-4,1:1e-5", "factors of the setting, not its values"),
    ],
)
def test_a_bad_schedule_is_refused(schedule, reason):
    with pytest.raises(InputError, match=f"learning_rate_schedule.*{reason}"):
        PPOConfig.parse({"learning_rate_schedule": schedule}, "ppo")


def weights_of(trainer):
    return np.concatenate([each.detach().numpy().ravel() for each in trainer.network.parameters()])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "setting"),
    [(name, "learning_rate") for name in ("ppo", "a2c", "a3c", "dqn", "sac", "es", "online-es")]
    + [("pg", "clip"), ("pg", "entropy_coefficient"), ("a2c", "entropy_coefficient"), ("a3c", "entropy_coefficient")],
)
def test_a_factor_of_two_trains_as_twice_the_setting_does(algorithm, setting, tmp_path):
    def run(name, value, schedule):
        config = TINY[algorithm] | {setting: value, f"{setting}_schedule": schedule}
        env = "Pendulum-v1" if algorithm == "sac" else "CartPole-v1"
        return weights_of(trained(algorithm, env, tmp_path / name, 300, config, accel=False, executor="inline"))

    value = 1e-4 if setting == "clip" else 0.01
    doubled = run("doubled", value, "0:2")
    np.testing.assert_array_equal(doubled, run("twice", 2 * value, "constant"))
    assert (doubled != run("once", value, "constant")).any()


def test_a_scheduled_entropy_weight_is_data_to_the_compiled_loss(tmp_path):
    config = TINY["pg"] | {"entropy_coefficient": 0.5, "entropy_coefficient_schedule": "linear"}
    fast = trained("pg", "CartPole-v1", tmp_path / "fast", 320, config)
    plain = trained("pg", "CartPole-v1", tmp_path / "plain", 320, config, accel=False)
    np.testing.assert_allclose(weights_of(fast), weights_of(plain), atol=1e-5)
    assert fast.fast_gradient.traced
    assert fast._burst.compiled_turns > 40
    logged = [line["train/entropy_coefficient"] for line in lines_of(tmp_path / "fast")]
    assert logged == pytest.approx([0.5 * (1 - step / 20) for step in range(20)])


def test_sac_follows_its_schedules_in_machine_code(tmp_path):
    config = TINY["sac"] | {
        "temperature": 0.5,
        "temperature_schedule": "linear",
        "learning_rate_schedule": "0.5:1,0.5:0",
    }
    with pytest.raises(InputError, match="learn_temperature=false"):
        trained("sac", "Pendulum-v1", tmp_path / "learnt", 800, config)
    trainer = trained("sac", "Pendulum-v1", tmp_path / "fixed", 800, config | {"learn_temperature": False})
    assert [line["train/temperature"] for line in lines_of(tmp_path / "fixed")] == pytest.approx(
        [0.5, 0.375, 0.25, 0.125]
    )
    assert trainer._burst.compiled_turns > 50
    before = weights_of(trainer)
    trainer._burst(5)
    np.testing.assert_array_equal(weights_of(trainer), before)

import inspect
import json
import logging

import pytest

import zoo_core
from zoo_core.api import InputError
from zoo_core.preprocessors.choice import build_chain
from zoo_core.registry import references
from zoo_core.registry.discovery import installed
from zoo_core.settings.algorithms import Algorithm
from zoo_core.settings.presets import find_preset

FILE = """
atari:
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper:
        terminal_on_life_loss: False
  frame_stack: 4
  policy: 'CnnPolicy'
  n_timesteps: !!float 1e7

Pendulum-v1: &base
  n_timesteps: !!float 6.4e1
  policy: 'MlpPolicy'
  n_envs: 2
  n_steps: 16
  batch_size: 8
  n_epochs: 1
  learning_rate: lin_3e-4
  clip_range: 0.3
  target_kl: 0.02
  clip_range_vf: 0.5
  normalize: "{'norm_obs': True, 'norm_reward': False}"
  env_wrapper: my_project.Wrapper
  policy_kwargs: "dict(ortho_init=False,
                       activation_fn=nn.ReLU,
                       net_arch=dict(pi=[8], vf=[16, 4]))"

Hopper-v4:
  <<: *base
  frame_stack: 2
"""


def preset(tmp_path, text, algorithm="ppo", env="CartPole-v1"):
    (tmp_path / "zoo.yml").write_text(text)
    return find_preset(Algorithm.find(algorithm).spec, str(tmp_path / "zoo.yml"), env)[1]


def entry(**values):
    return json.dumps({"CartPole-v1": values})


@pytest.mark.parametrize(
    ("algorithm", "name", "answer"),
    [
        ("ppo", "ent_coef", "'entropy_coefficient'"),
        ("sac", "ent_coef", "'temperature'.*learn_temperature"),
        ("a2c", "n_steps", "'rollout_steps'"),
        ("dqn", "n_steps", "'n_step'"),
        ("ppo", "batch_size", "'minibatch_size'"),
        ("ppo", "target_kl", r"'max_kl'.*1\.5"),
        ("dqn", "target_update_interval", "'target_every'.*counts updates"),
        ("es", "net_arch", "'hidden'"),
        ("ppo", "total_timesteps", "--steps"),
        ("ppo", "clip_range_vf", "no equivalent"),
        ("dqn", "vf_coef", "this algorithm lacks"),
    ],
)
def test_an_sb3_name_is_answered_with_ours(algorithm, name, answer):
    with pytest.raises(InputError, match=f"Unknown {algorithm} setting '{name}'.*Stable-Baselines3.*{answer}"):
        Algorithm.find(algorithm).config_class.parse({name: 1}, algorithm)


def test_an_sb3_name_among_the_runs_settings_is_sent_to_config():
    with pytest.raises(InputError, match=r"'entropy_coefficient'.*`config`"):
        zoo_core.train("ppo", "CartPole-v1", ent_coef=0.1)
    with pytest.raises(InputError, match=r"^Unknown ppo setting 'ent_coef'"):
        zoo_core.train("ppo", "CartPole-v1", config={"ent_coef": 0.1})


def test_a_slip_that_has_nothing_to_do_with_sb3_keeps_its_own_hint(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'steps'"):
        build_chain(["time-limit(n_steps=5)"])
    with pytest.raises(InputError, match="Did you mean 'config'"):
        preset(tmp_path, "confg: {gamma: 0.5}")


def test_an_rl_zoo_file_trains_and_names_what_it_leaves_out(tmp_path, caplog):
    (tmp_path / "ppo.yml").write_text(FILE)
    settings = {"preset": tmp_path / "ppo.yml", "config": {"gamma": 0.5}, "eval_every": 0, "accel": False, "workers": 1}
    with caplog.at_level(logging.WARNING, "zoo"):
        result = zoo_core.train("ppo", "Pendulum-v1", out=tmp_path / "run", **settings)
    expected = {
        "num_envs": 2,
        "rollout_steps": 16,
        "minibatch_size": 8,
        "epochs": 1,
        "gamma": 0.5,
        "max_kl": 0.03,
        "learning_rate": 3e-4,
        "learning_rate_schedule": "linear",
        "clip": 0.3,
        "clip_schedule": "constant",
        "normalize_observations": True,
        "normalize_returns": False,
        "initial_log_std": 0,
        "activation": "relu",
        "hidden": [8],
        "critic_hidden": [16, 4],
    }
    config = json.loads((result.run_dir / "run.json").read_text())["config"]
    assert {key: config[key] for key in expected} == expected
    assert result.env_steps == 64
    assert zoo_core.load_policy(result.run_dir).policy.critic.in_features == 4
    (warning,) = [record.message for record in caplog.records if "no equivalent" in record.message]
    assert all(name in warning for name in ("clip_range_vf=0.5", "ortho_init=False", "my_project.Wrapper"))


def test_the_entry_is_found_by_id_family_or_default(tmp_path):
    atari = preset(tmp_path, FILE, env="ALE/Pong-v5")
    assert (atari.steps, atari.preprocess) == (10**7, ("atari(life_loss=false, frames=4)",))
    assert (atari.config["encoder"], atari.config["hidden"], atari.warnings) == ("sb3-cnn", [512], ())
    hopper = preset(tmp_path, FILE, env="Hopper-v5")
    assert hopper.preprocess == ("frame-stack(frames=2)",)
    assert "Hopper-v4 is used" in hopper.warnings[0]
    with pytest.raises(InputError, match=r"zoo\.yml: Unknown entry 'CartPole-v1'"):
        preset(tmp_path, FILE)
    assert preset(tmp_path, FILE + "default: {n_timesteps: 5}").steps == 5


def test_what_an_entry_leaves_unset_has_sb3s_default(tmp_path):
    config = preset(tmp_path, entry(n_timesteps=1), "dqn").config
    expected = {"dueling": False, "n_step": 1, "learning_rate_schedule": "constant", "target_every": 2500}
    assert {key: config[key] for key in expected} == expected
    assert preset(tmp_path, entry(n_timesteps=1), "a2c").config["optimizer"] == "rmsprop(eps=1e-05)"


@pytest.mark.parametrize(
    ("algorithm", "values", "expected"),
    [
        ("dqn", {"train_freq": 256, "gradient_steps": 128, "target_update_interval": 10}, {"target_every": 128}),
        (
            "dqn",
            {"n_envs": 2, "train_freq": [4, "step"], "gradient_steps": -1, "target_update_interval": 400},
            {"train_every": 4, "updates_per_train": 8, "target_every": 400},
        ),
        ("sac", {"ent_coef": "auto_0.1"}, {"temperature": 0.1, "learn_temperature": True}),
        ("sac", {"ent_coef": 0.2, "learning_starts": 0}, {"learn_temperature": False, "learning_starts": 1}),
        ("ppo", {"policy_kwargs": {"net_arch": [8, {"vf": [4]}]}}, {"hidden": [8], "critic_hidden": [8, 4]}),
        (
            "td3",
            {"noise_type": "ornstein-uhlenbeck", "noise_std": 0.5, "learning_starts": 7},
            {"noise_beta": 2, "action_noise": 0.5, "random_steps": 7, "hidden": [400, 300]},
        ),
        (
            "tqc",
            {"replay_buffer_class": "HerReplayBuffer", "replay_buffer_kwargs": "dict(n_sampled_goal=3)"},
            {"her": True, "her_goals": 3},
        ),
        ("ppo", {"policy": "MlpLstmPolicy"}, {"recurrent": True, "recurrent_size": 256}),
    ],
)
def test_meanings_are_converted(tmp_path, algorithm, values, expected):
    config = preset(tmp_path, entry(**values), algorithm).config
    assert {key: config[key] for key in expected} == expected


def test_python_in_a_file_is_never_run(tmp_path):
    made = tmp_path / "made"
    code = f"__import__('os').mkdir({str(made)!r})"
    (warning,) = preset(tmp_path, entry(policy_kwargs=f"dict(activation_fn={code}, other={code})")).warnings
    assert "activation_fn=__import__" in warning
    assert "other=__import__" in warning
    for values in ({"policy_kwargs": code}, {"learning_rate": f"lin_{code}"}, {"normalize": code}):
        with pytest.raises(InputError, match=next(iter(values))):
            preset(tmp_path, entry(**values))
    assert not made.exists()


@pytest.mark.parametrize(
    "values",
    [{"policy_kwargs": "dict(net_arch=[64"}, {"policy_kwargs": "dict(net_arch=64)"}, {"n_steps": -1}, {"n_envs": "x"}],
)
def test_a_mistake_names_the_file(tmp_path, values):
    with pytest.raises(InputError, match=r"zoo\.yml: "):
        preset(tmp_path, entry(**values))


@pytest.mark.slow
def test_each_mapping_has_sb3s_own_defaults():
    import sb3_contrib
    import stable_baselines3

    for spec in (entry.spec for entry in installed().entries("algorithm") if entry.spec.sb3):
        name = spec.name.upper().replace("-", "")
        parameters = inspect.signature(getattr(stable_baselines3, name, None) or getattr(sb3_contrib, name)).parameters
        ours = {key: value for key, value in references.load(spec.sb3).defaults.items() if key in parameters}
        assert ours == {key: parameters[key].default for key in ours}
        assert len(ours) > 5

"""Models that Stable-Baselines3 trains here, imported and compared with it."""

import functools
import json
import subprocess
import sys

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from torch import nn

import zoo_core
from saved_policy_worlds import Sampled
from zoo_core.api import InputError

pytestmark = pytest.mark.slow

PICTURE = spaces.Box(0, 255, (44, 52, 3), np.uint8)
VECTOR = spaces.Box(-5, 20, (4,))
REALS = spaces.Box(np.float32([0, -4]), np.float32([10, 4]))
OPTIONS = spaces.Discrete(4)
MIXED = spaces.Dict([("z", VECTOR), ("picture", PICTURE), ("cell", spaces.Discrete(5))])
FLAT = spaces.Dict([("z", VECTOR), ("cell", spaces.MultiDiscrete([2, 3])), ("a", spaces.Box(0, 9, (2, 2)))])
_SHORT = {"PPO": {"n_steps": 32, "batch_size": 32, "n_epochs": 1}, "A2C": {}}
_SHORT["MaskablePPO"] = _SHORT["PPO"]
_REPLAY = {"learning_starts": 56, "batch_size": 8, "buffer_size": 100}


def sampled(observations, actions):
    return functools.partial(Sampled, observations, actions)


def trained(folder, name, env, policy="MlpPolicy", normalize=None, frames=1, use_sde=False, **policy_kwargs):
    import sb3_contrib
    import stable_baselines3
    from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

    envs = DummyVecEnv([functools.partial(gymnasium.make, env) if isinstance(env, str) else env])
    envs = envs if normalize is None else VecNormalize(envs, **normalize)
    statistics, envs = envs, VecFrameStack(envs, frames) if frames > 1 else envs
    kind = getattr(stable_baselines3, name, None) or getattr(sb3_contrib, name)
    settings = _SHORT.get(name, _REPLAY) | ({"use_sde": True} if use_sde else {})
    model = kind(policy, envs, seed=0, policy_kwargs=policy_kwargs, **settings).learn(64)
    # So little training leaves biases near zero and actions nearly constant, which would hide mistakes.
    with torch.no_grad():
        for key, parameter in model.policy.named_parameters():
            parameter += torch.randn_like(parameter) * (0.05 if parameter.ndim == 1 else parameter[0].numel() ** -0.5)
            if ".mu." in key and parameter.shape[0] <= 2:
                parameter *= 0.1
    model.save(folder / "model.zip")
    if normalize is not None:
        statistics.save(folder / "vecnormalize.pkl")
    return model


def thousand(space):
    space.seed(0)
    if isinstance(space, spaces.Dict):
        return {key: thousand(part) for key, part in space.items()}
    if isinstance(space, spaces.Box) and not space.is_bounded():
        return np.random.default_rng(0).normal(size=(1000, *space.shape)).astype(space.dtype)
    batch = np.stack([space.sample() for _ in range(1000)])
    if space.dtype == np.uint8:  # pure noise looks all alike to a CNN
        batch = batch * np.random.default_rng(0).random((1000, 1, 1, 1)) ** np.arange(1, space.shape[-1] + 1) ** 0.1
    return batch.astype(space.dtype)


def critic_of(model, observations):
    with torch.no_grad():
        inputs = model.policy.obs_to_tensor(observations)[0]
        if hasattr(model, "q_net"):
            return model.q_net(inputs).amax(1).numpy()
        if hasattr(model, "quantile_net"):
            return model.quantile_net(inputs).mean(1).amax(1).numpy()
        if hasattr(model, "critic"):
            actions = model.policy._predict(inputs, deterministic=True)
            values = model.critic(inputs, actions)
            if torch.is_tensor(values):  # quantiles
                return values.mean((1, 2)).numpy()
            return torch.cat(values, 1).amin(1).numpy()
        return model.policy.predict_values(inputs)[:, 0].numpy()


def assert_same(agent, model, observations, seen=None, unit=1.0):
    seen = observations if seen is None else seen
    theirs, ours = model.predict(seen, deterministic=True)[0], agent.act(observations)
    if isinstance(model.action_space, spaces.Box):
        np.testing.assert_allclose(ours, theirs, atol=2e-4)
        assert len(np.unique(theirs)) > 100
    else:
        np.testing.assert_array_equal(ours, theirs)
    values = critic_of(model, seen) * unit
    np.testing.assert_allclose(agent.value(observations), values, atol=1e-4 * np.abs(values).max())
    if hasattr(model, "q_net"):
        expected = model.q_net(model.policy.obs_to_tensor(seen)[0]).detach().numpy() * unit
        np.testing.assert_allclose(agent.q_values(observations), expected, atol=1e-4 * np.abs(expected).max())
    elif isinstance(model.action_space, spaces.Discrete) and hasattr(model.policy, "get_distribution"):
        expected = model.policy.get_distribution(model.policy.obs_to_tensor(seen)[0]).distribution.probs
        np.testing.assert_allclose(agent.probabilities(observations), expected.detach(), atol=1e-4)


UNEQUAL = {"net_arch": {"pi": [16], "vf": [24, 8]}, "activation_fn": nn.LeakyReLU}
CASES = {
    "ppo-cartpole": ("PPO", "CartPole-v1", {}),
    "ppo-pendulum": ("PPO", "Pendulum-v1", {}),
    "ppo-unequal": ("PPO", sampled(VECTOR, REALS), UNEQUAL),
    "ppo-sde": ("PPO", "Pendulum-v1", {"use_sde": True}),
    "ppo-choices": ("PPO", sampled(spaces.Discrete(7), spaces.MultiDiscrete([2, 3])), {"net_arch": []}),
    "ppo-flags": ("PPO", sampled(spaces.MultiBinary(6), spaces.MultiBinary(3)), {}),
    "ppo-cnn": ("PPO", sampled(PICTURE, OPTIONS), {"policy": "CnnPolicy"}),
    "ppo-flat-picture": ("PPO", sampled(spaces.Box(0, 255, (8, 10, 3), np.uint8), REALS), {}),
    "ppo-mixed": ("PPO", sampled(MIXED, OPTIONS), {"policy": "MultiInputPolicy"}),
    "a2c-cartpole": ("A2C", "CartPole-v1", {}),
    "a2c-dict": ("A2C", sampled(FLAT, REALS), {"policy": "MultiInputPolicy"}),
    "a2c-cnn": ("A2C", sampled(PICTURE, REALS), {"policy": "CnnPolicy", "share_features_extractor": False, **UNEQUAL}),
    "dqn-cartpole": ("DQN", "CartPole-v1", {}),
    "dqn-cnn": ("DQN", sampled(spaces.Box(0, 255, (2, 44, 44), np.uint8), OPTIONS), {"policy": "CnnPolicy"}),
    "qrdqn-cartpole": ("QRDQN", "CartPole-v1", {"n_quantiles": 5}),
    "td3-pendulum": ("TD3", "Pendulum-v1", {"net_arch": [40, 30]}),
    "td3-cnn": ("TD3", sampled(PICTURE, REALS), {"policy": "CnnPolicy", "net_arch": [16]}),
    "ddpg-unequal": ("DDPG", sampled(VECTOR, REALS), {"net_arch": {"pi": [16, 8], "qf": [24]}}),
    "tqc-pendulum": ("TQC", "Pendulum-v1", {"net_arch": [32, 32], "n_critics": 3, "n_quantiles": 7}),
    "sac-pendulum": ("SAC", "Pendulum-v1", {}),
    "sac-unequal": ("SAC", sampled(VECTOR, REALS), {"net_arch": {"pi": [16], "qf": [24, 8]}, "n_critics": 1}),
    "sac-cnn": ("SAC", sampled(PICTURE, REALS), {"policy": "CnnPolicy", "net_arch": [32]}),
    "sac-mixed": ("SAC", sampled(MIXED, REALS), {"policy": "MultiInputPolicy", "net_arch": [32]}),
}


@pytest.mark.parametrize("case", CASES)
def test_an_imported_model_chooses_sb3s_actions_on_1000_observations(tmp_path, case):
    name, env, options = CASES[case]
    model = trained(tmp_path, name, env, **options)
    path = zoo_core.import_sb3(tmp_path / "model", env, tmp_path / "policy.safetensors")
    agent = zoo_core.load_policy(path)
    assert f"Agent: {name.lower()} after 6" in repr(agent).replace("-", "")
    assert_same(agent, model, thousand((gymnasium.make(env) if isinstance(env, str) else env()).observation_space))


@pytest.mark.parametrize(
    ("name", "space", "normalize"),
    [
        ("PPO", VECTOR, {}),
        ("TD3", spaces.Box(-np.inf, np.inf, (4,), np.float64), {}),
        ("A2C", FLAT, {"norm_obs_keys": ["z"], "clip_obs": 1.0}),
        ("SAC", spaces.Box(100, 120, (4,)), {"clip_obs": 1.5, "epsilon": 0.1, "norm_reward": False}),
    ],
)
def test_vec_normalize_is_noticed_and_its_statistics_come_along(tmp_path, name, space, normalize):
    env = sampled(space, REALS)
    model = trained(tmp_path, name, env, "MultiInputPolicy" if space is FLAT else "MlpPolicy", normalize)
    arguments = tmp_path / "model.zip", env, tmp_path / "policy.safetensors"
    with pytest.raises(InputError, match=r"trained with VecNormalize.*`vec_normalize`"):
        zoo_core.import_sb3(*arguments)
    assert not arguments[2].exists()
    agent = zoo_core.load_policy(zoo_core.import_sb3(*arguments, vec_normalize=tmp_path / "vecnormalize.pkl"))
    wrapper, observations = model.get_vec_normalize_env(), thousand(space)
    assert_same(agent, model, observations, wrapper.normalize_obs(observations), wrapper.unnormalize_reward(1.0))


def test_a_model_with_replay_is_warned_of_vec_normalize_unless_told(tmp_path, caplog):
    trained(tmp_path, "DQN", "CartPole-v1")
    for stated in ("none", None):
        zoo_core.import_sb3(
            tmp_path / "model.zip", "CartPole-v1", tmp_path / "policy.safetensors", vec_normalize=stated
        )
        assert ("VecNormalize" in caplog.text) == (stated is None)


def test_frames_that_were_stacked_after_normalising(tmp_path):
    env = sampled(VECTOR, OPTIONS)
    model = trained(tmp_path, "PPO", env, normalize={"norm_reward": False}, frames=3)
    arguments = tmp_path / "model.zip", env, tmp_path / "policy.safetensors"
    with pytest.raises(InputError, match=r"Box\[12\].*frame-stack"):
        zoo_core.import_sb3(*arguments)
    zoo_core.import_sb3(*arguments, vec_normalize=tmp_path / "vecnormalize.pkl", preprocess="frame-stack(frames=3)")
    stacks = thousand(spaces.Box(-5, 20, (3, 4)))
    seen = model.get_vec_normalize_env().normalize_obs(stacks).reshape(1000, 12)
    assert_same(zoo_core.load_policy(arguments[2]), model, stacks, seen)


def test_an_atari_model_gets_the_atari_pipeline(tmp_path):
    screens = spaces.Box(0, 255, (4, 84, 84), np.uint8)
    model = trained(tmp_path, "DQN", sampled(screens, spaces.Discrete(6)), "CnnPolicy")
    path = zoo_core.import_sb3(tmp_path / "model.zip", "ALE/Pong-v5", tmp_path / "policy.safetensors")
    (played,) = zoo_core.evaluate(path, episodes=1, max_steps=30, trajectories=True).trajectories
    assert_same(zoo_core.load_policy(path), model, played.observations)


class Masking(Sampled):
    def action_masks(self):
        return np.arange(4) != self.steps % 4


def test_a_maskable_model_keeps_its_masks(tmp_path):
    env = functools.partial(Masking, VECTOR, OPTIONS)
    model = trained(tmp_path, "MaskablePPO", env)
    agent = zoo_core.load_policy(zoo_core.import_sb3(tmp_path / "model.zip", env, tmp_path / "policy.safetensors"))
    observations, masks = thousand(VECTOR), np.arange(4) != np.arange(1000)[:, None] % 4
    theirs = model.predict(observations, deterministic=True, action_masks=masks)[0]
    np.testing.assert_array_equal(agent.act(observations, {"action_mask": masks}), theirs)


def test_the_spread_of_actions_keeps_the_environments_units(tmp_path):
    env = sampled(VECTOR, spaces.Box(-50, 70, (2,)))
    model = trained(tmp_path, "PPO", env, log_std_init=0.7)
    agent = zoo_core.load_policy(zoo_core.import_sb3(tmp_path / "model.zip", env, tmp_path / "policy.safetensors"))
    spread = agent.act(np.zeros((4000, 4)), deterministic=False).std(0)
    assert spread == pytest.approx(model.policy.log_std.exp().detach().numpy(), rel=0.05)


@pytest.mark.parametrize(
    "case", ["ppo-cnn", "a2c-cartpole", "dqn-cartpole", "sac-unequal", "td3-pendulum", "tqc-pendulum"]
)
def test_an_imported_policy_evaluates_exports_and_starts_a_run(tmp_path, case):
    name, env, options = CASES[case]
    model = trained(tmp_path, name, env, **options)
    path = zoo_core.import_sb3(tmp_path / "model.zip", env, tmp_path / "policy.safetensors")
    (played,) = zoo_core.evaluate(path, env, episodes=1, trajectories=True).trajectories
    session = onnxruntime.InferenceSession(zoo_core.export(path, tmp_path / "model.onnx").path)
    theirs = model.predict(played.observations, deterministic=True)[0]
    np.testing.assert_allclose(played.actions, theirs[:-1], atol=2e-4)
    np.testing.assert_allclose(session.run(["action"], {"observation": played.observations})[0], theirs, atol=2e-4)
    config = {"learning_rate": 1e-9, "num_envs": 1} | (
        {"rollout_steps": 8} if name in _SHORT else {"learning_starts": 8}
    )
    settings = {"steps": 16, "eval_every": 0, "workers": 1, "accel": False, "preset": "none", "config": config}
    result = zoo_core.train(name.lower(), env, out=tmp_path / "run", init_from=path, **settings)
    assert result.updates
    np.testing.assert_allclose(zoo_core.load_policy(result.run_dir).act(played.observations), theirs, atol=1e-3)


def test_the_command_needs_neither_sb3_nor_an_unpickler(tmp_path):
    trained(tmp_path, "PPO", "Pendulum-v1", normalize={})
    program = (
        "import sys, pickle, torch; sys.modules['stable_baselines3'] = None\n"
        "torch.load = pickle.load = pickle.loads = None\n"
        "from zoo_core.cli import main; main()"
    )
    command = "import model.zip --env Pendulum-v1 --out new/p.safetensors --vec-normalize vecnormalize.pkl --json"
    output = subprocess.check_output([sys.executable, "-c", program, *command.split()], cwd=tmp_path)
    assert zoo_core.load_policy(json.loads(output)["path"]).policy.normalizer.enabled


def test_what_cannot_be_reproduced_is_refused(tmp_path):
    from stable_baselines3.common.torch_layers import FlattenExtractor

    class Doubling(FlattenExtractor):
        def forward(self, observations):
            return 2 * super().forward(observations)

    def refused(match, env="Pendulum-v1", out="policy.safetensors"):
        with pytest.raises(InputError, match=match):
            zoo_core.import_sb3(tmp_path / "model.zip", env, tmp_path / out)

    trained(tmp_path, "SAC", "Pendulum-v1", use_sde=True, net_arch=[8])
    refused("use_sde")
    trained(tmp_path, "A2C", "Pendulum-v1", features_extractor_class=Doubling)
    refused("features extractor")
    trained(tmp_path, "A2C", "Pendulum-v1", activation_fn=nn.Softplus)
    refused("Softplus")
    trained(tmp_path, "A2C", "Pendulum-v1")
    refused(r"observations \(Box\[3\]\)", "CartPole-v1")
    refused(r"actions from \[-2", sampled(spaces.Box(-1, 1, (3,)), spaces.Box(-1, 1, (1,))))
    refused("being imported", out="model.zip")
    assert [path.name for path in tmp_path.iterdir()] == ["model.zip"]

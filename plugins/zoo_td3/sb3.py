"""Stable-Baselines3's TD3 and DDPG, for `zoo import` and for RL Zoo's files."""

from dataclasses import replace

from zoo_core.api import SB3Mapping

_SHARED = {
    "n_envs": 1,
    "learning_rate": 1e-3,
    "learning_starts": 100,
    "batch_size": 256,
    "tau": 0.005,
    "gamma": 0.99,
    "train_freq": 1,
    "gradient_steps": 1,
    "noise_std": 0.0,
    "net_arch": [400, 300],
    "cnn_net_arch": [256, 256],
    "activation_fn": "ReLU",
    "normalize": False,
}

TD3 = SB3Mapping(
    policy_modules=("stable_baselines3.td3.policies",),
    defaults={**_SHARED, "n_critics": 2, "policy_delay": 2, "target_policy_noise": 0.2, "target_noise_clip": 0.5},
    networks={
        "actor.torso actor.head": "actor.features_extractor actor.mu",
        "critics.encoder critics.twins.{n}": "critic.features_extractor critic.qf{n}",
    },
)

DDPG = replace(TD3, marks={"policy_delay": 1, "target_noise_clip": 0.0}, defaults={**_SHARED, "n_critics": 1})

"""Stable-Baselines3's SAC and sb3-contrib's TQC, for `zoo import` and for RL Zoo's files."""

from dataclasses import replace

from zoo_core.api import SB3Mapping

SAC = SB3Mapping(
    policy_modules=("stable_baselines3.sac.policies",),
    defaults={
        "n_envs": 1,
        "learning_rate": 3e-4,
        "learning_starts": 100,
        "batch_size": 256,
        "tau": 0.005,
        "gamma": 0.99,
        "train_freq": 1,
        "gradient_steps": 1,
        "ent_coef": "auto",
        "net_arch": [256, 256],
        "cnn_net_arch": [256, 256],
        "activation_fn": "ReLU",
        "normalize": False,
    },
    networks={
        "actor.torso actor.head": "actor.features_extractor actor.latent_pi actor.mu+actor.log_std",
        "critics.encoder critics.twins.{n}": "critic.features_extractor critic.qf{n}",
    },
    tensors={"actor.log_temperature": "log_ent_coef"},
)

TQC = replace(
    SAC,
    policy_modules=("sb3_contrib.tqc.policies",),
    defaults={**SAC.defaults, "n_critics": 2, "n_quantiles": 25, "top_quantiles_to_drop_per_net": 2},
)

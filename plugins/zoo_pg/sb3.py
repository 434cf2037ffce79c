"""Stable-Baselines3's PPO, for `zoo import` and for RL Zoo's files."""

from zoo_core.api import SB3Mapping

PPO = SB3Mapping(
    policy_modules=("stable_baselines3.common.policies", "sb3_contrib.common.maskable.policies"),
    marks={"clip_range": ..., "n_epochs": ...},
    defaults={
        "n_envs": 1,
        "learning_rate": 3e-4,
        "n_steps": 2048,
        "batch_size": 64,
        "n_epochs": 10,
        "gamma": 0.99,
        "gae_lambda": 0.95,
        "clip_range": 0.2,
        "normalize_advantage": True,
        "ent_coef": 0.0,
        "vf_coef": 0.5,
        "max_grad_norm": 0.5,
        "net_arch": [64, 64],
        "activation_fn": "Tanh",
        "log_std_init": 0.0,
        "normalize": False,
    },
    tensors={"actor.log_std": "log_std"},
)

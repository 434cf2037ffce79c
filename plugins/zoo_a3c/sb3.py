"""Stable-Baselines3's A2C, for `zoo import` and for RL Zoo's files."""

from zoo_core.api import SB3Mapping

A2C = SB3Mapping(
    policy_modules=("stable_baselines3.common.policies",),
    marks={"normalize_advantage": ...},
    defaults={
        "n_envs": 1,
        "learning_rate": 7e-4,
        "n_steps": 5,
        "gamma": 0.99,
        "gae_lambda": 1.0,
        "ent_coef": 0.0,
        "vf_coef": 0.5,
        "max_grad_norm": 0.5,
        "use_rms_prop": True,
        "net_arch": [64, 64],
        "activation_fn": "Tanh",
        "log_std_init": 0.0,
        "normalize": False,
    },
    tensors={"actor.log_std": "log_std"},
)

"""Stable-Baselines3's DQN and sb3-contrib's QRDQN, for `zoo import` and for RL Zoo's files."""

from zoo_core.api import SB3Mapping

DQN = SB3Mapping(
    policy_modules=("stable_baselines3.dqn.policies",),
    defaults={
        "n_envs": 1,
        "learning_rate": 1e-4,
        "learning_starts": 100,
        "batch_size": 32,
        "tau": 1.0,
        "gamma": 0.99,
        "train_freq": 4,
        "gradient_steps": 1,
        "n_steps": 1,
        "target_update_interval": 10_000,
        "exploration_fraction": 0.1,
        "exploration_initial_eps": 1.0,
        "exploration_final_eps": 0.05,
        "max_grad_norm": 10,
        "net_arch": [64, 64],
        "activation_fn": "ReLU",
        "normalize": False,
    },
    config={"double": False, "dueling": False, "prioritized": False},
    networks={"q.torso q.head": "q_net.features_extractor q_net.q_net"},
)

QRDQN = SB3Mapping(
    policy_modules=("sb3_contrib.qrdqn.policies",),
    defaults={
        **DQN.defaults,
        "learning_rate": 5e-5,
        "exploration_fraction": 0.005,
        "exploration_final_eps": 0.01,
        "max_grad_norm": None,
        "n_quantiles": 200,
    },
    config={**DQN.config, "max_grad_norm": 1e9},
    networks={"q.torso q.head": "quantile_net.features_extractor quantile_net.quantile_net"},
    options_last=True,
)

"""RLlib on a speed row, with sampling and learning in one process, which on two cores is its fastest way."""

import ray
import torch
from ray.rllib.algorithms import DQNConfig, PPOConfig, SACConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from speed_rows import Row

from speed_sides.stopwatch import Stopwatch, Timing


def time_row(row: Row, seconds: float, threads: int, workers: int) -> Timing | None:
    if row.peer_class not in ("PPO", "DQN", "SAC") or "policy" in row.peer:
        return None
    config = (ppo if row.peer_class == "PPO" else off_policy)(row).environment(row.env).debugging(seed=0)
    algorithm = config.env_runners(num_env_runners=0, num_envs_per_env_runner=row.copies).build_algo()
    torch.set_num_threads(threads)
    updates = []
    optimizer = algorithm.learner_group._learner.get_optimizers_for_module("default_policy")[0][1]
    optimizer.register_step_post_hook(lambda *_: updates.append(1))
    with Stopwatch(row.warm_up, seconds) as stopwatch:
        while True:
            stopwatch.mark(int(algorithm.train()["num_env_steps_sampled_lifetime"]), updates.__len__)
    algorithm.stop()
    ray.shutdown()  # its idle processes would take time from the other sides
    return stopwatch.timing


def ppo(row: Row) -> PPOConfig:
    work = row.peer
    return (
        PPOConfig()
        .env_runners(rollout_fragment_length=work["n_steps"])
        .training(
            train_batch_size_per_learner=work["n_steps"] * row.copies,
            minibatch_size=work["batch_size"],
            num_epochs=work["n_epochs"],
            lr=3e-4,
            lambda_=0.95,
            clip_param=0.2,
            use_kl_loss=False,
        )
        .rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[64, 64], vf_share_layers=False))
    )


def off_policy(row: Row) -> DQNConfig | SACConfig:
    work, every = row.ours, row.peer.get("train_freq", 1)
    prioritized = work.get("prioritized", False)
    buffer = {"type": "PrioritizedEpisodeReplayBuffer" if prioritized else "EpisodeReplayBuffer", "capacity": 100_000}
    if row.peer_class == "SAC":
        config = SACConfig()
    else:
        config = DQNConfig().training(double_q=work["double"], dueling=work["dueling"], epsilon=0.05)
    config.replay_buffer_config = buffer | ({"alpha": 0.6, "beta": 0.4} if prioritized else {})
    network = DefaultModelConfig(fcnet_hiddens=work["hidden"], fcnet_activation="relu", head_fcnet_hiddens=[])
    return (
        config.env_runners(rollout_fragment_length=every)
        .training(
            train_batch_size_per_learner=work["batch_size"],
            training_intensity=work["batch_size"] * row.peer.get("gradient_steps", 1) / every,
            n_step=work.get("n_step", 1),
            num_steps_sampled_before_learning_starts=work["learning_starts"],
        )
        .reporting(min_sample_timesteps_per_iteration=128, min_time_s_per_iteration=0)
        .rl_module(model_config=network)
    )

"""RLlib's IMPALA on the sleeping simulator, with the network, the rollouts and the batches of ours."""

import ray
import torch
from asynchronous_parts.simulator import Sleepy
from ray.rllib.algorithms import IMPALAConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

from speed_sides.stopwatch import Stopwatch


def rate(workers: int, rollout_steps: int, seconds: float, tuned: bool) -> float:
    """Of the steps that it samples, which is no less than that of those it learns from."""
    ray.init(num_cpus=workers + 2, include_dashboard=False, _system_config={"enable_worker_prestart": False})
    config = (
        IMPALAConfig()
        .environment(Sleepy)
        .env_runners(num_env_runners=workers, rollout_fragment_length=rollout_steps)
        .learners(num_learners=0)
        .training(train_batch_size_per_learner=workers * rollout_steps)
        .rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[64, 64], vf_share_layers=False))
        .reporting(min_time_s_per_iteration=2)
    )
    if tuned:  # By default its driver polls without a pause, which starves the learner's thread and the workers.
        config.training(timeout_s_sampler_manager=0.01).env_runners(max_requests_in_flight_per_env_runner=2)
        torch.set_num_threads(1)
    algorithm = config.build_algo()
    with Stopwatch(10 * workers * rollout_steps, seconds) as stopwatch:
        while True:
            stopwatch.mark(int(algorithm.train().get("env_runners", {}).get("num_env_steps_sampled_lifetime", 0)), int)
    algorithm.stop()
    ray.shutdown()
    return stopwatch.timing.rate

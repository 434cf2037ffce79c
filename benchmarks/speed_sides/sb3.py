"""Stable-Baselines3 on a speed row."""

import numpy as np
import sb3_contrib
import stable_baselines3
import torch
from sb3_contrib.common.vec_env import AsyncEval
from speed_rows import Row, minatar_breakout
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack
from torch import nn

from speed_sides.sb3_clock import time_learning
from speed_sides.stopwatch import Timing


class MinAtarFeatures(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 128)
        self.layers = nn.Sequential(nn.Conv2d(4, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 8 * 8, 128), nn.ReLU())

    def forward(self, observations):
        return self.layers(observations)


def time_row(row: Row, seconds: float, threads: int, workers: int) -> Timing:
    torch.set_num_threads(threads)
    evolves = row.peer_class == "ARS"
    kind = SubprocVecEnv if workers > 1 and not evolves else DummyVecEnv
    if "NoFrameskip" in str(row.env):
        env = VecFrameStack(make_atari_env(f"ale_py:{row.env}", row.copies, 0, vec_env_cls=kind), 4)
    else:
        env = make_vec_env(row.env, row.copies, 0, vec_env_cls=kind)
    settings = {"policy": "MlpPolicy", **row.peer}
    if row.env is minatar_breakout:
        settings["policy_kwargs"] = {"features_extractor_class": MinAtarFeatures, "net_arch": []}
    if row.peer_class == "TD3":
        settings["action_noise"] = NormalActionNoise(np.zeros(1), np.full(1, 0.1))
    learner = getattr(stable_baselines3, row.peer_class, None) or getattr(sb3_contrib, row.peer_class)
    model = learner(env=env, seed=0, device="cpu", **settings)
    updates, options = [], {}
    if not evolves:
        optimizer = model.critic.optimizer if row.peer_class in ("SAC", "TD3", "TQC") else model.policy.optimizer
        optimizer.register_step_post_hook(lambda *_: updates.append(1))
    elif workers > 1:
        options["async_eval"] = AsyncEval([lambda: make_vec_env(row.env)] * workers, model.policy)
    timing = time_learning(model, row, seconds, updates.__len__, **options)
    if options:
        options["async_eval"].close()
    return timing

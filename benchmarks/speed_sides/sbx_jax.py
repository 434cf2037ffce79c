"""SBX, which is Stable-Baselines3 on JAX, on a speed row. JAX chooses its own threads."""

import jax
import numpy as np
import sbx
from speed_rows import Row
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from speed_sides.sb3_clock import time_learning
from speed_sides.stopwatch import Timing


def time_row(row: Row, seconds: float, threads: int, workers: int) -> Timing | None:
    if row.peer_class not in ("PPO", "DQN", "SAC", "TD3", "TQC") or "policy" in row.peer:
        return None
    env = make_vec_env(row.env, row.copies, 0, vec_env_cls=SubprocVecEnv if workers > 1 else DummyVecEnv)
    settings = {"policy_kwargs": {"net_arch": [64, 64]}, **row.peer}
    if row.peer_class == "TD3":
        settings["action_noise"] = NormalActionNoise(np.zeros(1), np.full(1, 0.1))
    model = getattr(sbx, row.peer_class)("MlpPolicy", env, seed=0, **settings)

    def count_updates():
        state = model.policy.qf_state if row.peer_class in ("DQN", "TD3") else model.policy.actor_state
        return int(jax.block_until_ready(state).step)

    return time_learning(model, row, seconds, count_updates)

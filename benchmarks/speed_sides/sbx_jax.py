"""SBX, which is Stable-Baselines3 on JAX, on a speed row. JAX chooses its own threads."""

import jax
import sbx
from speed_rows import Row
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from speed_sides.sb3_clock import time_learning
from speed_sides.stopwatch import Timing


def time_row(row: Row, seconds: float, threads: int, workers: int) -> Timing | None:
    if row.peer_class not in ("PPO", "DQN", "SAC") or "policy" in row.peer:
        return None
    env = make_vec_env(row.env, row.copies, 0, vec_env_cls=SubprocVecEnv if workers > 1 else DummyVecEnv)
    network = {"policy_kwargs": {"net_arch": [64, 64]}}
    model = getattr(sbx, row.peer_class)("MlpPolicy", env, seed=0, **(network | row.peer))

    def count_updates():
        state = model.policy.qf_state if row.peer_class == "DQN" else model.policy.actor_state
        return int(jax.block_until_ready(state).step)

    return time_learning(model, row, seconds, count_updates)

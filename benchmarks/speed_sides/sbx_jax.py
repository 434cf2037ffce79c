"""SBX, which is Stable-Baselines3 on JAX, on a speed row. JAX chooses its own threads."""

import time

import jax
import sbx
from speed_rows import Row, Timing
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv


def time_row(row: Row, threads: int, workers: int) -> Timing | None:
    if row.peer_class not in ("PPO", "DQN", "SAC") or "policy" in row.peer:
        return None
    env = make_vec_env(row.env, row.copies, 0, vec_env_cls=SubprocVecEnv if workers > 1 else DummyVecEnv)
    network = {"policy_kwargs": {"net_arch": [256, 256] if row.peer_class == "SAC" else [64, 64]}}
    model = getattr(sbx, row.peer_class)("MlpPolicy", env, seed=0, **(network | row.peer))
    marks = []

    def state():
        return model.policy.qf_state if row.peer_class == "DQN" else model.policy.actor_state

    def mark(*_):
        if not marks and model.num_timesteps > row.warm_up:
            jax.block_until_ready(state())
            marks.append(time.perf_counter())
        return True

    model.learn(row.steps, callback=mark)
    updates = int(state().step)
    rate = (model.num_timesteps - row.warm_up) / (time.perf_counter() - marks[0])
    env.close()
    return Timing(rate, model.num_timesteps, updates)

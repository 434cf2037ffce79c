"""Stable-Baselines3 on a speed row."""

import time

import sb3_contrib
import stable_baselines3
import torch
from sb3_contrib.common.vec_env import AsyncEval
from speed_rows import Row, Timing
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack


def time_row(row: Row, threads: int, workers: int) -> Timing:
    torch.set_num_threads(threads)
    evolves = row.peer_class == "ARS"
    kind = SubprocVecEnv if workers > 1 and not evolves else DummyVecEnv
    if "NoFrameskip" in row.env:
        env = VecFrameStack(make_atari_env(f"ale_py:{row.env}", row.copies, 0, vec_env_cls=kind), 4)
    else:
        env = make_vec_env(row.env, row.copies, 0, vec_env_cls=kind)
    learner = getattr(stable_baselines3, row.peer_class, None) or getattr(sb3_contrib, row.peer_class)
    model = learner(env=env, seed=0, device="cpu", **{"policy": "MlpPolicy", **row.peer})
    updates, options = [], {}
    if not evolves:
        optimizer = model.critic.optimizer if row.peer_class == "SAC" else model.policy.optimizer
        optimizer.register_step_post_hook(lambda *_: updates.append(1))
    elif workers > 1:
        options["async_eval"] = AsyncEval([lambda: make_vec_env(row.env)] * workers, model.policy)

    marks = []

    def mark(*_):
        if not marks and model.num_timesteps > row.warm_up:
            marks.append((model.num_timesteps if evolves else row.warm_up, time.perf_counter()))
        return True

    if evolves:
        update = model._do_one_update
        model._do_one_update = lambda *args: mark() and update(*args)
    model.learn(row.steps, callback=None if evolves else mark, **options)
    rate = (model.num_timesteps - marks[0][0]) / (time.perf_counter() - marks[0][1])
    env.close()
    return Timing(rate, model.num_timesteps, len(updates))

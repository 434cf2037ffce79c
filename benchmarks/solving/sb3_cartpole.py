"""Stable-Baselines3's PPO on CartPole, with the settings that its own zoo publishes."""

import sys

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

seed, steps, eval_every, solved = map(int, sys.argv[1:])
torch.set_num_threads(1)
settings = {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8}
schedules = {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left}
model = PPO("MlpPolicy", make_vec_env("CartPole-v1", 8, seed), seed=seed, **settings, **schedules)
exam = make_vec_env("CartPole-v1", 5, seed + 1_000)


def go_on(*_) -> bool:
    if model.num_timesteps == model.n_envs:
        print("MARK", flush=True)
    if model.num_timesteps % eval_every:
        return True
    mean, _ = evaluate_policy(model, exam, 10)
    print("MARK", mean, flush=True)
    return mean < solved


model.learn(steps, callback=go_on)

"""The work of each speed row, written once for zoo-core and once for Stable-Baselines3."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import gymnasium
import numpy as np

NATURE_CNN, ITS_FIRST_LAYER = 9_350_000, 3_280_000
"""Multiplications for one frame stack."""
SIZES = {"CartPole-v1": (4, 2), "LunarLander-v3": (8, 4), "Hopper-v5": (11, 3), "Pendulum-v1": (3, 1)}


def minatar_breakout() -> gymnasium.Env:
    """MinAtar/Breakout-v1 as [4, 10, 10] floats, which every side takes as they are."""
    from minatar.gym import BaseEnv

    env, space = BaseEnv("breakout", use_minimal_action_set=True), gymnasium.spaces.Box(0, 1, (4, 10, 10))
    return gymnasium.wrappers.TransformObservation(env, lambda grid: grid.transpose(2, 0, 1).astype(np.float32), space)


def dense(*widths: int) -> int:
    return sum(before * after for before, after in pairwise(widths))


@dataclass(frozen=True)
class Row:
    algorithm: str
    env: str | Callable[[], gymnasium.Env]
    warm_up: int
    """Steps before the clock starts, which include the first updates."""
    target: float | None
    multiplications: float
    """For each environment step. A backward pass counts as two forward ones."""
    ours: dict[str, Any]
    peer_class: str
    peer: dict[str, Any]
    copies: int = 1
    frames: int = 1
    threads: tuple[int, ...] = (1, 2)
    """The thread counts that each side tries."""
    workers: tuple[int, ...] = (1,)
    settings: dict[str, Any] = field(default_factory=dict)


def ppo(env: str, copies: int, steps: int, minibatch: int, epochs: int, target: Any, **more: Any) -> Row:
    ours = {
        "num_envs": copies,
        "rollout_steps": steps,
        "minibatch_size": minibatch,
        "epochs": epochs,
        "learning_rate": 3e-4,
        "learning_rate_schedule": "constant",
        "initial_log_std": 0,
        "normalize_observations": False,
        "normalize_returns": False,
    } | more.pop("ours", {})
    peer = {"n_steps": steps, "batch_size": minibatch, "n_epochs": epochs} | more.pop("peer", {})
    warm_up = more.pop("warm_up", None) or copies * steps
    work = more.pop("multiplications", None) or (1 + 3 * epochs) * 2 * dense(SIZES[env][0], 64, 64, SIZES[env][1])
    peer_class = more.pop("peer_class", "PPO")
    return Row("ppo", env, warm_up, target, work, ours, peer_class, peer, copies, **more)


def dqn(width: int, batch: int, every: int, updates: int, warm_up: int, target: float, extensions: bool = False) -> Row:
    ours = {
        "hidden": [width, width],
        "activation": "relu",
        "batch_size": batch,
        "train_every": every,
        "updates_per_train": updates,
        "buffer_size": 100_000,
        "learning_starts": 513,  # Stable-Baselines3 begins after its `learning_starts`, not at it
        "learning_rate": 1e-4,
        "epsilon_start": 0.05,
        "epsilon_end": 0.05,
        "target_every": 1000 * updates // every,
        "normalize_observations": False,
        "n_step": 3 if extensions else 1,
    } | dict.fromkeys(("double", "dueling", "prioritized"), extensions)
    peer = {
        "policy_kwargs": {"net_arch": [width, width]},
        "batch_size": batch,
        "train_freq": every,
        "gradient_steps": updates,
        "buffer_size": 100_000,
        "learning_starts": 512,
        "exploration_initial_eps": 0.05,
        "exploration_final_eps": 0.05,
        "target_update_interval": 1000,
    }
    work = (1 + updates * batch / every * (5 if extensions else 4)) * dense(4, width, width, 2)
    return Row("dqn", "CartPole-v1", warm_up, target, work, ours, "DQN", peer)


def qr_dqn(target: float) -> Row:
    """With sb3-contrib's default of 200 quantiles. Its loss has 200 x 200 terms for each sample."""
    plain = dqn(64, 32, 4, 1, 1024, target)
    work = (1 + 32 / 4 * 4) * dense(4, 64, 64, 2 * 200) + 32 / 4 * 2 * 200**2
    return replace(
        plain, algorithm="qr-dqn", peer_class="QRDQN", multiplications=work, ours=plain.ours | {"quantiles": 200}
    )


def dqn_minatar(target: float) -> Row:
    plain, convolution = dqn(128, 32, 4, 1, 1024, target), 8 * 8 * 16 * 4 * 3 * 3
    forward = convolution + dense(8 * 8 * 16, 128, 3)
    return replace(
        plain,
        env=minatar_breakout,
        multiplications=forward + 32 / 4 * (4 * forward - convolution),
        ours=plain.ours | {"convs": [[16, 3, 1]], "hidden": [128]},
        peer=plain.peer | {"policy": "CnnPolicy"},  # speed_sides/sb3.py has its network
    )


def sac(width: int, batch: int, warm_up: int, target: float) -> Row:
    work = batch * (4 * dense(3, width, width, 2) + 12 * dense(4, width, width, 1))
    ours = {"hidden": [width, width], "batch_size": batch, "learning_starts": 385, "normalize_observations": False}
    peer = {"policy_kwargs": {"net_arch": [width, width]}, "batch_size": batch, "learning_starts": 384}
    return Row("sac", "Pendulum-v1", warm_up, target, work, ours, "SAC", peer)


def td3(target: float) -> Row:
    actor, critic = dense(3, 64, 64, 1), dense(4, 64, 64, 1)
    work = 100 * (actor + 8 * critic + (3 * actor + 2 * critic) / 2)
    return replace(sac(64, 100, 600, target), algorithm="td3", peer_class="TD3", multiplications=work)


def tqc(target: float) -> Row:
    """Both sides have two critics of 25 quantiles, and drop two for each."""
    work = 100 * (4 * dense(3, 64, 64, 2) + 12 * dense(4, 64, 64, 25))
    return replace(sac(64, 100, 600, target), algorithm="tqc", peer_class="TQC", multiplications=work)


def pong(target: float | None, factory: str) -> Row:
    return ppo(
        "PongNoFrameskip-v4",
        8,
        128,
        256,
        4,
        target,
        ours={"encoder": "nature-cnn", "entropy_coefficient": 0.01},
        peer={"policy": "CnnPolicy", "ent_coef": 0.01},
        multiplications=13 * NATURE_CNN - 4 * ITS_FIRST_LAYER,
        frames=4,
        threads=(2,),
        workers=(1, 2),
        settings={"env_factory": factory},
    )


ROWS = {
    "ppo-default": ppo("CartPole-v1", 1, 2048, 64, 10, 30, warm_up=4096),
    "ppo-batched": ppo("CartPole-v1", 8, 128, 256, 4, 8, warm_up=8192),
    # EnvPool's C++ CartPole on our side only, so this is not the same environment code.
    "ppo-batched-envpool": ppo("CartPole-v1", 8, 128, 256, 4, None, warm_up=8192, settings={"env_factory": "envpool"}),
    "ppo-lander": ppo("LunarLander-v3", 16, 1024, 64, 4, 8, threads=(1,), workers=(1, 2)),
    "ppo-hopper": ppo("Hopper-v5", 1, 2048, 64, 10, 5.5),
    "ppo-lstm": ppo(
        "CartPole-v1",
        8,
        32,
        256,
        4,
        18,
        warm_up=1280,
        ours={"recurrent": True, "recurrent_size": 64, "hidden": []},
        peer={"policy": "MlpLstmPolicy", "policy_kwargs": {"lstm_hidden_size": 64, "net_arch": []}},
        peer_class="RecurrentPPO",
        multiplications=13 * 2 * dense(4 + 64, 4 * 64),
    ),
    "ppo-pong": pong(2, "gymnasium"),
    "ppo-pong-native": pong(None, "ale"),  # ale-py's own batch, our default, against the peer's usual wrappers
    "a2c": Row(
        "a2c",
        "CartPole-v1",
        4_000,
        10,
        4 * 2 * dense(4, 64, 64, 2),
        {"num_envs": 8, "rollout_steps": 5, "learning_rate": 7e-4, "entropy_coefficient": 0}
        | dict.fromkeys(("normalize_observations", "normalize_returns"), False),
        "A2C",
        {"n_steps": 5, "use_rms_prop": False},
        copies=8,
    ),
    "dqn": dqn(64, 32, 4, 1, 2048, 25),
    "dqn-per": dqn(64, 32, 4, 1, 2048, 20, extensions=True),
    "dqn-wide": dqn(256, 64, 256, 128, 1024, 5),
    "dqn-minatar": dqn_minatar(5),
    "qr-dqn": qr_dqn(15),
    "sac-small": sac(64, 100, 600, 22),
    "sac": sac(256, 256, 400, 2.5),
    "td3": td3(15),
    "tqc": tqc(15),
    "es": Row(
        "es",
        "CartPole-v1",
        32_000,
        20,
        dense(4, 64, 64, 2),
        {
            "hidden": [64, 64],
            "activation": "relu",
            "strategy": "ars",
            "population": 64,
            "normalize_observations": False,
        },
        "ARS",
        {"n_delta": 32, "policy_kwargs": {"net_arch": [64, 64]}, "zero_policy": False},
        threads=(1,),
        workers=(1, 2),
    ),
}


def compiled(row: Row, target: float, **changes: Any) -> Row:
    return replace(row, target=target, settings={"env_factory": "compiled"}, **changes)


COMPILED_ROWS = {
    "ppo-default": compiled(ROWS["ppo-default"], 2),
    "ppo-batched": compiled(ROWS["ppo-batched"], 1.6),
    "ppo-pendulum": compiled(ppo("Pendulum-v1", 4, 1024, 256, 2, None, ours={"activation": "relu"}), 1.7, warm_up=8192),
    "sac-small": compiled(ROWS["sac-small"], 1.7),
    "es": compiled(ROWS["es"], 150),
}
"""Their targets are over Rejax. It has no `es`, so that one is a multiple of ARS's speed on Gymnasium's CartPole."""

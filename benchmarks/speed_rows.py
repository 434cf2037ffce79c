"""The work of each speed row, written once for zoo-core and once for Stable-Baselines3."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

NATURE_CNN, ITS_FIRST_LAYER = 9_350_000, 3_280_000
"""Multiplications for one frame stack."""
SIZES = {"CartPole-v1": (4, 2), "LunarLander-v3": (8, 4), "Hopper-v5": (11, 3)}


class Timing(NamedTuple):
    rate: float
    """Environment steps a second, after the warm-up."""
    steps: int
    updates: int


def dense(*widths: int) -> int:
    return sum(before * after for before, after in pairwise(widths))


@dataclass(frozen=True)
class Row:
    algorithm: str
    env: str
    steps: int
    warm_up: int
    """Steps before the clock starts."""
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


def ppo(env: str, copies: int, steps: int, minibatch: int, epochs: int, rounds: int, target: Any, **more: Any) -> Row:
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
    size = copies * steps
    warm_up = size * max(1, rounds // 5)
    work = more.pop("multiplications", None) or (1 + 3 * epochs) * 2 * dense(SIZES[env][0], 64, 64, SIZES[env][1])
    peer_class = more.pop("peer_class", "PPO")
    return Row("ppo", env, size * rounds, warm_up, target, work, ours, peer_class, peer, copies, **more)


def dqn(width: int, batch: int, every: int, updates: int, steps: int, target: float, extensions: bool = False) -> Row:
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
    return Row("dqn", "CartPole-v1", steps, steps // 3, target, work, ours, "DQN", peer)


def pong(target: float | None, factory: str) -> Row:
    return ppo(
        "PongNoFrameskip-v4",
        8,
        128,
        256,
        4,
        3,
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
    "ppo-default": ppo("CartPole-v1", 1, 2048, 64, 10, 10, 8),
    "ppo-batched": ppo("CartPole-v1", 8, 128, 256, 4, 30, 4.5),
    # EnvPool's C++ CartPole on our side only, so this is not the same environment code.
    "ppo-batched-envpool": ppo("CartPole-v1", 8, 128, 256, 4, 30, None, settings={"env_factory": "envpool"}),
    "ppo-lander": ppo("LunarLander-v3", 16, 1024, 64, 4, 2, 4, threads=(1,), workers=(1, 2)),
    "ppo-hopper": ppo("Hopper-v5", 1, 2048, 64, 10, 3, 3),
    "ppo-lstm": ppo(
        "CartPole-v1",
        8,
        32,
        256,
        4,
        25,
        3,
        ours={"recurrent": True, "recurrent_size": 64, "hidden": []},
        peer={"policy": "MlpLstmPolicy", "policy_kwargs": {"lstm_hidden_size": 64, "net_arch": []}},
        peer_class="RecurrentPPO",
        multiplications=13 * 2 * dense(4 + 64, 4 * 64),
    ),
    "ppo-pong": pong(1.8, "gymnasium"),
    "ppo-pong-native": pong(None, "ale"),  # ale-py's own batch, our default, against the peer's usual wrappers
    "a2c": Row(
        "a2c",
        "CartPole-v1",
        24_000,
        4_000,
        4,
        4 * 2 * dense(4, 64, 64, 2),
        {"num_envs": 8, "rollout_steps": 5, "learning_rate": 7e-4, "entropy_coefficient": 0}
        | dict.fromkeys(("normalize_observations", "normalize_returns"), False),
        "A2C",
        {"n_steps": 5, "use_rms_prop": False},
        copies=8,
    ),
    "dqn": dqn(64, 32, 4, 1, 32_256, 7),
    "dqn-per": dqn(64, 32, 4, 1, 32_256, 5, extensions=True),
    "dqn-wide": dqn(256, 64, 256, 128, 3_840, 2.5),
    "sac": Row(
        "sac",
        "Pendulum-v1",
        896,
        512,
        2,
        256 * (4 * dense(3, 256, 256, 2) + 12 * dense(4, 256, 256, 1)),
        {"hidden": [256, 256], "batch_size": 256, "learning_starts": 385, "normalize_observations": False},
        "SAC",
        {"batch_size": 256, "learning_starts": 384},
    ),
    "es": Row(
        "es",
        "CartPole-v1",
        160_000,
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

"""The runs that the soak disturbs, and how many faults of each kind they get."""

from dataclasses import dataclass, field
from typing import Any

ENDING = {"kill": 8, "signal": 7, "full disk": 3}
"""Faults that end a process, so that the run has to be resumed."""
USUAL = ENDING | {"second process": 17, "rename": 12}

SMALL = {"hidden": [16]}
REPLAY = SMALL | {"batch_size": 16, "learning_starts": 100, "train_every": 8, "n_step": 3, "prioritized": True}
ON_POLICY = SMALL | {"num_envs": 2, "rollout_steps": 32, "epochs": 2}
EVOLVED = SMALL | {"population": 8, "noise_size": 10_000, "max_episode_steps": 20}
SHARED = {
    "preset": "none",
    "steps": 3000,
    "workers": 1,
    "threads": 1,
    "eval_every": 1100,
    "eval_episodes": 1,
    "eval_max_steps": 50,
    "checkpoint_every": 150,
}


@dataclass(frozen=True)
class Case:
    settings: dict[str, Any]
    faults: dict[str, int] = field(default_factory=USUAL.copy)
    exact: bool = True
    """Whether it promises an exact resume."""


def case(algorithm: str, env: str, config: dict[str, Any], **settings: Any) -> dict[str, Any]:
    return SHARED | {"algorithm": algorithm, "env": env, "config": config, **settings}


LEAGUE = {
    "agents": [{"algorithm": "a2c", "config": SMALL}, {"algorithm": "dqn", "config": REPLAY}],
    "envs": ["CartPole-v1"],
    "steps": 1500,
}
WITH_STORE = {"kill": 6, "signal": 4, "full disk": 2, "store outage": 38, "rename": 5}
WITH_WORKERS = {"kill": 2, "signal": 2, "dead worker": 13}
CASES = {
    "pg": Case(case("pg", "Pendulum-v1", ON_POLICY)),
    "ppo": Case(case("ppo", "CartPole-v1", ON_POLICY | {"recurrent": True, "recurrent_size": 8, "sequence_steps": 8})),
    "a2c": Case(case("a2c", "FrozenLake-v1", SMALL)),
    "a3c": Case(case("a3c", "CartPole-v1", SMALL | {"recurrent": False})),
    "dqn": Case(case("dqn", "CartPole-v1", REPLAY)),
    "qr-dqn": Case(case("qr-dqn", "CartPole-v1", REPLAY | {"quantiles": 5})),
    "rainbow": Case(case("rainbow", "CartPole-v1", REPLAY | {"head_size": 8, "atoms": 5})),
    "pqn": Case(case("pqn", "CartPole-v1", ON_POLICY | {"minibatch_size": 32})),
    "sac": Case(case("sac", "Pendulum-v1", REPLAY)),
    "tqc": Case(case("tqc", "Pendulum-v1", REPLAY | {"quantiles": 5})),
    "td3": Case(case("td3", "Pendulum-v1", REPLAY | {"random_steps": 200})),
    "ddpg": Case(case("ddpg", "Pendulum-v1", REPLAY | {"random_steps": 200})),
    "es": Case(case("es", "CartPole-v1", EVOLVED)),
    "online-es": Case(case("online-es", "CartPole-v1", SMALL | {"num_envs": 4, "least_rows": 4, "noise_size": 10_000})),
    "league": Case(SHARED | LEAGUE),
    "ppo-compiled": Case(case("ppo", "Pendulum-v1", ON_POLICY, env_factory="compiled")),
    "dqn-compiled": Case(case("dqn", "Acrobot-v1", REPLAY, env_factory="compiled")),
    "es-compiled": Case(case("es", "CartPole-v1", EVOLVED, env_factory="compiled")),
    "a2c-s3": Case(case("a2c", "CartPole-v1", SMALL), WITH_STORE),
    "es-s3": Case(case("es", "CartPole-v1", EVOLVED), WITH_STORE),
    # A replaced worker would begin new episodes, so here its death ends the process.
    "ppo-workers": Case(
        case("ppo", "CartPole-v1", ON_POLICY, workers=2, worker_restarts=0), WITH_WORKERS | {"dead worker": 12}
    ),
    "es-workers": Case(case("es", "CartPole-v1", EVOLVED, workers=2, worker_restarts=99), WITH_WORKERS),
    "a3c-workers": Case(
        case("a3c", "CartPole-v1", SMALL | {"recurrent": False}, workers=2, worker_restarts=99),
        WITH_WORKERS,
        exact=False,
    ),
}

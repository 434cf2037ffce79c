"""Measures the bytes that each algorithm exchanges with a remote worker, and prints them as a table."""

import statistics
import sys
import tempfile
from collections import defaultdict
from typing import Any

import cloudpickle

import zoo_core
from zoo_core.api import Workers
from zoo_core.executors.inline import InlineExecutor

WORKERS = 2
CASES = [
    ("es", "CartPole-v1", 60_000, {}),
    ("es", "HalfCheetah-v5", 16_000, {"population": 16}),
    ("a3c", "CartPole-v1", 2_000, {}),
    ("a3c", "HalfCheetah-v5", 2_000, {}),
    ("ppo", "LunarLander-v3", 8_192, {"num_envs": 16, "rollout_steps": 128}),
    ("ppo", "HalfCheetah-v5", 16_384, {"num_envs": 16, "rollout_steps": 128}),
    ("ppo", "ALE/Pong-v5", 1_024, {"num_envs": 8, "rollout_steps": 128, "epochs": 1}),
]

calls: dict[str, list[tuple[int, int]]] = defaultdict(list)


class MeteredWorkers(Workers):
    def __init__(self, workers: Workers) -> None:
        self.workers = workers
        self.sent: dict[int, tuple[str, int]] = {}

    def __len__(self) -> int:
        return len(self.workers)

    def send(self, index: int, method: str, *args: Any) -> None:
        self.sent[index] = method, len(cloudpickle.dumps((method, args)))
        self.workers.send(index, method, *args)

    def receive(self, index: int | None = None) -> tuple[int, Any]:
        index, result = self.workers.receive(index)
        method, size = self.sent.pop(index)
        calls[method].append((size, len(cloudpickle.dumps(result))))
        return index, result

    def close(self) -> None:
        self.workers.close()


class Metered(InlineExecutor):
    """Counts the messages that the Ray executor would send, without Ray's own framing."""

    remote = True

    def start(self, builders: Any, *, seed: int = 0) -> Workers:
        return MeteredWorkers(super().start(builders, seed=seed))


def main(algorithms: list[str]) -> None:
    print("| Algorithm | Environment | Settings | To a worker | Back | Steps a message |\n|---|---|---|---|---|---|")
    for algorithm, env, steps, config in CASES:
        if algorithms and algorithm not in algorithms:
            continue
        calls.clear()
        with tempfile.TemporaryDirectory() as folder:
            settings = {
                "executor": Metered,
                "workers": WORKERS,
                "eval_every": 0,
                "tensorboard": False,
                "preset": "none",
            }
            result = zoo_core.train(algorithm, env, out=f"{folder}/run", steps=steps, config=config, **settings)
        messages = max(calls.values(), key=lambda sizes: sum(map(sum, sizes)))
        out, back = (statistics.mean(column) / 1000 for column in zip(*messages, strict=True))
        described = ", ".join(f"`{key}={value}`" for key, value in config.items()) or "defaults"
        steps_each = result.env_steps / len(messages)
        print(
            f"| `{algorithm}` | {env} | {described} | {out:,.1f} kB | {back:,.1f} kB | {steps_each:,.0f} |", flush=True
        )


if __name__ == "__main__":
    main(sys.argv[1:])

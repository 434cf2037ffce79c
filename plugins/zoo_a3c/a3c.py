"""The A3C driver: it applies each worker's gradient as it arrives, and sends that worker the new weights."""

import copy
from collections import deque
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
from torch import Tensor

from zoo_a3c.config import A3CConfig
from zoo_a3c.worker import Chunk, Worker
from zoo_core.accel import Burst
from zoo_core.api import Context, Policy, Report, Trainer, require_memory
from zoo_core.experience import RewardScaler
from zoo_core.nets import ActorCritic, Moments, new_optimizer

_LEAST_BYTES_A_COPY = 10_000


class A3C(Trainer):
    config: A3CConfig
    network: ActorCritic
    saved = ("network", "optimizer", "return_moments")
    live_settings = ("learning_rate", "entropy_coefficient")

    def __init__(self, config: A3CConfig, context: Context) -> None:
        super().__init__(config, context)
        copies = config.num_envs
        require_memory(copies * _LEAST_BYTES_A_COPY, f"A worker's {copies:,} environment copies", "Lower `num_envs`.")
        self.network = context.new_policy()
        # Copied before the optimiser flattens it, since each view would be pickled with the whole vector.
        build = partial(Worker, config, copy.deepcopy(self.network).cpu(), context.envs)
        self.workers = context.start_workers(
            [
                partial(build, range(i * copies, (i + 1) * copies), context.rng(f"worker {i}"), context.accel.enabled)
                for i in range(context.workers)
            ]
        )
        self.optimizer = new_optimizer(config, self.network, eps=1e-5, max_grad_norm=config.max_grad_norm)
        self.return_moments = np.zeros(3)
        self.updates = 0
        self.sent_at: dict[int, int] = {}
        """For each worker whose gradient is still to be applied, the update count of the weights that it has."""
        self.held: deque[tuple[int, Chunk]] = deque()
        """Chunks that were received early, to clear the way for a checkpoint."""

    def step(self) -> Report:
        """Apply as many gradients as there are workers, whichever workers they come from."""
        learning_rate = self.config.learning_rate_at(self.context.progress)
        chunks = []
        for _ in range(len(self.workers)):
            # Sending just before waiting leaves a lone worker idle between steps, so its checkpoints are exact.
            self.send_weights()
            index, chunk = self.held.popleft() if self.held else self.workers.receive()
            chunk.metrics["staleness"] = self.updates - self.sent_at.pop(index)
            chunk.metrics["gradient_norm"] = self.apply(chunk, learning_rate)
            chunks.append(chunk)
        metrics = {name: sum(chunk.metrics[name] for chunk in chunks) / len(chunks) for name in chunks[0].metrics}
        if self.config.entropy_coefficient_schedule != "constant":
            metrics["entropy_coefficient"] = self.config.entropy_coefficient_at(self.context.progress)
        return Report(
            env_steps=sum(chunk.env_steps for chunk in chunks),
            updates=len(chunks),
            episodes=[episode for chunk in chunks for episode in chunk.episodes],
            metrics=metrics | {"learning_rate": learning_rate},
        )

    def policy(self) -> Policy:
        policy = super().policy()
        policy.value_unit = RewardScaler.unit_of(self.return_moments) if self.config.normalize_returns else 1.0
        return policy

    def send_weights(self) -> None:
        tensors = (self.optimizer.parameters.values, self.network.normalizer.shift, self.network.normalizer.scale)
        arrays = [*(tensor.numpy(force=True) for tensor in tensors), self.return_moments]
        for index in range(len(self.workers)):
            if index not in self.sent_at:
                self.workers.send(index, "play", *arrays, self.config.entropy_coefficient_at(self.context.progress))
                self.sent_at[index] = self.updates

    def apply(self, chunk: Chunk, learning_rate: float) -> float:
        (norm,) = self._burst(1, chunk.gradient, learning_rate)
        self.updates += 1
        if chunk.observation_moments is not None:
            self.network.normalizer.absorb(chunk.observation_moments)
        self.return_moments[:] = Moments(*self.return_moments).merge(chunk.return_moments)
        return norm

    @cached_property
    def _burst(self) -> Burst:
        def take(gradient: Tensor) -> None:
            self.optimizer.parameters.gradients.copy_(gradient)

        def apply_gradient(gradient: np.ndarray, learning_rate: float) -> float:
            fast_take(gradient)
            return self.optimizer.step(learning_rate)

        fast_take = self.context.accel.function(take)
        return self.context.accel.burst(apply_gradient)

    def wait_for_workers(self) -> None:
        while len(self.held) < len(self.sent_at):
            self.held.append(self.workers.receive())

    def state_dict(self) -> dict[str, Any]:
        """Gradients still on their way are left out. They are applied later all the same, unless the run ends here."""
        self.wait_for_workers()
        return super().state_dict() | {"workers": self.workers.map("state_dict")}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.wait_for_workers()
        self.held.clear()
        self.sent_at.clear()
        # With more workers than were saved, the new ones begin their first episodes.
        shares = state["workers"][: len(self.workers)]
        for index, share in enumerate(shares):
            self.workers.send(index, "load_state_dict", share)
        for _ in shares:
            self.workers.receive()

from collections.abc import Mapping
from typing import ClassVar, Literal, Self

from pydantic import Field, model_validator

from zoo_core.api import Config, MemoryUse, NetworkConfig, ParallelWork
from zoo_core.experience import OffPolicyConfig
from zoo_core.losses import Schedule, linear_schedule
from zoo_core.nets import OptimizerConfig


class EpsilonConfig(Config):
    epsilon_start: float = Field(1.0, ge=0, le=1, description="Chance of a random action at the start.")
    epsilon_end: float = Field(0.02, ge=0, le=1, description="Chance of a random action once it has fallen.")
    epsilon_fraction: float = Field(0.2, gt=0, le=1, description="The part of the run over which epsilon falls.")
    exploration_hold: int = Field(
        1, ge=1, description="Steps for which a random action is held, between two rounds of learning."
    )

    def epsilon_at(self, progress: float) -> float:
        return linear_schedule(self.epsilon_start, self.epsilon_end, progress, self.epsilon_fraction)


class DQNConfig(EpsilonConfig, OptimizerConfig, OffPolicyConfig):
    network_fields: ClassVar[tuple[str, ...]] = ("dueling",)

    learning_rate: float = Field(1e-3, gt=0, description="The optimiser's step size.")
    learning_rate_schedule: Schedule = "linear"
    batch_size: int = Field(64, ge=1, description="Transitions in each update.")
    train_every: int = Field(4, ge=1, description="Steps of each copy between rounds of learning.")
    n_step: int = Field(3, ge=1, le=10_000, description="Rewards summed before a target bootstraps.")
    prioritized: bool = Field(True, description="Replay transitions in proportion to their TD error.")
    double: bool = Field(True, description="The live network picks the next action, and the target network values it.")
    dueling: bool = Field(True, description="Learn a state value and each action's advantage over the mean.")
    target_every: int = Field(100, ge=1, description="Updates between changes of the target network.")
    tau: float = Field(1.0, gt=0, le=1, description="How far each change moves the target network; 1 is a copy.")
    huber_delta: float = Field(1.0, gt=0, description="The TD error beyond which the loss is linear.")
    max_grad_norm: float = Field(10.0, gt=0, description="Gradients are scaled down to this norm.")
    adam_epsilon: float = Field(1e-8, gt=0, description="Added to the denominator of Adam's step.")
    epsilon_spread: float = Field(
        0.0, ge=0, le=100, description="Copy i of n has epsilon ** (1 + this * i / (n - 1)) for its own. Ape-X has 7."
    )

    def parallel_work(self) -> ParallelWork:
        return ParallelWork(self.num_envs, lockstep=True)


class QRDQNConfig(DQNConfig):
    network_fields = ("quantiles",)

    quantiles: int = Field(32, ge=1, le=1024, description="Quantiles of each action's return.")

    def memory_use(self, workers: int) -> MemoryUse:
        """The loss has a dozen floats for each pair of quantiles."""
        pairs = self.batch_size * self.quantiles**2
        return super().memory_use(workers)._replace(other_bytes=48 * pairs, other_setting="batch_size")


class RainbowConfig(DQNConfig):
    network_fields = ("head_size", "noisy", "categorical", "atoms", "atom_spacing", "v_min", "v_max")
    initial_weights: ClassVar[Mapping[str, str]] = {
        "noise_sigma": "q.*_sigma",
        **dict.fromkeys(("v_min", "v_max", "atom_spacing"), "q.atoms"),
    }

    head_size: int = Field(128, ge=1, description="Width of the layer between the encoder and the outputs.")
    noisy: bool = Field(True, description="Explore by noise in the last two layers, in place of epsilon-greedy.")
    noise_sigma: float = Field(0.5, gt=0, description="The first size of that noise, which is then learnt.")
    categorical: bool = Field(True, description="Learn the probabilities of fixed returns, in place of their mean.")
    atoms: int = Field(51, ge=2, le=1024, description="How many such returns there are.")
    v_min: float = Field(-1000.0, description="The lowest of them. Any lower return counts as this.")
    v_max: float = Field(1000.0, description="The highest of them. Any higher return counts as this.")
    atom_spacing: Literal["log", "even"] = Field(
        "log", description="`log` puts atoms closer near 0, so that one range serves small and large rewards."
    )

    def memory_use(self, workers: int) -> MemoryUse:
        """The projection has five floats for each pair of atoms."""
        pairs = self.batch_size * self.atoms**2 * self.categorical
        return super().memory_use(workers)._replace(other_bytes=20 * pairs, other_setting="batch_size")

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.v_max - self.v_min <= 1e-3 * max(abs(self.v_min), abs(self.v_max)):
            raise ValueError(f"v_max={self.v_max:g} must be well above v_min={self.v_min:g}")
        if self.noisy and self.epsilon_spread:
            raise ValueError("noisy layers use no epsilon, so set noisy=false or leave out epsilon_spread")
        return self


class PQNConfig(EpsilonConfig, OptimizerConfig, NetworkConfig):
    network_fields = ("layer_norm", "normalize_observations")

    num_envs: int = Field(32, ge=1, description="Environment copies that step together.")
    rollout_steps: int = Field(32, ge=1, description="Steps of each copy between rounds of learning.")
    minibatch_size: int = Field(64, ge=1, description="Samples in each update.")
    epochs: int = Field(4, ge=1, description="Passes over each rollout.")
    learning_rate: float = Field(5e-4, gt=0, description="The optimiser's step size.")
    learning_rate_schedule: Schedule = "linear"
    max_grad_norm: float = Field(10.0, gt=0, description="Gradients are scaled down to this norm.")
    gamma: float = Field(0.99, ge=0, le=1, description="Discount of future rewards.")
    q_lambda: float = Field(0.65, ge=0, le=1, description="0 gives one-step targets, 1 the rewards that followed.")
    layer_norm: bool = Field(True, description="Normalise each layer, which stands in for a target network.")
    normalize_observations: bool = Field(True, description="Scale real-valued vectors by their running statistics.")

    def parallel_work(self) -> ParallelWork:
        return ParallelWork(self.num_envs, lockstep=True)

    def memory_use(self, workers: int) -> MemoryUse:
        rollout = self.num_envs * self.rollout_steps
        batch, block = min(self.minibatch_size, rollout), min(rollout, 1024)
        return MemoryUse(4 * rollout, rollout, inputs=2.5 * (batch + block), activations=5 * batch, weights=10)

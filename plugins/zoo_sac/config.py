from collections.abc import Mapping
from typing import ClassVar, Self

from pydantic import Field, PositiveInt, model_validator

from zoo_core.api import MemoryUse, ParallelWork
from zoo_core.experience import NoiseConfig, OffPolicyConfig
from zoo_core.losses import Schedule
from zoo_core.nets import OptimizerConfig


class SoftConfig(NoiseConfig, OptimizerConfig, OffPolicyConfig):
    network_fields: ClassVar[tuple[str, ...]] = ("critic_hidden",)
    initial_weights: ClassVar[Mapping[str, str]] = {"temperature": "actor.log_temperature"}

    critic_hidden: tuple[PositiveInt, ...] | None = Field(
        None, description="Widths of the critics' dense layers, if they are not those of `hidden`."
    )
    learning_rate: float = Field(1e-3, gt=0, description="Step size for the actor, critics and temperature.")
    learning_rate_schedule: Schedule = "constant"
    tau: float = Field(0.005, gt=0, le=1, description="How far each update moves the target critics.")
    temperature: float = Field(1.0, gt=0, description="Weight of entropy against reward, at the start.")
    temperature_schedule: Schedule = "constant"
    learn_temperature: bool = Field(True, description="Adjust the temperature to hold the entropy at its target.")
    target_entropy: float | None = Field(
        None, description="In nats, for real actions scaled to [-1, 1]. Unset, minus the number of their dimensions."
    )
    random_steps: int = Field(0, ge=0, description="Transitions at the start whose actions are uniform.")

    @model_validator(mode="after")
    def _one_source_of_temperature(self) -> Self:
        if self.learn_temperature and self.temperature_schedule != "constant":
            raise ValueError("a temperature that is learnt follows no schedule, so set learn_temperature=false")
        return self

    def parallel_work(self) -> ParallelWork:
        return ParallelWork(self.num_envs, lockstep=True)

    def memory_use(self, workers: int) -> MemoryUse:
        """Each critic has its own copy of the inputs, and a gradient goes through only some of the networks."""
        return super().memory_use(workers)._replace(inputs=12 * self.batch_size, activations=3.7 * self.batch_size)


class SACConfig(SoftConfig):
    target_entropy_ratio: float = Field(
        0.5,
        ge=0,
        lt=1,
        description="For discrete actions with no `target_entropy`: the target, as a share of the most possible.",
    )


class TQCConfig(SoftConfig):
    network_fields = ("critics", "quantiles")

    critics: int = Field(2, ge=1, le=100, description="How many critics there are.")
    quantiles: int = Field(25, ge=2, le=1000, description="Quantiles of the return that each critic learns.")
    dropped_quantiles: int = Field(
        2, ge=0, description="How many of the highest a target leaves out, for each critic. More is more pessimistic."
    )

    def memory_use(self, workers: int) -> MemoryUse:
        """The loss has a dozen floats for each pair of a quantile and a target."""
        pairs = self.batch_size * self.critics**2 * self.quantiles * (self.quantiles - self.dropped_quantiles)
        return super().memory_use(workers)._replace(other_bytes=48 * pairs, other_setting="batch_size")

    @model_validator(mode="after")
    def _some_are_kept(self) -> Self:
        if self.dropped_quantiles >= self.quantiles:
            raise ValueError("dropped_quantiles must be less than quantiles")
        return self

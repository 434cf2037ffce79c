from collections.abc import Mapping
from typing import ClassVar

from pydantic import Field, model_validator

from zoo_core.api import ParallelWork
from zoo_core.experience import OffPolicyConfig
from zoo_core.losses import Schedule
from zoo_core.nets import OptimizerConfig


class SACConfig(OptimizerConfig, OffPolicyConfig):
    initial_weights: ClassVar[Mapping[str, str]] = {"temperature": "actor.log_temperature"}

    learning_rate: float = Field(1e-3, gt=0, description="Step size for the actor, critics and temperature.")
    learning_rate_schedule: Schedule = "constant"
    tau: float = Field(0.005, gt=0, le=1, description="How far each update moves the target critics.")
    temperature: float = Field(1.0, gt=0, description="Weight of entropy against reward, at the start.")
    temperature_schedule: Schedule = "constant"
    learn_temperature: bool = Field(True, description="Adjust the temperature to hold the entropy at its target.")
    target_entropy: float | None = Field(
        None, description="In nats, for actions scaled to [-1, 1]. Unset, minus the number of action dimensions."
    )

    @model_validator(mode="after")
    def _one_source_of_temperature(self) -> "SACConfig":
        if self.learn_temperature and self.temperature_schedule != "constant":
            raise ValueError("a temperature that is learnt follows no schedule, so set learn_temperature=false")
        return self

    def parallel_work(self) -> ParallelWork:
        return ParallelWork(self.num_envs, lockstep=True)

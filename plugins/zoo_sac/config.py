from pydantic import Field

from zoo_core.api import ParallelWork
from zoo_core.experience import OffPolicyConfig
from zoo_core.nets import OptimizerConfig


class SACConfig(OptimizerConfig, OffPolicyConfig):
    learning_rate: float = Field(1e-3, gt=0, description="Step size for the actor, critics and temperature.")
    tau: float = Field(0.005, gt=0, le=1, description="How far each update moves the target critics.")
    temperature: float = Field(1.0, gt=0, description="Weight of entropy against reward, at the start.")
    learn_temperature: bool = Field(True, description="Adjust the temperature to hold the entropy at its target.")
    target_entropy: float | None = Field(
        None, description="In nats, for actions scaled to [-1, 1]. Unset, minus the number of action dimensions."
    )

    def parallel_work(self) -> ParallelWork:
        return ParallelWork(self.num_envs, lockstep=True)

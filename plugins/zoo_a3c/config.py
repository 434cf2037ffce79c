from typing import Self

from pydantic import Field, model_validator

from zoo_core.api import ActorCriticConfig, MemoryUse, ParallelWork
from zoo_core.experience import AsyncConfig
from zoo_core.losses import Schedule, scheduled
from zoo_core.nets import OptimizerConfig


class A2CConfig(OptimizerConfig, ActorCriticConfig):
    num_envs: int = Field(8, ge=1, description="Environment copies that step together.")
    rollout_steps: int = Field(5, ge=1, description="Steps of each copy that go into one gradient.")
    learning_rate: float = Field(1e-3, gt=0, description="The optimiser's step size at the start of the run.")
    learning_rate_schedule: Schedule = "linear"
    max_grad_norm: float = Field(0.5, gt=0, description="Each gradient is scaled down to this norm.")
    gamma: float = Field(0.99, ge=0, le=1, description="Discount of future rewards.")
    gae_lambda: float = Field(1.0, ge=0, le=1, description="0 gives one-step targets, 1 plain n-step returns.")
    entropy_coefficient: float = Field(0.001, ge=0, description="Weight of the entropy bonus.")
    entropy_coefficient_schedule: Schedule = "constant"
    value_coefficient: float = Field(0.5, ge=0, description="Weight of the critic's squared error.")
    normalize_returns: bool = Field(True, description="Scale rewards by the running spread of the return.")

    def parallel_work(self) -> ParallelWork:
        return ParallelWork(self.num_envs, lockstep=True)

    def memory_use(self, workers: int) -> MemoryUse:
        rollout = self.num_envs * self.rollout_steps
        activations = 8.5 if self.recurrent else 5
        return MemoryUse(4 * rollout, rollout, inputs=4 * rollout, activations=activations * rollout, weights=10)

    def learning_rate_at(self, progress: float) -> float:
        return scheduled(self.learning_rate, self.learning_rate_schedule, progress)

    def entropy_coefficient_at(self, progress: float) -> float:
        return scheduled(self.entropy_coefficient, self.entropy_coefficient_schedule, progress)


class A3CConfig(A2CConfig):
    num_envs: int = Field(4, ge=1, description="Environment copies in each worker.")
    rollout_steps: int = Field(20, ge=1, description="Steps of each copy in a chunk, which gives one gradient.")
    learning_rate: float = Field(3e-3, gt=0, description="The optimiser's step size at the start of the run.")
    gae_lambda: float = Field(0.9, ge=0, le=1, description="0 gives one-step targets, 1 plain n-step returns.")
    entropy_coefficient: float = Field(0.01, ge=0, description="Weight of the entropy bonus.")
    recurrent: bool = Field(True, description="Put an LSTM after the encoder. Without it, training is faster.")

    def parallel_work(self) -> ParallelWork:
        return ParallelWork(None, lockstep=False)


class IMPALAConfig(AsyncConfig, A2CConfig):
    num_envs: int = Field(16, ge=1, description="Environment copies in all, and the rollouts in each batch.")
    rollout_steps: int = Field(20, ge=1, description="Steps of a copy in each of its rollouts.")
    entropy_coefficient: float = Field(0.01, ge=0, description="Weight of the entropy bonus.")
    gae_lambda: float = Field(0.95, ge=0, le=1, description="V-trace's lambda. 0 gives one-step targets.")
    rho_clip: float = Field(1.0, gt=0, description="The largest importance weight of a step's own error.")
    c_clip: float = Field(1.0, gt=0, description="The largest weight with which later errors are carried back a step.")

    @model_validator(mode="after")
    def _converges(self) -> Self:
        if self.c_clip > self.rho_clip:
            raise ValueError("V-trace needs c_clip to be at most rho_clip")
        return self

    def memory_use(self, workers: int) -> MemoryUse:
        use = super().memory_use(workers)
        return use._replace(
            observations=use.observations + 2 * self.rollouts_ahead * self.num_envs * self.rollout_steps
        )

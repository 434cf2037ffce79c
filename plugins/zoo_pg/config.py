from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from zoo_core.api import ActorCriticConfig, MemoryUse, ParallelWork
from zoo_core.experience import NoiseConfig
from zoo_core.losses import Schedule
from zoo_core.nets import OptimizerConfig

KLCoefficient = Annotated[float, Field(ge=0, description="First weight of the KL penalty; 0 switches it off.")]


class PPOConfig(NoiseConfig, OptimizerConfig, ActorCriticConfig):
    num_envs: int = Field(8, ge=1, description="Environment copies that step together.")
    rollout_steps: int = Field(128, ge=1, description="Steps of each copy between rounds of learning.")
    minibatch_size: int = Field(128, ge=1, description="Samples in each update.")
    epochs: int = Field(10, ge=1, description="Passes over each rollout.")
    sequence_steps: int = Field(32, ge=1, description="With `recurrent`, the least steps that gradients flow back.")
    learning_rate: float = Field(1e-3, gt=0, description="The optimiser's step size.")
    learning_rate_schedule: Schedule = "linear"
    max_grad_norm: float = Field(0.5, gt=0, description="Gradients are scaled down to this norm.")
    gamma: float = Field(0.99, ge=0, le=1, description="Discount of future rewards.")
    gae_lambda: float = Field(0.95, ge=0, le=1, description="0 trusts the critic, 1 the rewards that followed.")
    baseline: bool = Field(True, description="Learn a value baseline. Without one, advantages are plain returns.")
    clip: float = Field(0.2, gt=0, description="How far the probability ratio may move from 1.")
    clip_schedule: Schedule = "constant"
    kl_coefficient: KLCoefficient = 0.0
    kl_target: float = Field(0.01, gt=0, description="The KL for each rollout that the penalty's weight adapts to.")
    max_kl: float | None = Field(
        None, gt=0, description="Stop learning from a rollout once a minibatch's KL is above this."
    )
    entropy_coefficient: float = Field(0.0, ge=0, description="Weight of the entropy bonus.")
    entropy_coefficient_schedule: Schedule = "constant"
    value_coefficient: float = Field(0.5, ge=0, description="Weight of the value loss.")
    normalize_advantages: bool = Field(True, description="Give each rollout's advantages mean 0 and deviation 1.")
    normalize_returns: bool = Field(True, description="Scale rewards by the running spread of the return.")

    def parallel_work(self) -> ParallelWork:
        return ParallelWork(self.num_envs, lockstep=True)

    def memory_use(self, workers: int) -> MemoryUse:
        rollout = self.num_envs * self.rollout_steps
        batch, block = min(self.minibatch_size, rollout), min(rollout, 1024)
        return MemoryUse(4 * rollout, rollout, inputs=3.25 * (batch + block), activations=5 * batch, weights=10)


class PGConfig(PPOConfig):
    kl_coefficient: KLCoefficient = 0.2


class MAPPOConfig(PPOConfig):
    network_fields = ("share_actor",)  # type: ignore[assignment]
    initial_weights: ClassVar[Mapping[str, str]] = {"initial_log_std": "actors.*.head.log_std"}

    share_actor: bool = Field(True, description="One actor for all the agents, or one of its own for each.")
    critic_input: Literal["auto", "state", "observations"] = Field(
        "auto",
        description="What the critic sees beside the agent's own observation: the environment's state(), or all "
        "agents' observations. `auto` takes the state if there is one.",
    )

    def required_preprocessors(self) -> tuple[str, ...]:
        return () if self.share_actor else ("agent-id",)

    @model_validator(mode="after")
    def _has_a_critic_of_its_own(self) -> Self:
        if self.share_encoder or not self.baseline:
            raise ValueError("it has a critic apart from the actors, so leave out share_encoder and baseline")
        return self

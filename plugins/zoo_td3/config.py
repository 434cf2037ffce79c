from typing import Annotated, ClassVar

from pydantic import Field, PositiveInt

from zoo_core.api import MemoryUse, ParallelWork
from zoo_core.experience import NoiseConfig, OffPolicyConfig
from zoo_core.losses import Schedule
from zoo_core.nets import OptimizerConfig

Critics = Annotated[int, Field(ge=1, le=100, description="How many critics there are. Targets use the lowest.")]
PolicyDelay = Annotated[int, Field(ge=1, description="Updates of the critics for each of the actor and the targets.")]
TargetNoise = Annotated[float, Field(ge=0, description="Deviation of the noise that smooths the target's actions.")]


class TD3Config(NoiseConfig, OptimizerConfig, OffPolicyConfig):
    network_fields: ClassVar[tuple[str, ...]] = ("critics", "critic_hidden")

    learning_rate: float = Field(1e-3, gt=0, description="Step size for the actor and the critics.")
    learning_rate_schedule: Schedule = "constant"
    tau: float = Field(0.005, gt=0, le=1, description="How far each update of the actor moves the target networks.")
    critics: Critics = 2
    critic_hidden: tuple[PositiveInt, ...] | None = Field(
        None, description="Widths of the critics' dense layers, if they are not those of `hidden`."
    )
    policy_delay: PolicyDelay = 2
    target_noise: TargetNoise = 0.2
    target_noise_clip: float = Field(0.5, ge=0, description="The limit of that noise.")
    action_noise: float = Field(0.1, ge=0, description="Deviation of the exploring noise, for actions in [-1, 1].")
    random_steps: int | None = Field(
        None, ge=0, description="Transitions at the start whose actions are uniform. Unset, `learning_starts`."
    )

    def parallel_work(self) -> ParallelWork:
        return ParallelWork(self.num_envs, lockstep=True)

    def memory_use(self, workers: int) -> MemoryUse:
        """Each critic has its own copy of the inputs, and a gradient goes through only some of the networks."""
        return super().memory_use(workers)._replace(inputs=12 * self.batch_size, activations=3.7 * self.batch_size)


class DDPGConfig(TD3Config):
    critics: Critics = 1
    policy_delay: PolicyDelay = 1
    target_noise: TargetNoise = 0.0

from pydantic import Field

from zoo_core.api import ParallelWork
from zoo_core.experience import OffPolicyConfig
from zoo_core.losses import Schedule
from zoo_core.nets import OptimizerConfig


class DQNConfig(OptimizerConfig, OffPolicyConfig):
    network_fields = ("dueling",)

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
    epsilon_start: float = Field(1.0, ge=0, le=1, description="Chance of a random action at the start.")
    epsilon_end: float = Field(0.02, ge=0, le=1, description="Chance of a random action once it has fallen.")
    epsilon_fraction: float = Field(0.2, gt=0, le=1, description="The part of the run over which epsilon falls.")
    exploration_hold: int = Field(
        1, ge=1, description="Steps for which a random action is held, within one round of `train_every` steps."
    )
    huber_delta: float = Field(1.0, gt=0, description="The TD error beyond which the loss is linear.")
    max_grad_norm: float = Field(10.0, gt=0, description="Gradients are scaled down to this norm.")
    adam_epsilon: float = Field(1e-8, gt=0, description="Added to the denominator of Adam's step.")

    def parallel_work(self) -> ParallelWork:
        return ParallelWork(self.num_envs, lockstep=True)

from collections.abc import Mapping
from typing import ClassVar

from pydantic import Field

from zoo_core.api import ActorCriticConfig, MemoryUse, NetworkConfig
from zoo_core.losses import Schedule
from zoo_core.nets import OptimizerConfig


class OfflineConfig(OptimizerConfig):
    batch_size: int = Field(256, ge=1, description="Steps of the dataset in each update.")
    updates_per_report: int = Field(
        100, ge=1, le=100_000, description="Updates between reports, at which the held-out loss is measured."
    )
    held_out: float = Field(0.1, ge=0, lt=1, description="The share of the episodes that are not learnt from.")
    learning_rate: float = Field(1e-3, gt=0, description="The optimiser's step size.")
    learning_rate_schedule: Schedule = "cosine"
    min_log_std: float = Field(
        -2.0, ge=-20, le=3, description="The log of the spread of continuous actions is kept above this."
    )

    def memory_use(self, workers: int) -> MemoryUse:
        batch = self.batch_size
        rows = 32 * batch * self.updates_per_report
        return MemoryUse(4 * batch, 0, 12 * batch, 9 * batch, 16, other_bytes=rows, other_setting="batch_size")


class BCConfig(OfflineConfig, ActorCriticConfig):
    sequence_steps: int = Field(32, ge=1, le=4096, description="With `recurrent`, the steps that gradients flow back.")
    entropy_coefficient: float = Field(
        0.0, ge=0, lt=1, description="Weight of an entropy bonus, which widens the clone."
    )
    max_grad_norm: float = Field(10.0, gt=0, description="Gradients are scaled down to this norm.")


class IQLConfig(OfflineConfig, NetworkConfig):
    network_fields: ClassVar[tuple[str, ...]] = ("normalize_observations", "initial_log_std")
    initial_weights: ClassVar[Mapping[str, str]] = {"initial_log_std": "actor.log_std"}

    gamma: float = Field(0.99, ge=0, le=1, description="Discount of future rewards.")
    expectile: float = Field(
        0.7, gt=0, lt=1, description="0.5 values the dataset's own behaviour, and near 1 its best actions."
    )
    beta: float = Field(3.0, ge=0, description="An action is imitated with the weight exp(beta * advantage).")
    max_weight: float = Field(100.0, ge=1, description="The cap on that weight.")
    tau: float = Field(0.005, gt=0, le=1, description="How far each update moves the target critics.")
    normalize_rewards: bool = Field(
        True, description="Divide rewards by their spread in the dataset, so that `beta` suits any unit."
    )
    normalize_observations: bool = Field(True, description="Scale real-valued vectors by the dataset's statistics.")
    initial_log_std: float = Field(
        -0.5, ge=-10, le=3, description="Log of the first spread of continuous actions, whose range is [-1, 1]."
    )

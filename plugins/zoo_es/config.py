from typing import Any, Literal

from pydantic import Field, field_validator

from zoo_core.api import MemoryUse, NetworkConfig, ParallelWork
from zoo_core.losses import Schedule
from zoo_es.tasks import anchored, is_function

MOST_FOR_FULL_COVARIANCE = 300


class EvolvedPolicyConfig(NetworkConfig):
    """What `EvolvedPolicy` reads."""

    network_fields = ("normalize_observations",)

    normalize_observations: bool = Field(
        True, description="Centre and scale real-valued observations by their running statistics."
    )
    action_noise: float = Field(
        0.0, ge=0, description="In training, the spread added to real actions and the temperature of choices."
    )


class ESConfig(EvolvedPolicyConfig):
    strategy: Any = Field(
        "openai", description="`openai`, `ars`, `snes`, `cma`, `file.py:name`, or from Python a `Strategy` class."
    )
    population: int = Field(64, ge=2, le=1_000_000, description="Members in a generation; even, except for cma.")
    episodes: int = Field(1, ge=1, le=10_000, description="Episodes that each member plays on each task.")
    sigma: float | None = Field(
        None, gt=0, description="Spread of the weights. Unset, 0.05 for openai and ars, and 0.1 for snes and cma."
    )
    learning_rate: float | None = Field(
        None, gt=0, description="Step size of the mean. Unset, 0.02 for openai and ars, and 1 for snes and cma."
    )
    learning_rate_schedule: Schedule = "constant"
    weight_decay: float = Field(0.005, ge=0, description="For openai, the weight of the L2 penalty.")
    top_fraction: float = Field(0.5, gt=0, le=1, description="For ars, the share of the pairs that move the mean.")
    sigma_learning_rate: float | None = Field(
        None, ge=0, description="For snes, the step size of the spreads. Unset, it follows the number of weights."
    )
    covariance: Literal["auto", "full", "diagonal"] = Field(
        "auto", description=f"For cma. `auto` is full up to {MOST_FOR_FULL_COVARIANCE} weights, and diagonal above."
    )
    noise_size: int = Field(2**22, ge=1, description="Numbers in the noise table; at least twice the weights are made.")
    num_envs: int = Field(128, ge=1, description="The most episodes that a worker plays at once, if in lockstep.")
    max_episode_steps: int = Field(10_000, ge=1, description="A training episode is stopped after this many steps.")
    tasks: Any = Field(None, description="A folder, glob or list of tasks, or a function (rng, count) that draws them.")
    eval_tasks: Any = Field(None, description="A folder, glob or list of tasks held out for evaluation.")
    tasks_per_generation: int = Field(4, ge=1, le=100_000, description="Tasks that every member is scored on.")

    def parallel_work(self) -> ParallelWork:
        return ParallelWork(self.population, lockstep=False)

    def memory_use(self, workers: int) -> MemoryUse:
        copies = min(workers * self.num_envs, self.population * self.episodes)
        return MemoryUse(
            4 * copies, copies, weights=1.3 * copies + 10, other_bytes=8 * self.noise_size, other_setting="noise_size"
        )

    @field_validator("tasks")
    @classmethod
    def _anchor_tasks(cls, value: Any) -> Any:
        return anchored(value)

    @field_validator("eval_tasks")
    @classmethod
    def _anchor_eval_tasks(cls, value: Any) -> Any:
        if is_function(value):
            raise ValueError("evaluation always plays the same tasks, so it cannot draw them from a function")
        return anchored(value)


class OnlineESConfig(EvolvedPolicyConfig):
    num_envs: int | None = Field(None, ge=1, description="Environment copies. Unset, enough for 32 bodies.")
    sigma: float = Field(0.2, gt=0, description="Spread of a newborn's weights around the mean.")
    learning_rate: float = Field(1.0, gt=0, description="1 moves the mean all the way to that of the top rows.")
    learning_rate_schedule: Schedule = "constant"
    fitness: Literal["return", "lifetime"] = Field("return", description="What a life is judged by.")
    lives: int = Field(2, ge=1, le=10_000, description="Lives that each row of the noise table gets.")
    combine: Literal["mean", "min"] = Field("mean", description="How a row's lives make its fitness.")
    update_ticks: int = Field(16, ge=1, description="Ticks between moves of the mean.")
    least_rows: int = Field(32, ge=2, description="The mean waits until this many rows have had all their lives.")
    top_fraction: float = Field(0.25, gt=0, le=1, description="The share of those rows that moves the mean.")
    max_lifetime: int = Field(10_000, ge=1, description="A body that lives this long is judged, and gets new weights.")
    noise_size: int = Field(2**22, ge=1, description="Numbers in the noise table; at least twice the weights are made.")

    def memory_use(self, workers: int) -> MemoryUse:
        copies = self.num_envs or 32
        return MemoryUse(
            4 * copies, copies, weights=copies + 3, other_bytes=4 * self.noise_size, other_setting="noise_size"
        )

"""The settings that algorithms with a replay buffer share."""

from typing import ClassVar, Literal

from pydantic import Field

from zoo_core.api import Config, Extra, MemoryUse, NetworkConfig
from zoo_core.experience.asynchronous.config import AsyncConfig, Asynchronous, MaxLag


class ReplayConfig(Config):
    """The settings of a `Replay`."""

    gamma: float = Field(0.99, ge=0, le=1, description="Discount of future rewards.")
    buffer_size: int | None = Field(
        None, ge=1, description="Transitions kept for replay. Unset, a million, or as many as fit in 2 GB."
    )
    n_step: int = Field(1, ge=1, le=10_000, description="Rewards summed before a target bootstraps.")
    prioritized: bool = Field(False, description="Replay transitions in proportion to their TD error.")
    priority_alpha: float = Field(0.6, ge=0, le=1, description="Exponent of the priorities; 0 is uniform replay.")
    priority_beta: float = Field(
        0.4, ge=0, le=1, description="Exponent of the importance weights at the start. It rises to 1 over the run."
    )
    save_replay: bool = Field(
        True, description="Put the replay buffer in checkpoints. Without it, a resume refills it and is not exact."
    )
    her: bool = Field(False, description="Hindsight replay: also learn from each step as if it had another goal.")
    her_strategy: Literal["future", "final", "episode"] = Field(
        "future", description="Those goals were achieved later in the episode, at its end, or anywhere in it."
    )
    her_goals: int = Field(4, ge=1, le=64, description="Other goals for each step, each as likely as the real one.")
    her_info: tuple[str, ...] = Field((), description="The keys of numbers in `info` that compute_reward reads.")

    def extra_fields(self) -> dict[str, Extra]:
        """No log-probabilities, even when `asynchronous`: targets from replay do not use them."""
        return {key: Extra("info") for key in self.her_info if self.her}


class OffPolicyConfig(ReplayConfig, AsyncConfig, NetworkConfig):
    """A base for the config of an algorithm that alternates between acting and learning from replay."""

    network_fields: ClassVar[tuple[str, ...]] = ("normalize_observations",)

    num_envs: int = Field(1, ge=1, description="Environment copies that step together.")
    learning_starts: int = Field(1000, ge=1, description="Transitions gathered before the first update.")
    train_every: int = Field(1, ge=1, description="Steps of each copy between rounds of learning.")
    updates_per_train: int = Field(1, ge=1, description="Updates in each round of learning.")
    batch_size: int = Field(256, ge=1, description="Transitions in each update.")
    normalize_observations: bool = Field(True, description="Scale real-valued vectors by their running statistics.")
    asynchronous: Asynchronous = False
    max_lag: MaxLag = 1000  # replay keeps far older steps than these
    fragment_steps: int = Field(
        50, ge=1, description="With `asynchronous`: steps of each copy in a rollout. Updates a step stay the same."
    )

    def memory_use(self, workers: int) -> MemoryUse:
        batch = self.batch_size
        return MemoryUse(4 * batch, 256, inputs=7.5 * batch, activations=9 * batch, weights=12)

"""The settings of asynchronous collection."""

from typing import Annotated

from pydantic import Field

from zoo_core.api import Config, Extra

Asynchronous = Annotated[bool, Field(description="Workers keep acting, with older weights, while the learner trains.")]
MaxLag = Annotated[
    int, Field(ge=1, description="A rollout is dropped if the learner has taken more batches since its weights.")
]


class AsyncConfig(Config):
    """If an algorithm's config inherits this, `Context.collector` gives an `AsyncCollector` when `asynchronous`."""

    asynchronous: Asynchronous = True
    deterministic: bool = Field(
        False, description="With `asynchronous`: a fixed lag and a fixed order, so that the run repeats bit for bit."
    )
    queue_size: int = Field(
        2, ge=1, le=64, description="Rollouts that a worker may be ahead of the learner. With `deterministic`, the lag."
    )
    max_lag: MaxLag = 32

    def extra_fields(self) -> dict[str, Extra]:
        return {**super().extra_fields(), "log_prob": Extra("policy")}

    @property
    def rollouts_ahead(self) -> int:
        """How many each worker is asked for before the learner needs them."""
        return min(self.queue_size, self.max_lag) if self.asynchronous else 0

"""The settings of exploration that is correlated in time."""

from pydantic import Field

from zoo_core.api import Config


class NoiseConfig(Config):
    """The settings of `Exploration`."""

    noise_beta: float = Field(
        0.0, ge=0, le=4, description="How far real actions' noise is correlated in time: 0 is white, 1 pink and 2 red."
    )
    noise_steps: int = Field(1000, ge=2, description="With `noise_beta`, the steps in each stretch of such noise.")

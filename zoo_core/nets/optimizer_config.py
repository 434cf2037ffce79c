"""The `optimizer` and `parameter_groups` settings."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field

from zoo_core.api import Config


def _checked(setting: Any) -> Any:
    if setting != "adam":  # The default must not wait for PyTorch.
        from zoo_core.nets.optimizer.choice import parse_optimizer

        parse_optimizer(setting)
    return setting


class OptimizerConfig(Config):
    """The settings of `new_optimizer`."""

    optimizer: Annotated[Any, AfterValidator(_checked)] = Field(
        "adam",
        description="`adam`, `adamw`, `rmsprop` or `sgd`, with any options, as in `adamw(weight_decay=0.1)`. Any other "
        "`torch.optim` class, by name or as `file.py:name`, works too and is slower.",
    )
    parameter_groups: dict[str, dict[str, Any]] = Field(
        {},
        description="`lr_scale` and optimiser options for the parameters whose names match a pattern, as in "
        '{"*.bias": {"weight_decay": 0}}. The longest such pattern counts.',
    )

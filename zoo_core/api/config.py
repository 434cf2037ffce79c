"""Frozen, typed settings. A field's range and meaning are written once; help and docs come from them."""

import types
import typing
from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from typing import Any, ClassVar, Literal, NamedTuple, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from zoo_core.api.errors import InputError, unknown
from zoo_core.api.layouts import Extra
from zoo_core.api.sb3 import explain

_LARGEST_EXPONENT = 18


class ParallelWork(NamedTuple):
    """What an algorithm can spread over workers. The core chooses their number from it."""

    pieces: int | None
    """How many pieces can run side by side; None for any number."""
    lockstep: bool
    """Whether they are a collector's environment copies, which wait for each other at every step."""


class MemoryUse(NamedTuple):
    """What an algorithm holds at its peak, in units whose sizes the core works out. A `Replay` is counted for it."""

    observations: float = 0
    """Encoded observations, as in a rollout and in copies of it."""
    normalized: float = 0
    """Observations that the normaliser takes in at once."""
    inputs: float = 0
    """Observations as a network takes them, in floats."""
    activations: float = 0
    """Times the outputs of all the policy's layers for one row."""
    weights: float = 0
    """Copies of the policy's weights: gradients, moments, targets and snapshots."""
    other_bytes: float = 0
    other_setting: str | None = None
    """The setting that `other_bytes` grows with, to name if the run does not fit."""


class Config(BaseModel):
    """Base of every set of settings. Values are converted by the field's type, so `1e6` is a valid integer."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True, defer_build=True
    )

    network_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that this class adds and that shape the policy. `--init-from` takes them from the saved policy."""
    initial_weights: ClassVar[Mapping[str, str]] = {}
    """Fields that only say where a weight starts, with its name. If given, they win over `--init-from`."""

    def parallel_work(self) -> ParallelWork | None:
        """For an algorithm's config: what these settings give workers to do."""
        return None

    def extra_fields(self) -> Mapping[str, Extra]:
        """For an algorithm's config: what these settings need recorded. A policy declares them by default."""
        return {}

    def required_preprocessors(self) -> tuple[str, ...]:
        """For an algorithm's config: the names of those that these settings need. Missing ones end the chain."""
        return ()

    def memory_use(self, workers: int) -> MemoryUse | None:
        """For an algorithm's config: what these settings take, so that a run which cannot fit is refused."""
        return None

    @classmethod
    def parse(cls, values: Mapping[str, Any], owner: str) -> Self:
        """Validate a user's values, or raise an `InputError` that calls them the settings of `owner`."""
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            problem = error.errors()[0]
        key = str(problem["loc"][0]) if problem["loc"] else ""
        reason = problem["msg"].removeprefix("Value error, ").rstrip(".")
        if not key:
            raise InputError(f"The {owner} settings do not fit together: {reason}.")
        if key not in cls.model_fields:
            if answer := explain(key, cls.model_fields):
                raise InputError(f"Unknown {owner} setting {key!r}. {answer}")
            raise unknown(f"{owner} setting", key, cls.model_fields)
        meaning = cls.model_fields[key].description or ""
        if key not in values:
            raise InputError(f"The {owner} setting {key!r} needs a value. {meaning}".strip())
        reason = reason.replace("Input should", "it should")
        raise InputError(f"The {owner} setting {key}={values[key]!r} is not valid: {reason}. {meaning}".strip())

    @field_validator("*", mode="before")
    @classmethod
    def _convert_by_type(cls, value: Any, info: ValidationInfo) -> Any:
        return _convert(value, cls.model_fields[info.field_name or ""].annotation)


def _convert(value: Any, annotation: Any) -> Any:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return _convert(value, arguments[0])
    if origin in (typing.Union, types.UnionType):
        if value is None:
            return None
        return _convert(value, arguments[0]) if len(set(arguments) - {type(None)}) == 1 or int in arguments else value
    if origin is tuple and arguments[-1:] == (...,):
        if isinstance(value, str):
            text = value.strip()
            inner = text[1:-1] if text[:1] + text[-1:] in ("[]", "()") else text
            value = [item.strip() for item in inner.split(",") if item.strip()]
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_convert(item, arguments[0]) for item in items)
    if annotation in (int, float) and isinstance(value, bool):
        raise ValueError("it should be a number")
    if annotation is int and isinstance(value, str):
        try:
            number = Decimal(value.strip())
            if number.adjusted() <= _LARGEST_EXPONENT and number == number.to_integral_value():
                return int(number)
        except (InvalidOperation, OverflowError):
            pass
    return value


class NetworkConfig(Config):
    """The network settings that every algorithm shares."""

    network_fields: ClassVar[tuple[str, ...]] = ("encoder", "hidden", "convs", "activation", "read_as")

    encoder: Any = Field(
        "auto",
        description="What turns observations into features: a name from `zoo list encoders`, "
        "`file.py:name`, or from Python an `nn.Module` or a class.",
    )
    hidden: tuple[PositiveInt, ...] | None = Field(
        None, description="Widths of the dense layers. Unset, the algorithm and the encoder choose."
    )
    convs: tuple[tuple[PositiveInt, PositiveInt, PositiveInt], ...] | None = Field(
        None, description="[channels, kernel, stride] of each convolution. Unset, they follow the image's size."
    )
    activation: Literal["tanh", "relu", "elu", "gelu", "silu", "leaky-relu"] | None = Field(
        None, description="The non-linearity of the dense layers. Unset, the algorithm and the encoder choose."
    )
    read_as: tuple[str, ...] = Field(
        (),
        description="How observations are read: `numbers`, `image`, `grid`, `tokens`, `raw` or `declared`, for all "
        "parts or as PART=KIND. Unset, it follows from what each part holds.",
    )

    @field_validator("read_as", mode="wrap")
    @classmethod
    def _read_table(cls, value: Any, convert: Any) -> Any:
        return convert([f"{part}={kind}" for part, kind in value.items()] if isinstance(value, Mapping) else value)


class ActorCriticConfig(NetworkConfig):
    """The settings of `zoo_core.nets.ActorCritic`."""

    network_fields = (
        "recurrent",
        "memory",
        "recurrent_size",
        "share_encoder",
        "critic_hidden",
        "normalize_observations",
        "initial_log_std",
    )
    initial_weights: ClassVar[Mapping[str, str]] = {"initial_log_std": "actor.log_std"}

    recurrent: bool = Field(False, description="Put a recurrent layer after the encoder, for tasks that need it.")
    memory: Literal["lstm", "gru"] | None = Field(
        None, description="Which recurrent layer; giving it switches `recurrent` on. Unset, an LSTM."
    )
    recurrent_size: int = Field(64, ge=1, le=8192, description="Width of the recurrent layer.")
    share_encoder: bool | None = Field(
        None, description="Whether actor and critic share the encoder and the memory. Unset, they do for images."
    )
    critic_hidden: tuple[PositiveInt, ...] | None = Field(
        None, description="Widths of the critic's dense layers, if they are not those of `hidden`."
    )
    normalize_observations: bool = Field(
        True, description="Centre and scale real-valued observations by their running statistics."
    )
    initial_log_std: float = Field(
        -0.5, ge=-10, le=3, description="Log of the first spread of continuous actions, whose range is [-1, 1]."
    )

    @model_validator(mode="before")
    @classmethod
    def _memory_is_recurrent(cls, values: Any) -> Any:
        chosen = isinstance(values, dict) and values.get("memory") in ("lstm", "gru")
        return {"recurrent": True, **values} if chosen else values

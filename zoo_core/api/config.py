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
    """How many pieces of work can run side by side, or None for any number."""
    lockstep: bool
    """Whether they are a collector's environment copies, which wait for each other at every step."""


class MemoryUse(NamedTuple):
    """What an algorithm holds in memory at its peak, counted in units whose sizes the core works out.

    Leave out a `Replay`, which the core counts by itself.
    """

    observations: float = 0
    """How many encoded observations it holds, as in a rollout and in copies of it."""
    normalized: float = 0
    """How many observations the normaliser takes in at once."""
    inputs: float = 0
    """How many observations it holds as floats, ready for a network."""
    activations: float = 0
    """How many times it holds the outputs of all the policy's layers for one observation."""
    weights: float = 0
    """How many copies of the policy's weights it holds: gradients, moments, targets and snapshots."""
    other_bytes: float = 0
    """Anything else, in bytes."""
    other_setting: str | None = None
    """The setting that `other_bytes` grows with, to name if the run does not fit."""


class Config(BaseModel):
    """The base of every set of settings: a frozen pydantic model that refuses unknown keys.

    Values are converted by the field's type, so `1e6` is a valid integer. The methods other than `parse` are for an
    algorithm's config to override.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True, defer_build=True
    )

    network_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that this class adds and that shape the policy. `--init-from` takes them from the saved policy."""
    initial_weights: ClassVar[Mapping[str, str]] = {}
    """The fields that only set a weight's first value, each with that weight's name. They win over `--init-from`."""

    def parallel_work(self) -> ParallelWork | None:
        """Say what work these settings give workers, so that the core can choose how many to start."""
        return None

    def extra_fields(self) -> Mapping[str, Extra]:
        """Return the extra fields that these settings need in each rollout. By default a policy declares these."""
        return {}

    def required_preprocessors(self) -> tuple[str, ...]:
        """Name the preprocessors that these settings need. Any that the run lacks are added after its others."""
        return ()

    def memory_use(self, workers: int) -> MemoryUse | None:
        """Say how much memory these settings take, so that a run which cannot fit is refused at its start."""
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
        description="The network that turns observations into features: a name from `zoo list encoders`, "
        "`file.py:name`, or from Python an `nn.Module` or its class.",
    )
    hidden: tuple[PositiveInt, ...] | None = Field(
        None, description="The widths of the dense layers. By default the algorithm and the encoder choose them."
    )
    convs: tuple[tuple[PositiveInt, PositiveInt, PositiveInt], ...] | None = Field(
        None,
        description="The [channels, kernel, stride] of each convolution. By default they follow from the image's size.",
    )
    activation: Literal["tanh", "relu", "elu", "gelu", "silu", "leaky-relu"] | None = Field(
        None,
        description="The activation function of the dense layers. By default the algorithm and the encoder choose it.",
    )
    read_as: tuple[str, ...] = Field(
        (),
        description="How observations are read: as `numbers`, `image`, `grid`, `tokens`, `raw` or `declared`. Give "
        "one kind for all parts, or PART=KIND for each. By default it follows from what each part holds.",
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

    recurrent: bool = Field(False, description="Put a recurrent layer after the encoder, for tasks that need memory.")
    memory: Literal["lstm", "gru"] | None = Field(
        None, description="The kind of recurrent layer, by default an LSTM. Giving it switches `recurrent` on."
    )
    recurrent_size: int = Field(64, ge=1, le=8192, description="The width of the recurrent layer.")
    share_encoder: bool | None = Field(
        None,
        description="Whether the actor and the critic share the encoder and the recurrent layer. By default they do "
        "for images.",
    )
    critic_hidden: tuple[PositiveInt, ...] | None = Field(
        None, description="The widths of the critic's dense layers, if they differ from `hidden`."
    )
    normalize_observations: bool = Field(
        True, description="Centre and scale real-valued observations by their running statistics."
    )
    initial_log_std: float = Field(
        -0.5,
        ge=-10,
        le=3,
        description="The log of the first standard deviation of continuous actions, which are scaled to [-1, 1].",
    )

    @model_validator(mode="before")
    @classmethod
    def _memory_is_recurrent(cls, values: Any) -> Any:
        chosen = isinstance(values, dict) and values.get("memory") in ("lstm", "gru")
        return {"recurrent": True, **values} if chosen else values

"""What observations, actions and extra fields look like to an algorithm, whatever Gymnasium spaces they came from."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Literal, get_args

from zoo_core.api.errors import InputError, unknown

if TYPE_CHECKING:
    from numpy import ndarray
    from torch import Tensor


@dataclass(frozen=True)
class Part:
    """One leaf of the observation space: a vector, or an image as [channels, height, width]."""

    name: str
    """Its keys in a `Dict` or `Tuple` space, joined by slashes. A lone part is called `observation`."""
    shape: tuple[int, ...]
    dtype: Literal["float32", "uint8"] = "float32"
    categorical: bool = False
    """Whether it is to be left unnormalised, as flags, one-hot codes, token ids and raw parts are."""
    peak: float = 1.0
    """What the network divides a grid, or an image of floats, by. For tokens, the largest id."""
    read_as: Literal["grid", "tokens", "raw"] | None = None
    """How it is read, where the shape and the dtype alone do not tell."""
    own: tuple[tuple[int, ...], str] | None = None
    """For a raw part, the shape and the dtype in which an encoder gets it."""

    @property
    def is_image(self) -> bool:
        return len(self.shape) == 3

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class ObservationLayout:
    """How an observation is laid out. It is always one array, so buffers need no code for nested spaces.

    An observation of one part keeps that part's shape. Several parts are laid end to end: as float32 if they all are,
    and otherwise as their raw bytes, with the float32 parts first.
    """

    parts: tuple[Part, ...]
    frames: int = 1
    """How many consecutive frames are stacked along the first axis, oldest first."""

    @property
    def dtype(self) -> Literal["float32", "uint8"]:
        return "float32" if all(part.dtype == "float32" for part in self.parts) else "uint8"

    @property
    def shape(self) -> tuple[int, ...]:
        if len(self.parts) == 1:
            return self.parts[0].shape
        length = self.spans()[-1].stop
        return (length if self.dtype == "float32" else -(-length // 4) * 4,)  # rows stay aligned for float32

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * (4 if self.dtype == "float32" else 1)

    @property
    def has_images(self) -> bool:
        return any(part.is_image for part in self.parts)

    @property
    def is_flat(self) -> bool:
        """Whether the array itself, once scaled, is what the built-in encoders give their dense layers."""
        return not any(part.is_image or part.read_as for part in self.parts)

    def spans(self) -> list[slice]:
        """Return where each part lies in the flat array."""
        spans, start = [], 0
        for part in self.parts:
            length = part.size * (1 if part.dtype == self.dtype else 4)
            spans.append(slice(start, start + length))
            start += length
        return spans

    def split(self, observations: Tensor | dict[str, Tensor]) -> dict[str, Tensor]:
        """Split a batch of observations into its parts, by name. A batch that is already split passes through."""
        import torch

        if isinstance(observations, dict):
            return observations
        if len(self.parts) == 1:
            return {self.parts[0].name: observations}
        pieces = {}
        for part, span in zip(self.parts, self.spans(), strict=True):
            piece = observations[:, span]
            if part.dtype != self.dtype:
                piece = piece.contiguous().view(torch.float32)
            pieces[part.name] = piece.reshape(-1, *part.shape)
        return pieces


@dataclass(frozen=True)
class ActionLayout:
    """How an action is laid out. It is one row: a zero-based index for each discrete choice, then the real numbers.

    A policy gives a bounded real number in [-1, 1], and the core clips it and scales it to the environment's range. A
    mask has one flag for each option of each choice, laid end to end.
    """

    choices: tuple[int, ...] = ()
    """The number of options of each discrete choice."""
    bounded: tuple[bool, ...] = ()
    """For each real number, whether it has finite bounds."""
    masked: bool = False
    """Whether the environment gives action masks."""

    @property
    def continuous(self) -> int:
        """How many real numbers an action has."""
        return len(self.bounded)

    @property
    def width(self) -> int:
        """The length of an action's row."""
        return len(self.choices) + self.continuous

    @property
    def options(self) -> int:
        """The number of options of all the choices together, which is the length of a mask."""
        return sum(self.choices)

    @property
    def dtype(self) -> Literal["int64", "float32"]:
        return "float32" if self.continuous else "int64"

    @property
    def kind(self) -> Literal["discrete", "continuous", "composite"]:
        if not self.choices:
            return "continuous"
        return "discrete" if self.width == 1 else "composite"


@dataclass(frozen=True)
class Spaces:
    """The layouts of an environment's observations and actions, as an algorithm meets them."""

    observation: ObservationLayout
    action: ActionLayout


Identity = Literal["copy", "agent", "episode", "environment"]
WorldView = Literal["state", "observations"]
ExtraSource = Literal["policy", "info", "env", WorldView, Identity]


@dataclass(frozen=True)
class Extra:
    """One field of `Rollout.extras`, as `Policy.extra_fields` declares it."""

    source: ExtraSource
    """`policy` for an output of `Policy.forward_with_extras`, `info` for a key of the step's info, or `env` for an
    attribute of the environment or a method that takes no arguments. `state` and `observations` show a whole
    multi-agent world, in the layouts that `Context.world` gives. The others are integers that identify the step."""
    shape: tuple[int, ...] = ()
    dtype: str = "float32"
    _: KW_ONLY
    key: str | None = None
    """The info key or the attribute, if it differs from the field's name."""
    before_step: bool = False
    """Take the environment's value that goes with the observation, not the one that goes with its successor."""
    default: float | None = None
    """The value to record where the info lacks the key. Without a default, a missing key is an error."""

    def __post_init__(self) -> None:
        import numpy as np

        if self.source not in get_args(ExtraSource):
            raise unknown("source of an extra field", self.source, get_args(ExtraSource))
        try:
            blank = np.empty(self.shape, self.dtype)
        except (TypeError, ValueError) as error:
            raise InputError(f"An extra field needs a shape such as (3,) and a NumPy dtype: {error}.") from error
        if blank.dtype.kind not in "biuf":
            raise InputError(f"An extra field cannot hold {blank.dtype.name} values. Encode them as numbers or flags.")
        settled: dict[str, object] = {"shape": blank.shape, "dtype": blank.dtype.name}
        if self.source in get_args(Identity):
            settled = {"shape": (), "dtype": "int64", "before_step": True}
        for name, value in settled.items():
            object.__setattr__(self, name, value)


def extra_arrays(fields: Mapping[str, Extra], *leading: int) -> dict[str, ndarray]:
    """Zeros of shape [*leading, *shape] for each field."""
    import numpy as np

    return {name: np.zeros((*leading, *field.shape), field.dtype) for name, field in fields.items()}


def extra_bytes(fields: Mapping[str, Extra]) -> int:
    """What the fields take for one step of one row."""
    return sum(array.nbytes for array in extra_arrays(fields).values())


def from_environment(fields: Mapping[str, Extra]) -> dict[str, Extra]:
    return {name: field for name, field in fields.items() if field.source != "policy"}

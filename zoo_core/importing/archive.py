"""Reads the files that Stable-Baselines3 saves: a model's zip, and the statistics of a `VecNormalize`."""

import base64
import contextlib
import io
import json
import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from zoo_core.api import InputError
from zoo_core.importing.inert_pickle import Call, as_array, as_table, read_pickle

MOST_BYTES = 1_000_000_000
_STORAGES = {"torch.FloatStorage": "<f4", "torch.DoubleStorage": "<f8", "torch.HalfStorage": "<f2"}


class SavedSpace(NamedTuple):
    kind: str
    shape: tuple[int, ...]
    sizes: tuple[int, ...] = ()
    """The number of options of each choice."""
    low: np.ndarray | None = None
    high: np.ndarray | None = None

    @property
    def is_image(self) -> bool:
        """By SB3's rule. It has then put the channels first, and scales the values unless told not to."""
        if self.low is None or self.high is None or len(self.shape) != 3:
            return False
        return bool(self.low.dtype == np.uint8 and (self.low == 0).all() and (self.high == 255).all())

    def __str__(self) -> str:
        return f"{self.kind}{list(self.sizes or self.shape)}"


@dataclass(frozen=True)
class Model:
    path: Path
    attributes: Mapping[str, Any]
    policy_module: str
    policy_kwargs: Mapping[str, Any]
    """Classes are `Call`s, whose text is their name."""
    observations: Mapping[str, SavedSpace]
    """By the name of the part, in the order in which the networks take them."""
    actions: SavedSpace
    tensors: Mapping[str, Tensor]
    last_observations: tuple[Mapping[str, np.ndarray], Mapping[str, np.ndarray]] | None
    """As the networks saw them and as the environment gave them, if the model kept both."""


class Statistics(NamedTuple):
    moments: Mapping[str, tuple[float, np.ndarray, np.ndarray]]
    """The count, the mean and the variance of each part that was normalised."""
    clip: float
    epsilon: float
    reward_unit: float


def read_model(path: Path) -> Model:
    with _reading(path, "a model that Stable-Baselines3 2.0 or later saved"), zipfile.ZipFile(path) as archive:
        attributes = json.loads(_member(archive, "data"))
        tensors = _tensors(_member(archive, "policy.pth"))
        if "pytorch_variables.pth" in archive.namelist():
            tensors |= _tensors(_member(archive, "pytorch_variables.pth"))
        space = _stored(attributes["observation_space"])
        parts = as_table(as_table(space)["spaces"]) if space.name.endswith(".Dict") else {"observation": space}
        last = [_stored(attributes.get(name)) for name in ("_last_obs", "_last_original_obs")]
        return Model(
            path=path,
            attributes=attributes,
            policy_module=str(attributes["policy_class"]["__module__"]),
            policy_kwargs=as_table(_stored(attributes["policy_kwargs"])),
            observations={name: _space(part) for name, part in parts.items()},
            actions=_space(_stored(attributes["action_space"])),
            tensors=tensors,
            last_observations=None if None in last else (_by_part(last[0]), _by_part(last[1])),
        )


def read_statistics(path: Path) -> Statistics:
    with _reading(path, "a file that VecNormalize.save wrote"):
        if path.stat().st_size > MOST_BYTES:
            raise ValueError(f"it is over {MOST_BYTES:,} bytes")
        saved = as_table(read_pickle(path.read_bytes()))
        running = saved["obs_rms"] if saved["norm_obs"] else {}
        moments = {}
        for name, part in (running if isinstance(running, dict) else {"observation": running}).items():
            count, mean, variance = (as_array(as_table(part)[key]).astype(float) for key in ("count", "mean", "var"))
            moments[name] = count.item(), mean, variance
        clip, epsilon = (float(as_array(saved[key])) for key in ("clip_obs", "epsilon"))
        spread = float(as_array(as_table(saved["ret_rms"])["var"])) + epsilon
        return Statistics(moments, clip, epsilon, math.sqrt(spread) if saved["norm_reward"] else 1.0)


@contextlib.contextmanager
def _reading(path: Path, expected: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from error
    except KeyError as error:
        raise InputError(f"{path} is not {expected}: {error.args[0]!r} is missing. Check the path.") from error
    except (ValueError, TypeError, AttributeError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged, or is not {expected} ({error}). Get a fresh copy.") from error


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    if name not in archive.namelist():
        raise KeyError(name)
    if sum(member.file_size for member in archive.infolist()) > 4 * MOST_BYTES:  # with the optimisers' state
        raise ValueError(f"it holds over {4 * MOST_BYTES:,} bytes")
    return archive.read(name)


def _stored(value: Any) -> Any:
    if isinstance(value, dict) and ":serialized:" in value:
        return read_pickle(base64.b64decode(value[":serialized:"]))
    return value


def _by_part(observations: Any) -> dict[str, np.ndarray]:
    parts = observations if isinstance(observations, dict) else observations.items or {"observation": observations}
    return {name: as_array(part) for name, part in parts.items()}


def _space(space: Call) -> SavedSpace:
    kind, saved = space.name.rpartition(".")[2], as_table(space)
    shape = tuple(int(as_array(side)) for side in saved["_shape"] or ())
    if kind == "Box":
        return SavedSpace(kind, shape, low=as_array(saved["low"]), high=as_array(saved["high"]))
    sizes = {"Discrete": "n", "MultiDiscrete": "nvec"}.get(kind)
    return SavedSpace(kind, shape, tuple(as_array(saved[sizes]).ravel().tolist()) if sizes else ())


def _tensors(data: bytes) -> dict[str, Tensor]:
    """The tensors of floats in what `torch.save` wrote: a zip of a pickle, and a file for each tensor's memory."""
    tensors, total = {}, 0
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        folder = "".join(archive.namelist()[:1]).partition("/")[0]
        saved = read_pickle(_member(archive, f"{folder}/data.pkl"))
        for name, value in (saved.items if isinstance(saved, Call) else saved).items():
            if isinstance(value, Call) and value.name.endswith("_rebuild_parameter"):
                value = value.args[0]
            match value:
                case Call(args=(Call(args=(_, Call(name=kind), str(key), *_)), start, shape, strides, *_)):
                    if kind not in _STORAGES:
                        continue
                    memory = np.frombuffer(_member(archive, f"{folder}/data/{key}"), _STORAGES[kind])
                    view = torch.from_numpy(memory.astype(np.float32)).as_strided(shape, strides, start)
                    if (total := total + 4 * max(view.numel(), len(memory))) > MOST_BYTES:
                        raise ValueError(f"its weights take over {MOST_BYTES:,} bytes")
                    tensors[name] = view
    return tensors

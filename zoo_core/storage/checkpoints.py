"""Checkpoints: a zip of `state.json` and raw arrays, each with a checksum. Nothing in one is pickled."""

import errno
import io
import json
import logging
import math
import struct
import zipfile
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from zoo_core.api import InputError, RunError
from zoo_core.storage.files import FORMAT_VERSION, atomic_write, check_format

_log = logging.getLogger("zoo")
_CHUNK_BYTES = 1 << 22
_MAP_FROM_BYTES = 1 << 24
_DAMAGE = (zipfile.BadZipFile, KeyError, ValueError, EOFError, OSError, RuntimeError, struct.error)


class Checkpoints:
    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def paths(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.directory.glob("step-" + "[0-9]" * 12 + ".zip"))

    def path_of(self, step: int) -> Path:
        return self.directory / f"step-{step:012d}.zip"

    def save(self, step: int, state: Mapping[str, Any] | bytes, keep: int | str) -> None:
        self.directory.mkdir(exist_ok=True)
        write_state(self.path_of(step), state)
        for old in self.paths()[:-keep] if isinstance(keep, int) else ():
            old.unlink()

    def load_latest(self) -> dict[str, Any] | None:
        """The newest sound checkpoint, or None if there never was one. Newer, damaged ones are set aside."""
        damaged: list[Path] = []
        for path in reversed(self.paths()):
            try:
                state = _read_patiently(path)
            except _DAMAGE as error:
                _log.warning(f"The checkpoint {path} is damaged ({error}). Trying the one before it.")
                damaged.append(path)
                continue
            for bad in damaged:
                bad.replace(bad.with_suffix(".damaged"))
            return state
        if damaged:
            raise InputError(
                f"Every checkpoint in {self.directory} is damaged. Restore one from a copy, or begin a new run from "
                "its policy with `zoo train --init-from`."
            )
        return None


def _read_patiently(path: Path) -> dict[str, Any]:
    """Raises one of `_DAMAGE` only if the file was read without trouble, twice, and its contents are wrong."""
    for attempts_left in (1, 0):
        try:
            return read_state(path)
        except _DAMAGE as error:
            if attempts_left:
                continue
            # zipfile reports some failed reads as a bad file. EINVAL is a seek to where a damaged offset points.
            for cause in (error, error.__context__):
                if isinstance(cause, OSError) and cause.errno != errno.EINVAL:
                    raise RunError(
                        f"Could not read {path}: {cause.strerror or cause}. Nothing was changed: resume again once it "
                        "can be read, or move it away to resume from the one before."
                    ) from error
            raise
    raise AssertionError


def write_state(path: Path, state: Mapping[str, Any] | bytes) -> None:
    with atomic_write(path) as file:
        file.write(state) if isinstance(state, bytes) else _write(file, state)


def state_as_bytes(state: Mapping[str, Any]) -> bytes:
    """A checkpoint in memory, which further training leaves unchanged."""
    _write(file := io.BytesIO(), state)
    return file.getvalue()


def _write(file: IO[bytes], state: Mapping[str, Any]) -> None:
    arrays: list[np.ndarray] = []
    document = json.dumps({"format": FORMAT_VERSION, "state": _encode(state, arrays, "state")})
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo("state.json"), document)
        for index, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{index}.bin"), "w", force_zip64=True) as member:
                # A few rows at a time, so that even a strided replay buffer is never copied whole.
                rows = np.atleast_1d(array)
                count = max(1, _CHUNK_BYTES // max(1, rows[:1].nbytes))
                for start in range(0, len(rows), count):
                    member.write(np.ascontiguousarray(rows[start : start + count]).reshape(-1).view(np.uint8).data)


def check_state(state: Mapping[str, Any]) -> int:
    """Refuse now what would fail at the first checkpoint. Gives the bytes of its arrays."""
    arrays: list[np.ndarray] = []
    try:
        _encode(state, arrays, "state")
    except RunError as error:
        raise InputError(str(error)) from error
    return sum(array.nbytes for array in arrays)


def read_state(path: Path) -> dict[str, Any]:
    with zipfile.ZipFile(path) as archive:
        document = json.loads(archive.read("state.json"))
        check_format(document["format"], path)
        return _decode(document["state"], archive)


def _encode(value: Any, arrays: list[np.ndarray], where: str) -> Any:
    if isinstance(value, torch.Tensor):
        return {"tensor": _encode(value.numpy(force=True), arrays, where)}
    if isinstance(value, np.generic) and not isinstance(value, str):
        return {"scalar": [value.dtype.str, value.item()]}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        arrays.append(value)
        return {"array": [len(arrays) - 1, value.dtype.str, value.shape]}
    if isinstance(value, Mapping):
        return {"dict": [[_encode(k, arrays, where), _encode(v, arrays, f"{where}.{k}")] for k, v in value.items()]}
    if isinstance(value, list | tuple):
        items = [_encode(item, arrays, where) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, deque):
        return {"deque": [_encode(list(value), arrays, where), value.maxlen]}
    if isinstance(value, bytes):
        return {"bytes": _encode(np.frombuffer(value, np.uint8), arrays, where)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise RunError(
        f"A checkpoint cannot hold the {type(value).__name__} at {where}. Make state_dict() give only numbers, text, "
        "bytes, arrays, tensors, and lists, tuples, deques and dicts of them."
    )


def _decode(data: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(data, list):
        return [_decode(item, archive) for item in data]
    if not isinstance(data, dict):
        return data
    ((kind, body),) = data.items()
    match kind:
        case "dict":
            return {_decode(key, archive): _decode(value, archive) for key, value in body}
        case "tuple":
            return tuple(_decode(body, archive))
        case "deque":
            return deque(_decode(body[0], archive), body[1])
        case "tensor":
            return torch.from_numpy(_decode(body, archive))
        case "bytes":
            return _decode(body, archive).tobytes()
        case "scalar":
            return np.dtype(body[0]).type(body[1])
    return _read_array(archive, f"{body[0]}.bin", np.dtype(body[1]), tuple(body[2]))


def _read_array(archive: zipfile.ZipFile, name: str, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    entry = archive.getinfo(name)
    if dtype.hasobject or entry.compress_type or entry.file_size != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"{name} is not the array that it should be")
    if entry.file_size < _MAP_FROM_BYTES:
        return np.frombuffer(archive.read(entry), dtype).reshape(shape).copy()
    with archive.open(entry) as member:
        while member.read(_CHUNK_BYTES):  # reading to the end verifies the checksum
            pass
    # Mapped, so that restoring a large buffer does not hold it in memory twice.
    with open(str(archive.filename), "rb") as file:
        file.seek(entry.header_offset + 26)
        offset = entry.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
        return np.asarray(np.memmap(file, dtype, "c", offset, shape))

"""Arrays that workers reach by name, so that a message carries the name and not the bytes."""

from __future__ import annotations

import mmap
import os
import sys
import tempfile
import uuid
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from zoo_core.api import RunError

if TYPE_CHECKING:
    from numpy import dtype as np_dtype
    from numpy import ndarray

_reachable: dict[str, ndarray] = {}


@dataclass(frozen=True)
class ArrayHandle:
    name: str = field(default_factory=lambda: f"zoo-{uuid.uuid4().hex}")

    def get(self) -> ndarray:
        try:
            return _reachable[self.name]
        except KeyError:
            raise RunError("A published array was used outside its executor, or after that was closed.") from None

    def bind(self, array: ndarray, *, writable: bool = False) -> None:
        """Make `get` give this array in this process."""
        _reachable[self.name] = view = array.view()
        view.flags.writeable = writable

    def release(self) -> None:
        _reachable.pop(self.name, None)


@dataclass(frozen=True)
class Broadcast:
    """An array for some calls to read. Its room is given back once the driver drops this object."""

    handle: ArrayHandle
    reference: Any = None
    """Where a cluster keeps it."""


@dataclass(frozen=True)
class Segment:
    """Shared memory with no name in any file system: it goes with its last user, however that one ends."""

    handle: ArrayHandle
    shape: tuple[int, ...]
    dtype: np_dtype
    size: int
    writable: bool

    def create(self) -> int | None:
        """The descriptor that carries the memory to workers. Windows needs none: it finds the memory by name."""
        if sys.platform == "win32":
            return None
        if hasattr(os, "memfd_create"):
            descriptor = os.memfd_create(self.handle.name)
        else:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
        os.ftruncate(descriptor, max(self.size, 1))
        return descriptor

    def attach(self, descriptor: int | None) -> ndarray:
        """Map the memory and bind the handle to it; gives a writable view."""
        import numpy as np

        if sys.platform == "win32":
            memory = mmap.mmap(-1, max(self.size, 1), tagname=self.handle.name)
        else:
            assert descriptor is not None
            memory = mmap.mmap(descriptor, max(self.size, 1))
        array: ndarray = np.ndarray(self.shape, self.dtype, memory)
        self.handle.bind(array, writable=self.writable)
        return array

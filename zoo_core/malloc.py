"""What glibc's allocator does with freed memory. Other C libraries are left as they are."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_LARGEST_KEPT_BLOCK, _MOST_KEPT = 32 << 20, 256 << 20


def keep_freed_memory() -> None:
    """Fresh pages are faulted in one by one, which takes a good part of a convolution's time."""
    if libc := _glibc():
        libc.mallopt(_MMAP_THRESHOLD, _LARGEST_KEPT_BLOCK)
        libc.mallopt(_TRIM_THRESHOLD, _MOST_KEPT)


def release_freed_memory() -> None:
    """Before allocating much in other sizes, which would not fit the gaps."""
    if libc := _glibc():
        libc.malloc_trim(0)


def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None

"""Stops the C library from giving the memory of each batch of images back, only to ask for it again."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_LARGEST_KEPT_BLOCK, _MOST_KEPT = 32 << 20, 256 << 20


def keep_freed_memory() -> None:
    """Fresh pages are faulted in one by one, which takes a good part of a convolution's time. For glibc only."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, _LARGEST_KEPT_BLOCK)
        mallopt(_TRIM_THRESHOLD, _MOST_KEPT)

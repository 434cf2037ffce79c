"""Machine code kept on disk between runs. Everything works without it, only slower."""

from typing import TYPE_CHECKING

from zoo_core.lazy import lazy_names

if TYPE_CHECKING:
    from zoo_core.caching.kernels import njit

__all__ = ["njit"]

__getattr__ = lazy_names(__name__, {"njit": "kernels"})

"""numba functions whose machine code is kept in our store.

numba's own cache fails at import where nothing is writable, fails on a damaged file, and misses a change to a
function that is called from another file. This one uses numba's private names, which `tests/caching` watches.
"""

import logging
import pickle
import sys
from collections.abc import Callable
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import config, serialize, sigutils
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys

from zoo_core.caching import store
from zoo_core.caching.fingerprints import describe

_log = logging.getLogger("zoo")
_SETTINGS = ("BOUNDSCHECK", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "USING_SVML", "DEBUGINFO_DEFAULT")


def njit(*, cache: bool = True, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit(**options)`, with a cache that is only slower when it is damaged or cannot be written."""

    def decorate(function: Callable[..., Any]) -> Any:
        kernel: Any = numba.njit(**{"no_cfunc_wrapper": True, **options})(function)  # quicker to compile
        if cache and kernel is not function:  # NUMBA_DISABLE_JIT leaves it as it is
            kernel._cache = _Cache(kernel)
        return kernel

    return decorate


def in_place(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`njit` for a kernel that makes no array. With no references to count, it compiles and runs sooner."""
    return njit(_nrt=False, **options)


def inner(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`in_place` for a function that only other kernels call. It is cached as a part of them."""
    return in_place(cache=False, no_cpython_wrapper=True, **options)


class _Cache(NullCache):
    def __init__(self, kernel: Any) -> None:
        self._kernel, self._name = kernel, kernel.py_func.__qualname__
        self._keys: dict[Any, str] = {}

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            key = self._keys[sig] = self._key(sig, target_context)
            # The linker goes by name alone, and would take one version of a function for another.
            self._kernel.py_func.__qualname__ = f"{self._name}_{key[:12]}"
            if (stored := store.read(key)) is None:
                return None
            rtsys.initialize(target_context)  # The rest of numba's compiler, which is slow to import, is not needed.
            return CompileResult._rebuild(target_context, *pickle.loads(stored))
        except Exception as error:
            _log.debug("%s is compiled without the cache: %s", self._name, error)
            return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        # "Dynamic globals" are addresses in this process.
        if sig in self._keys and not cres.lifted and not cres.library.has_dynamic_globals:
            store.write(self._keys[sig], serialize.dumps(cres._reduce()))

    def _key(self, sig: Any, target_context: Any) -> str:
        versions = sys.version, np.__version__, numba.__version__, llvmlite.__version__
        settings = [str(getattr(config, name)) for name in _SETTINGS]
        processor = target_context.codegen().magic_tuple()
        function = self._kernel.py_func.__module__, self._name, describe(self._kernel, [])
        arguments = describe(sigutils.normalize_signature(sig), [])
        return store.key_of(function, arguments, versions, settings, processor)

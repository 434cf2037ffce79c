"""The processor that code is generated for."""

from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm


@dataclass(frozen=True)
class Target:
    """`triple`, `cpu` and `features` are LLVM's names. Kernels are tiled for `registers` vectors of `vector_bytes`."""

    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int

    @property
    def lanes(self) -> int:
        """How many float32 numbers a vector holds."""
        return self.vector_bytes // 4


@cache
def host() -> Target:
    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    if features.get("avx512f"):
        vectors = 64, 32
    elif features.get("avx"):
        vectors = 32, 16
    else:
        vectors = 16, 32 if triple.startswith(("aarch64", "arm64")) else 16
    return Target(triple, llvm.get_host_cpu_name(), features.flatten(), *vectors)

"""Every use of a private name of numba. `tests/accel/test_bursts.py` fails when one moves."""

from typing import Any

import numpy as np


def entry_point(kernel: Any, args: tuple[Any, ...]) -> int:
    """The address of `i32 (ptr result, ptr error, *flat_arguments)`, which gives a positive status if it raises."""
    signature = tuple(map(kernel.typeof_pyval, args))
    kernel.compile(signature)
    compiled = kernel.overloads[signature]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def array_fields(array: np.ndarray, data: str) -> list[str]:
    """The LLVM arguments that stand for an array which numba does not own."""
    sizes = [f"i64 {number}" for number in (array.size, array.itemsize, *array.shape, *array.strides)]
    return ["ptr null", "ptr null", *sizes[:2], f"ptr {data}", *sizes[2:]]

"""The usual call of a trace as one generated function, since loops over its arguments take longer than it runs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

MISS = object()
"""What a shortcut gives for a call that it is not for."""


def no_shortcut(args: tuple[Any, ...]) -> Any:
    return MISS


def shortcut(
    example: tuple[Any, ...], inputs: Sequence[np.ndarray], ready: Callable[[], bool], finish: Callable[[], Any]
) -> Callable[[tuple[Any, ...]], Any]:
    """For arguments like `example`, if `ready()`: copy them to `inputs` and give `finish()`.

    The source holds only our templates and numbered names.
    """
    if not example or not all(arg is None or type(arg) is np.ndarray or isinstance(arg, np.generic) for arg in example):
        return no_shortcut
    scope: dict[str, Any] = {"MISS": MISS, "ready": ready, "finish": finish}
    tests, copies, buffers = [], [], iter(inputs)
    for n, arg in enumerate(example):
        if arg is None:
            tests.append(f"a{n} is None")
            continue
        scope |= {f"type{n}": type(arg), f"shape{n}": arg.shape, f"dtype{n}": arg.dtype, f"input{n}": next(buffers)}
        tests.append(f"type(a{n}) is type{n} and a{n}.shape == shape{n} and a{n}.dtype is dtype{n}")
        copies += [f"input{n}[...] = a{n}"] if arg.size else []
    lines = [
        f"if len(args) != {len(example)}: return MISS",
        "".join(f"a{n}, " for n in range(len(example))) + "= args",
        f"if not ({' and '.join(tests)} and ready()): return MISS",
        *copies,
        "return finish()",
    ]
    exec("def call(args):\n " + "\n ".join(lines), scope)
    return scope["call"]

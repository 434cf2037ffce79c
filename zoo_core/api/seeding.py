"""Independent seeds from one, and the global random state that some environments draw on."""

import contextlib
import hashlib
import random
import sys
from collections.abc import Iterator, Mapping
from typing import Any


def derive_seed(*path: int | str) -> int:
    """A seed that depends only on `path`. It is below 2**31, which every simulator accepts."""
    digest = hashlib.blake2b("/".join(map(str, path)).encode(), digest_size=4).digest()
    return int.from_bytes(digest, "little") >> 1


def seed_globals(seed: int) -> None:
    import numpy as np

    random.seed(seed)
    np.random.seed(seed)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)


def global_state() -> dict[str, Any]:
    import numpy as np
    import torch

    state = {"python": random.getstate(), "numpy": np.random.get_state(), "torch": torch.get_rng_state()}
    return state | {name: device.get_rng_state(index) for name, (device, index) in _accelerators().items()}


def set_global_state(state: Mapping[str, Any]) -> None:
    import numpy as np
    import torch

    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"].clone())
    for name, (device, index) in _accelerators().items():
        if name in state:
            device.set_rng_state(state[name].clone(), index)


def _accelerators() -> dict[str, tuple[Any, int]]:
    """Each has a generator of its own, which `torch.manual_seed` seeds too."""
    import torch

    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    found: dict[str, tuple[Any, int]] = {f"cuda:{index}": (torch.cuda, index) for index in gpus}
    return found | ({"mps": (torch.mps, 0)} if torch.backends.mps.is_available() else {})


@contextlib.contextmanager
def separate_globals(seed: int) -> Iterator[None]:
    """Run a block on its own global random state, so that it changes nothing that follows."""
    state = global_state()
    seed_globals(seed)
    try:
        yield
    finally:
        set_global_state(state)

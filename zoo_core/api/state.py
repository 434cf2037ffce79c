"""Saving and restoring an object's attributes, so that no class writes that code itself."""

from collections.abc import Mapping
from typing import Any, ClassVar


class Stateful:
    """Name in `saved` the attributes that change while training.

    Each may be anything with `state_dict` and `load_state_dict`, a NumPy generator, an array or a tensor (restored in
    place), or plain data: numbers, text, None, and lists and dicts of these and of arrays.
    """

    saved: ClassVar[tuple[str, ...]] = ()

    def state_dict(self) -> dict[str, Any]:
        """The state, which shares memory with the live object: write it out before training goes on."""
        return {name: _state_of(getattr(self, name)) for name in self.saved}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name in self.saved:
            current, value = getattr(self, name), state[name]
            if hasattr(current, "load_state_dict"):
                current.load_state_dict(value)
            elif hasattr(current, "bit_generator"):
                current.bit_generator.state = value
            elif getattr(current, "ndim", 0) and current.shape == getattr(value, "shape", None):
                current[...] = value
            elif hasattr(current, "copy_"):
                current.data.copy_(value)
            else:
                setattr(self, name, value)


def _state_of(value: Any) -> Any:
    if hasattr(value, "state_dict"):
        return value.state_dict()
    if hasattr(value, "bit_generator"):
        return value.bit_generator.state
    return value

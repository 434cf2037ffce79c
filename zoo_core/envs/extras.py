"""Writes the extra fields that come from environments."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, get_args

import numpy as np

from zoo_core.api import Extra, InputError, RunError
from zoo_core.api.layouts import WorldView, extra_arrays
from zoo_core.envs.access import EnvHandle


class ExtraRecorder:
    """Holds the arrays of `VectorEnv.extras`."""

    def __init__(self, fields: Mapping[str, Extra], rows: int, views: Collection[str] = ()) -> None:
        """`views` are the sources that show a whole world, if this is one."""
        self._of_world = {name: field for name, field in fields.items() if field.source in get_args(WorldView)}
        for name in (name for name, field in self._of_world.items() if field.source not in views):
            raise InputError(f"The extra field {name!r} needs a multi-agent environment. Check `context.world` first.")
        self.arrays = extra_arrays(fields, rows)
        self._fields = fields
        read = {name: field for name, field in fields.items() if field.source in ("info", "env")}
        self._before = {name: field for name, field in read.items() if field.before_step}
        self._after = {name: field for name, field in read.items() if not field.before_step}

    def begin(self, row: int, info: Mapping[str, Any], env: EnvHandle, **identity: int) -> None:
        """Record the first observation of an episode, with its `copy`, `episode` and `agent`."""
        for name, field in self._fields.items():
            if field.source in identity:
                self.arrays[name][row] = identity[field.source]
        self._write(self._before, row, info, env)

    def step(self, row: int, info: Mapping[str, Any], env: EnvHandle, final: bool) -> None:
        self._write(self._after, row, info, env)
        if not final:
            self._write(self._before, row, info, env)

    def show_world(self, row: int, view: Callable[[str], np.ndarray] | None, before_step: bool) -> None:
        """`view` gives the world as it is now, by source. With None, the fields are blank."""
        for name, field in self._of_world.items():
            if field.before_step == before_step:
                self.arrays[name][row] = 0 if view is None else view(field.source)

    def state_dict(self, rows: int | slice) -> dict[str, Any]:
        """The values that go with the observations now shown. A snapshot could not bring those back."""
        before = [name for name, field in self._fields.items() if field.before_step]
        return {"extras": {name: np.array(self.arrays[name][rows]) for name in before}}

    def load_state_dict(self, rows: int | slice, state: Mapping[str, Any]) -> None:
        for name, values in state.get("extras", {}).items():
            if name in self.arrays:
                self.arrays[name][rows] = values

    def _write(self, fields: Mapping[str, Extra], row: int, info: Mapping[str, Any], env: EnvHandle) -> None:
        for name, field in fields.items():
            key, array = field.key or name, self.arrays[name]
            if field.source == "env":
                value = found() if callable(found := env.get(key)) else found
            elif key in info:
                value = info[key]
            elif field.default is not None:
                value = np.full(field.shape, field.default)
            else:
                raise RunError(
                    f"The extra field {name!r} needs info[{key!r}], but the environment gave only {list(info)}. "
                    f"Give it from every step{' and reset' * field.before_step}, or declare the field with a default."
                )
            if not _store(value, array[row : row + 1]):
                raise RunError(
                    f"The extra field {name!r} is {field.dtype} of shape {field.shape}, but the environment gave "
                    f"{value!r:.200}. Declare the shape and the dtype that it gives."
                )


def _store(value: Any, target: np.ndarray) -> bool:
    """Whether the value fits. NumPy alone would broadcast a wrong shape, and round a fraction into an integer."""
    try:
        value = np.asarray(value)
    except ValueError:
        return False
    if value.shape != target.shape[1:] or value.dtype.kind not in "biuf":
        return False
    target[0] = value
    return target.dtype.kind == "f" or target.dtype == value.dtype or bool((target == value).all())

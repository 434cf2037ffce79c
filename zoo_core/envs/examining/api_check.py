"""Checks the form of what an environment's `reset` and `step` return, while it is being examined."""

from typing import Any

import gymnasium
import numpy as np

from zoo_core.api import InputError
from zoo_core.envs.gymnasium_factory import old_api_error
from zoo_core.envs.wrappers import MASK


class ApiCheck(gymnasium.Wrapper):
    """Names the old gym API for what it is, before it turns into an unpacking error."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        try:
            result = self.env.reset(seed=seed)
        except TypeError as error:
            if "unexpected keyword argument" in str(error):
                raise old_api_error("takes no seed or no options in reset()") from error
            raise
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise old_api_error("does not return (observation, info) from reset()")
        self._masked = result[1].get(MASK) is not None or (isinstance(result[0], dict) and MASK in result[0])
        return result

    def step(self, action: Any) -> Any:
        try:
            result: Any = self.env.step(action)
        except ValueError as error:
            if "expected 5, got 4" in str(error):  # one of Gymnasium's own wrappers met it first
                raise old_api_error("returns four values from step()") from error
            raise
        if len(result) != 5:
            raise old_api_error(f"returns {'four' if len(result) == 4 else len(result)} values from step()")
        if np.ndim(result[1]):
            raise InputError(f"The environment's reward has shape {np.shape(result[1])}. Return a single float.")
        if not self._masked and result[4] and result[4].get(MASK) is not None:
            raise InputError(f"The environment gives an {MASK} from step() but not from reset(). Give it from both.")
        return result

"""A Gymnasium wrapper, or any function from an environment to an environment, as a link of a chain."""

from typing import Any

import gymnasium

from zoo_core.api import InputError, Preprocessor, ZooError
from zoo_core.registry import references


class PlainWrapper(Preprocessor):
    target: Any
    arguments: dict[str, Any]

    def wrap(self, env: gymnasium.Env, *, training: bool) -> gymnasium.Env:
        name = references.short_name(self.target)
        try:
            wrapped = self.target(env, **self.arguments)
        except ZooError:
            raise
        except Exception as error:
            raise InputError(
                f"{name} could not wrap the environment: {type(error).__name__}: {str(error).rstrip('.')}. It is "
                f"called with the environment and its keyword arguments, which are written as {name}(key=value)."
            ) from error
        if not isinstance(wrapped, gymnasium.Env):
            raise InputError(
                f"{name} gave a {type(wrapped).__name__}. A wrapper must give a gymnasium.Env, and a preprocessor "
                "must subclass zoo_core.api.Preprocessor."
            )
        return wrapped

"""The part of an algorithm that acts, and all that is saved in a policy file."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from zoo_core.api.config import Config
from zoo_core.api.errors import InputError
from zoo_core.api.layouts import Extra, Spaces


class Policy(nn.Module):
    """The part of an algorithm that acts, and all that a policy file holds.

    It is built from the config and the spaces alone. Whatever else acting needs, such as a normaliser's statistics,
    must be a parameter or a buffer.
    """

    state_size: int = 0
    """The width of the recurrent state, which starts each episode as zeros."""

    value_unit: float | None = 1.0
    """How much reward one unit of its value estimates stands for, or None if that is unknown. A policy file keeps it.
    """

    def __init__(self, config: Any, spaces: Spaces) -> None:
        super().__init__()
        self.spaces = spaces
        self._fields_of_config = config.extra_fields() if isinstance(config, Config) else {}

    def forward(
        self, observations: Tensor, masks: Tensor | None, state: Tensor, noise: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return the [rows, width] actions and the next recurrent state. If `noise` is None, take the best actions.

        This is traced and compiled, so it must draw no random numbers and must not branch on a tensor's values.
        """
        raise NotImplementedError(f"{type(self).__name__} must define forward(observations, masks, state, noise)")

    def extra_fields(self) -> Mapping[str, Extra]:
        """Return the fields that a collector is to record in `Rollout.extras`, by name. It asks only once."""
        return dict(self._fields_of_config)

    def forward_with_extras(
        self, observations: Tensor, masks: Tensor | None, state: Tensor, noise: Tensor | None
    ) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """Do as `forward` does, and also return the [rows, ...] extra fields whose source is `policy`.

        If the policy declares any such field, collectors call this in place of `forward`.
        """
        raise InputError(
            f"{type(self).__name__} declares extra fields from the policy. Define forward_with_extras() to give them."
        )

    def draw_noise(self, rng: np.random.Generator, steps: int, rows: int) -> np.ndarray:
        """Return the float32 [steps, rows, ...] random numbers that `forward` explores with.

        By default these are Gumbel noise for each discrete option, then standard normal noise for each real number.
        """
        layout = self.spaces.action
        if not layout.choices:
            return rng.standard_normal((steps, rows, layout.continuous)).astype(np.float32)
        noise = np.empty((steps, rows, layout.options + layout.continuous), np.float32)
        noise[..., : layout.options] = rng.gumbel(size=(steps, rows, layout.options))
        if layout.continuous:
            noise[..., layout.options :] = rng.standard_normal((steps, rows, layout.continuous))
        return noise

    def evaluation_options(self) -> Sequence[Mapping[str, Any]]:
        """Return `reset` options, such as held-out tasks, for evaluation episodes to take in turn. All are played."""
        return ()

    def inspect_probabilities(self, observations: Tensor, masks: Tensor | None, state: Tensor) -> Tensor | None:
        """For `Agent.probabilities`: the [rows, options] chances of the discrete options when exploring."""
        return None

    def inspect_q_values(
        self, observations: Tensor, masks: Tensor | None, state: Tensor, actions: Tensor | None
    ) -> Tensor | None:
        """For `Agent.q_values`: the [rows, options] values, or the [rows] values of the given continuous `actions`."""
        return None

    def inspect_values(self, observations: Tensor, masks: Tensor | None, state: Tensor) -> Tensor | None:
        """For `Agent.value`: the [rows] state values. By default, the Q value of the action that `forward` takes."""
        layout = self.spaces.action
        actions = self(observations, masks, state, None)[0]
        values = self.inspect_q_values(observations, masks, state, actions if layout.continuous else None)
        if values is None or layout.continuous:
            return values
        if layout.masked and masks is None:
            raise InputError("This policy's value is that of its best allowed action. Pass the info with the mask.")
        return values.gather(1, actions).squeeze(1) if layout.kind == "discrete" else None

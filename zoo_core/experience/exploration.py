"""Exploration that is correlated in time, and a warm-up of uniform actions, for any policy with the default noise."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo_core.api import Extra, InputError, Policy, Stateful, require_memory
from zoo_core.experience.noise_config import NoiseConfig
from zoo_core.nets import ActionDistribution

_WHITE_BLOCK = 64
_BYTES_A_NUMBER = 32  # the noise, its spectrum and their copies


def colored(white: np.ndarray, beta: float) -> np.ndarray:
    """Filter normal noise along its first axis, so that its power falls as 1 / f^beta (Eberhard et al. 2023).

    The filter has unit energy, so each number is still exactly standard normal.
    """
    steps = len(white)
    gains = np.maximum(np.abs(np.fft.fftfreq(steps)), 1 / steps) ** (-beta / 2)
    gains /= np.sqrt(np.mean(gains**2))
    return np.fft.irfft(np.fft.rfft(white.T) * gains[: steps // 2 + 1], steps).T


class Exploration(Stateful):
    """Give `self.policy` to the collector, and name this object in `saved`.

    The first `random_steps` transitions have uniform actions. The noise is drawn in blocks that follow from a seed and
    their number, so the position is all that there is to save.
    """

    saved = ("position",)

    def __init__(self, config: NoiseConfig, policy: Policy, rng: np.random.Generator, random_steps: int = 0) -> None:
        self._beta, self._random_steps = getattr(config, "noise_beta", 0.0), random_steps
        if self._beta and not policy.spaces.action.continuous:
            raise InputError("`noise_beta` is for real-valued actions, and this environment has none. Leave it at 0.")
        self._length = config.noise_steps if self._beta else _WHITE_BLOCK
        self._own, self._seed = policy, int(rng.integers(2**63))
        self._number, self._block = -1, np.empty(0)
        self.position = 0
        """The steps of each row that noise has been drawn for."""
        self.policy: Policy = _Exploring(policy, self, random_steps > 0) if self._beta or random_steps else policy

    def _take(self, steps: int, rows: int) -> np.ndarray:
        pieces = []
        while steps:
            number, start = divmod(self.position, self._length)
            if number != self._number:
                self._number, self._block = number, self._draw_block(number, rows)
            pieces.append(piece := self._block[start : start + steps])
            self.position, steps = self.position + len(piece), steps - len(piece)
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def _draw_block(self, number: int, rows: int) -> np.ndarray:
        layout, length = self._own.spaces.action, self._length
        shape = (length, rows, layout.options + layout.continuous)
        if self._beta:
            require_memory(_BYTES_A_NUMBER * length * rows * shape[2], "The exploring noise", "Lower `noise_steps`.")
        noise = np.array(self._own.draw_noise(np.random.default_rng([self._seed, number]), length, rows), np.float32)
        if noise.shape != shape:
            raise InputError(
                f"{type(self._own).__name__} draws noise of its own kind. Set noise_beta=0 and random_steps=0."
            )
        reals = noise[..., layout.options :]
        if self._beta:
            reals[...] = colored(reals, self._beta)
        if not self._random_steps:
            return noise
        uniform = (number * length + np.arange(length)) * rows < self._random_steps
        # The normal's own distribution function makes it uniform, and keeps its correlation.
        reals[uniform] = torch.erf(torch.from_numpy(reals[uniform]) * 0.5**0.5).numpy()
        flags = np.broadcast_to(uniform[:, None, None], (length, rows, 1))
        return np.concatenate([noise, flags], 2, dtype=np.float32)


class _Exploring(Policy):
    """With a warm-up, the noise has one more column, which flags the steps in which the rest is a uniform action."""

    def __init__(self, inner: Policy, exploration: Exploration, warms_up: bool) -> None:
        super().__init__(None, inner.spaces)
        self.inner, self.state_size = inner, inner.state_size
        self._exploration, self._warms_up = exploration, warms_up

    def forward(
        self, observations: Tensor, masks: Tensor | None, state: Tensor, noise: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        return self._act(self.inner, observations, masks, state, noise)

    def forward_with_extras(
        self, observations: Tensor, masks: Tensor | None, state: Tensor, noise: Tensor | None
    ) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        return self._act(self.inner.forward_with_extras, observations, masks, state, noise)

    def extra_fields(self) -> Mapping[str, Extra]:
        return self.inner.extra_fields()

    def draw_noise(self, rng: np.random.Generator, steps: int, rows: int) -> np.ndarray:
        return self._exploration._take(steps, rows)

    def _act(self, act: Any, observations: Tensor, masks: Tensor | None, state: Tensor, noise: Tensor | None) -> Any:
        if noise is None or not self._warms_up:
            return act(observations, masks, state, noise)
        noise, flags = noise[:, :-1], noise[:, -1:]
        actions, *rest = act(observations, masks, state, noise)
        flat = ActionDistribution(self.spaces.action, torch.zeros_like(noise), noise.new_zeros(1), masks)
        return torch.where(flags > 0, flat.sample(noise), actions), *rest

"""A user's own batch as a `VectorEnv`."""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zoo_core.api import EnvCall, Episode, InputError, RunError, Spaces
from zoo_core.api.seeding import derive_seed
from zoo_core.envs.actions import ActionCodec
from zoo_core.envs.batched.native import NativeVectorEnv
from zoo_core.envs.batched.rows import info_values, step_arrays
from zoo_core.envs.given.batches import Batch, BatchStep
from zoo_core.envs.observations import ObservationCodec
from zoo_core.envs.result_checks import Misfit
from zoo_core.envs.wrappers import MASK

_in_use: "weakref.WeakValueDictionary[int, BatchVectorEnv]" = weakref.WeakValueDictionary()
_LARGEST = float(np.finfo(np.float32).max)


class BatchVectorEnv(NativeVectorEnv):
    """Shows the first `len(indices)` rows. A row that is being reset late is inactive, so nothing is learnt from it."""

    def __init__(
        self,
        batch: Batch,
        name: str,
        observations: ObservationCodec,
        actions: ActionCodec,
        indices: Sequence[int],
        seed: int,
        info_keys: Sequence[str] = (),
    ) -> None:
        if id(batch.inner) in _in_use or getattr(batch.inner, "closed", False) is True:
            raise InputError(
                f"{name} gave a batch that is closed or in use. Make a new one in each call, or pass the batch itself."
            )
        super().__init__(Spaces(observations.layout, actions.layout), indices, seed)
        self._batch, self._name, self._info_keys = batch, name, info_keys
        self._observation_codec, self._action_codec = observations, actions
        self._all = step_arrays(self.spaces, batch.size)
        for key, array in self._all.items():
            setattr(self, key, array[: self.rows])
        self._write_final = observations.writer(self._all["successors"])
        self._floats = observations.floats(self._all["successors"]), observations.floats(self._all["observations"])
        self._actions = np.zeros((batch.size, actions.layout.width), actions.layout.dtype)
        self._choice_starts = np.cumsum(actions.layout.choices) - actions.layout.choices
        self._wanted = np.ones(self.rows, bool)
        self._playing = False
        _in_use[id(batch.inner)] = self

    def reset(self) -> None:
        first = self._indices[0]
        self._begin([derive_seed(self._seed, first + row, "batch", self._steps) for row in range(self.rows)], None)
        self._playing = False

    def play(self, seeds: Sequence[int], options: Sequence[Mapping[str, Any] | None] | None = None) -> None:
        if options and any(each != options[0] for each in options):
            raise InputError(
                "A batch takes the same reset options for all its rows. Pass a single environment instead."
            )
        self._begin([int(seed) for seed in seeds], options[0] if options else None)
        self._playing = True

    def abandon(self) -> list[Episode]:
        episodes = [self._end_episode(row, {}) for row in np.flatnonzero(self._wanted).tolist()]
        self.active[:] = self._wanted[:] = False
        return episodes

    def step(self, actions: np.ndarray) -> list[Episode]:
        counted = self.active.copy()
        self._steps += 1
        self._lengths += counted
        try:
            step = self._batch.advance(self._batch.batched(self._action_codec, self._for_all_rows(actions, counted)))
            self._show(step)
        except Misfit as misfit:
            raise self._fault(misfit) from None
        rewards = np.where(counted, step.rewards[: self.rows], 0)
        self.rewards[:] = rewards
        self._scores += rewards
        np.logical_and(step.terminated[: self.rows], counted, out=self.terminated)
        np.logical_and(step.truncated[: self.rows], counted & ~self.terminated, out=self.truncated)
        np.logical_or(self.terminated, self.truncated, out=self.resets)
        if self._playing:
            self._wanted &= ~self.resets
        self.active[:] = self._wanted & ~self.resets if self._batch.resets_late else self._wanted
        return [
            self._end_episode(row, info_values(step.info_of(row), self._info_keys) if self._info_keys else {})
            for row in np.flatnonzero(self.resets).tolist()
        ]

    def dispatch(self, request: EnvCall) -> list[tuple[int, Any]]:
        raise InputError(f"{request.name!r} cannot be reached in a batch of one's own. Pass a single environment.")

    def close(self) -> None:
        if _in_use.get(id(self._batch.inner)) is self:
            del _in_use[id(self._batch.inner)]
            self._batch.close()

    def _begin(self, seeds: list[int], options: Mapping[str, Any] | None) -> None:
        self._begin_episodes()
        self.active[:] = self._wanted[:] = np.arange(self.rows) < len(seeds)
        spare = [derive_seed(seeds[0], row) for row in range(len(seeds), self._batch.size)]
        nothing = np.zeros(self._batch.size, bool)
        try:
            shown = self._batch.begin(seeds + spare, options)
            self._show(BatchStep(*shown, nothing, nothing, nothing, {}, lambda row: {}))
        except Misfit as misfit:
            raise self._fault(misfit) from None

    def _for_all_rows(self, actions: np.ndarray, counted: np.ndarray) -> np.ndarray:
        """Rows that do not count are stepped too, so they get an action that is allowed."""
        if self.rows == self._batch.size and counted.all():
            return actions
        self._actions.fill(0)
        if self.masks is not None:
            for column, flags in enumerate(np.split(self._all["masks"], self._choice_starts[1:], 1)):
                self._actions[:, column] = flags.argmax(1)
        self._actions[: self.rows][counted] = actions[counted]
        return self._actions

    def _show(self, step: BatchStep) -> None:
        arrays = self._all
        try:
            self._observation_codec.write_rows(arrays["observations"], step.observations)
            arrays["successors"][...] = arrays["observations"]
            for row, final in step.finals.items():
                self._write_final(row, final.observation)
        except ValueError as error:
            raise Misfit(
                f"an observation that does not fit its space: {error}", "Correct the one or the other."
            ) from error
        if not (np.abs(step.rewards) <= _LARGEST).all():
            row = int(np.argmin(np.abs(step.rewards) <= _LARGEST))
            raise Misfit(f"a reward that is NaN or infinite in row {row}", "Look for a division by zero.")
        for floats in self._floats[: 1 + bool(step.finals)]:
            if floats is not None and not np.isfinite(floats).all():
                row = int(np.isfinite(floats).all(1).argmin())
                raise Misfit(f"an observation that is NaN or infinite in row {row}", "Look for a division by zero.")
        if self.masks is not None:
            self._show_masks(step)
        elif step.masks is not None and self.spaces.action.choices:
            raise Misfit(f"an {MASK} from step() but not from reset()", "Give it from both.")

    def _show_masks(self, step: BatchStep) -> None:
        masks, ended = self._all["masks"], step.terminated | step.truncated
        unused = ended if self._batch.resets_late else np.zeros_like(ended)
        masks.fill(True)
        if isinstance(step.masks, np.ndarray) and step.masks.shape == masks.shape and _are_flags(step.masks):
            masks[...] = step.masks
        else:
            for row in range(len(masks)):
                if (mask := None if step.masks is None else step.masks[row]) is None:
                    if not unused[row]:
                        raise Misfit(f"no {MASK} for row {row}", "Give one at every step and reset.")
                    continue
                masks[row] = self._encode_mask(mask)
        empty = ~np.logical_or.reduceat(masks, self._choice_starts, 1).all(1)
        if (empty & ~unused).any():
            raise Misfit(
                f"an {MASK} that allows no action in row {np.argmax(empty & ~unused)}", "Allow one, or end the episode."
            )
        masks[empty] = True
        successor_masks = self._all["successor_masks"]
        successor_masks[...] = masks
        for row, final in step.finals.items():
            successor_masks[row] = True
            if final.mask is not None and not step.terminated[row]:  # a value is bootstrapped from what it allows
                flags = self._encode_mask(final.mask)
                successor_masks[row] = flags if np.logical_or.reduceat(flags, self._choice_starts).all() else True

    def _encode_mask(self, mask: Any) -> np.ndarray:
        try:
            return self._action_codec.encode_mask(mask)
        except ValueError as error:
            raise Misfit(f"a wrong mask: {error}", "Give a flag for each option.") from error

    def _fault(self, misfit: Misfit) -> RunError:
        return RunError(f"The batch {self._name}, at its step {self._steps:,}, gave {misfit}")


def _are_flags(masks: np.ndarray) -> bool:
    """Unlike a mask of 0 and -inf to add to the logits, which a cast would turn into its opposite."""
    return masks.dtype.kind in "bu" or bool((masks == masks.astype(bool)).all())

"""Steps single environments in our own loop, with same-step resets and the true successor kept apart."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import inf, isfinite
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from zoo_core.api import LEARNING_BOUNDARY, EnvCall, Episode, Extra, RunError, VectorEnv
from zoo_core.envs.access import dispatch_to
from zoo_core.envs.actions import ActionCodec
from zoo_core.envs.batched.copies import MAX_LOGGED_ACTIONS, Copy, warn_of_lost
from zoo_core.envs.batched.rows import EncodedRows, info_values, sum_of
from zoo_core.envs.extras import ExtraRecorder
from zoo_core.envs.observations import ObservationCodec
from zoo_core.envs.result_checks import Misfit
from zoo_core.envs.wrappers import MASK

_BOUNDS_EVERY = 256
"""Bounds are looked at only this often. A value beyond them trains as it is, so it earns a warning and no more."""


class LocalVectorEnv(EncodedRows, VectorEnv):
    fixed_arrays = True

    def __init__(
        self,
        copies: Sequence[Copy],
        observations: ObservationCodec,
        actions: ActionCodec,
        info_keys: Sequence[str] = (),
        arrays: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        super().__init__(observations, actions, len(copies), arrays)
        self.copies, self._copies, self._info_keys = len(copies), list(copies), info_keys
        self._running: list[tuple[int, Copy]] = []
        self._auto_reset = True
        self._recorder: ExtraRecorder | None = None
        # Python's own views set one element in a fraction of the time that NumPy takes.
        cells: list[Any] = [array.data for array in (self.rewards, self.terminated, self.truncated, self.resets)]
        self._reward_cells, self._terminated_cells, self._truncated_cells, self._reset_cells = cells
        self._observation_bytes, self._successor_bytes = (
            a.data.cast("B") for a in (self.observations, self.successors)
        )
        self._sum_of_floats = sum_of(self._floats)
        self._until_bounds: float = _BOUNDS_EVERY

    def record_extras(self, fields: Mapping[str, Extra]) -> None:
        self._recorder = ExtraRecorder(fields, self.rows)
        self.extras = self._recorder.arrays

    def dispatch(self, request: EnvCall) -> list[tuple[int, Any]]:
        return dispatch_to(self._copies, request)

    def changes(self) -> list[dict[str, Any]]:
        """What the trainer has changed in each copy."""
        return [copy.handle.state_dict() for copy in self._copies]

    def take_changes(self, changes: Sequence[Mapping[str, Any]]) -> None:
        """Make the `changes()` of a lost worker's copies. Each copy is reset, but nothing is shown."""
        for copy, saved in zip(self._copies, changes, strict=True):
            copy.begin(0)
            copy.load_changes(saved)
            copy.handle.redo()

    def reset(self) -> None:
        self._start(self.rows, auto_reset=True)
        for row, copy in self._running:
            self._begin_episode(row, copy.next_episode)

    def number_episodes(self, last: Sequence[int]) -> None:
        """Count on from these episode numbers, as the replacement of a lost worker must."""
        for copy, number in zip(self._copies, last, strict=True):
            copy.episode = number

    def play(self, seeds: Sequence[int], options: Sequence[Mapping[str, Any] | None] | None = None) -> None:
        self._start(len(seeds), auto_reset=False)
        for row, _ in self._running:
            self._begin_episode(row, partial(self._reset_to, row, int(seeds[row]), options[row] if options else None))

    def abandon(self) -> list[Episode]:
        episodes = [Episode(row, copy.keeper.score, copy.length, {}) for row, copy in self._running]
        self._start(0, auto_reset=False)
        return episodes

    def step(self, actions: np.ndarray, results: Sequence[Any] = ()) -> list[Episode]:
        """With `results`, the copies have taken their steps already, and gave those."""
        if self._flags_set:
            self._clear_flags()
        logged, options = actions.tolist(), self._action_codec.options
        decoded = results or options or self._action_codec.decode(actions)
        rewards, write, masks = self._reward_cells, self._write_successor, self.successor_masks
        recorder, ended = self._recorder, []
        for row, copy in self._running:
            action = logged[row]
            copy.length += 1
            try:
                result = results[row] if results else copy.stepped.step(decoded[action[0] if options else row])
                observation, reward, terminated, truncated, info = copy.check.step(result)
            except Misfit as misfit:
                raise self._fault(row, misfit.what, misfit.remedy) from None
            if copy.bare:
                copy.keeper.score += reward
            if copy.length <= MAX_LOGGED_ACTIONS:
                copy.log.append(action)
            try:
                write(row, observation)
            except (ValueError, TypeError, KeyError, IndexError) as error:
                raise self._misfit(row, error) from error
            rewards[row] = reward
            if masks is not None:
                masks[row] = self._mask(row, info, final=terminated or truncated)
            elif info and MASK in info:
                self._refuse_late_mask(row, info)
            if recorder is not None:
                recorder.step(row, info, copy.handle, terminated or truncated)
            if terminated or truncated or (info and info.get(LEARNING_BOUNDARY)):
                ended.append((row, terminated, truncated, info))
        self._observation_bytes[:] = self._successor_bytes
        if masks is not None:
            self.masks[...] = masks  # type: ignore[index]
        if not isfinite(self._sum_of_floats()):
            for row, _ in self._running:
                self._check_finite(row)
        self._until_bounds -= 1
        if self._until_bounds <= 0 and self._running:
            self._check_bounds(row, observation)
        return self._finish(ended) if ended else []

    def plain_copy(self) -> tuple[Copy, ActionCodec] | None:
        """The copy, if there is but one and a step only stores its reward and its array of floats or one-hot code."""
        space, leaf = self._observation_codec.space, self._observation_codec.leaves[0]
        stored_as_it_is = getattr(self._write_successor, "__self__", None) is self.successors
        floats = isinstance(space, Box) and space.dtype in (np.float32, np.float64) and self._floats is not None
        simple = (floats and stored_as_it_is) or (isinstance(space, Discrete) and leaf.one_hot)
        plain = simple and self.rows == 1 and self.masks is None and self._recorder is None
        return (self._copies[0], self._action_codec) if plain else None

    def before_plain_steps(self) -> None:
        if self._flags_set:
            self._clear_flags()

    def after_plain_steps(self, actions: np.ndarray) -> None:
        """Count the steps that a caller has taken in `plain_copy` by itself, one for each row of `actions`."""
        copy, steps = self._copies[0], len(actions)
        if copy.length < MAX_LOGGED_ACTIONS:
            copy.log += actions.tolist()
            del copy.log[MAX_LOGGED_ACTIONS:]
        self._count_plain_steps(steps)

    def end_plain_episode(self, steps: int, result: tuple[Any, ...]) -> list[Episode]:
        """Count such steps, the last of which gave `result` and ended the episode. No restore needs their actions."""
        self._count_plain_steps(steps)
        return self._finish([(0, result[2], result[3], result[4])])

    def _count_plain_steps(self, steps: int) -> None:
        self._copies[0].length += steps
        self._until_bounds -= steps
        if self._until_bounds <= 0:
            self._check_bounds(0, self.successors[0])

    def state_dict(self) -> dict[str, Any]:
        states = [copy.state_dict(self._action_codec) for copy in self._copies]
        for row, state in enumerate(states):
            state["observation"] = self.observations[row].copy()
            state["mask"] = None if self.masks is None else self.masks[row].copy()
            if self._recorder is not None:
                state |= self._recorder.state_dict(row)
        return {"copies": states}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._start(self.rows, auto_reset=True)
        lost, overlong = [], []
        for (row, copy), saved in zip(self._running, state["copies"], strict=True):
            try:
                restored = self._restore(row, copy, saved)
            except Misfit as misfit:
                raise self._fault(row, misfit.what, misfit.remedy) from None
            copy.handle.redo()
            if not restored:
                self._begin_episode(row, copy.next_episode)
                self.resets[row] = self._flags_set = True
                lost.append(copy.index)
                if "actions" in saved and saved["length"] > MAX_LOGGED_ACTIONS:
                    overlong.append(copy.index)
            elif self._recorder is not None:
                self._recorder.load_state_dict(row, saved)
        warn_of_lost(lost, overlong, f"{MAX_LOGGED_ACTIONS:,} actions")

    def close(self) -> None:
        while self._copies:
            self._copies.pop().close()

    def _restore(self, row: int, copy: Copy, saved: Mapping[str, Any]) -> bool:
        if "layers" in saved:
            copy.load_snapshot(saved)
            self.observations[row] = saved["observation"]
            if self.masks is not None:
                self.masks[row] = saved["mask"]
            return True
        if (result := copy.replay(saved, self._action_codec)) is None:
            return False
        self._show(row, *result)
        return np.array_equal(self.observations[row], saved["observation"])

    def _reset_to(self, row: int, seed: int, options: Mapping[str, Any] | None) -> tuple[Any, Mapping[str, Any]]:
        return self._copies[row].begin(seed, options)

    def _begin_episode(self, row: int, reset: Callable[[], tuple[Any, Mapping[str, Any]]]) -> None:
        try:
            observation, info = reset()
        except Misfit as misfit:
            raise self._fault(row, misfit.what, misfit.remedy) from None
        self._show(row, observation, info)
        if self._recorder is not None:
            copy = self._copies[row]
            self._recorder.begin(row, info, copy.handle, copy=copy.index, episode=copy.episode)

    def _start(self, count: int, auto_reset: bool) -> None:
        self._running, self._auto_reset = list(enumerate(self._copies[:count])), auto_reset
        self.active[:count], self.active[count:] = True, False
        self._clear_flags()

    def _check_finite(self, row: int) -> None:
        if self.rows > 1 or not isfinite(self._sum_of_floats()):
            super()._check_finite(row)

    def _finish(self, ended: list[tuple[int, bool, bool, Mapping[str, Any]]]) -> list[Episode]:
        self._flags_set = True
        episodes = []
        for row, terminated, truncated, info in ended:
            final = terminated or (info and info.get(LEARNING_BOUNDARY))
            (self._terminated_cells if final else self._truncated_cells)[row] = True
            if not (terminated or truncated):
                continue
            copy = self._copies[row]
            self._reset_cells[row] = True
            episodes.append(Episode(row, copy.keeper.score, copy.length, info_values(info, self._info_keys)))
            if self._auto_reset:
                self._begin_episode(row, copy.next_episode)
            else:
                self.active[row] = False
                self._running.remove((row, copy))
        return episodes

    def _refuse_late_mask(self, row: int, info: Mapping[str, Any]) -> None:
        if info[MASK] is not None and self.spaces.action.choices:
            raise self._fault(
                row, f"an {MASK}, though its first reset gave none", "Give one from every reset and step."
            )

    def _check_bounds(self, row: int, observation: Any) -> None:
        copy = self._copies[row]
        if (found := copy.check.out_of_bounds(observation)) is None:
            self._until_bounds = _BOUNDS_EVERY
        else:
            self._until_bounds = inf
            logging.getLogger("zoo").warning(
                f"{self._place(row)} gave an observation of {found}. Clip it, or widen `observation_space`."
            )

    def _place(self, row: int) -> str:
        copy = self._copies[row]
        moment = f"step {copy.length} of its episode" if copy.length else "its reset"
        return f"Environment copy {copy.index} of {copy.name}, at {moment},"

    def _fault(self, row: int, what: str, remedy: str = "Mend the environment.") -> RunError:
        return RunError(f"{self._place(row)} gave {what}. {remedy} `zoo check --env` helps to find such faults.")

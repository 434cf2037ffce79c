"""Steps single environments in our own loop, with same-step resets and the true successor kept apart."""

from collections.abc import Mapping, Sequence
from math import isfinite
from typing import Any

import numpy as np

from zoo_core.api import LEARNING_BOUNDARY, EnvCall, Episode, Extra, RunError, VectorEnv
from zoo_core.envs.access import dispatch_to
from zoo_core.envs.actions import ActionCodec
from zoo_core.envs.batched.copies import MAX_LOGGED_ACTIONS, Copy, warn_of_lost
from zoo_core.envs.batched.rows import EncodedRows, info_values
from zoo_core.envs.extras import ExtraRecorder
from zoo_core.envs.observations import ObservationCodec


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
            self._show_start(row, *copy.next_episode())

    def number_episodes(self, last: Sequence[int]) -> None:
        """Count on from these episode numbers, as the replacement of a lost worker must."""
        for copy, number in zip(self._copies, last, strict=True):
            copy.episode = number

    def play(self, seeds: Sequence[int], options: Sequence[Mapping[str, Any] | None] | None = None) -> None:
        self._start(len(seeds), auto_reset=False)
        for row, copy in self._running:
            self._show_start(row, *copy.begin(int(seeds[row]), options[row] if options else None))

    def abandon(self) -> list[Episode]:
        episodes = [Episode(row, copy.keeper.score, copy.length, {}) for row, copy in self._running]
        self._start(0, auto_reset=False)
        return episodes

    def step(self, actions: np.ndarray) -> list[Episode]:
        if self._flags_set:
            self._clear_flags()
        decoded, logged = self._action_codec.decode(actions), actions.tolist()
        rewards, write, masks = self.rewards, self._write_successor, self.successor_masks
        recorder, ended = self._recorder, []
        for row, copy in self._running:
            observation, reward, terminated, truncated, info = copy.env.step(decoded[row])
            copy.length += 1
            if copy.length <= MAX_LOGGED_ACTIONS:
                copy.log.append(logged[row])
            try:
                write(row, observation)
            except (ValueError, TypeError, KeyError, IndexError) as error:
                raise self._misfit(row, error) from error
            rewards[row] = reward
            if not isfinite(copy.keeper.score + float(reward)):
                raise self._fault(row, "a reward that is NaN or infinite")
            if masks is not None:
                masks[row] = self._mask(row, info, final=terminated or truncated)
            if recorder is not None:
                recorder.step(row, info, copy.handle, terminated or truncated)
            if terminated or truncated or (info and info.get(LEARNING_BOUNDARY)):
                ended.append((row, terminated, truncated, info))
        self.observations[...] = self.successors
        if masks is not None:
            self.masks[...] = masks  # type: ignore[index]
        # A sum of squares is the cheapest test that every value is finite.
        if self._floats is not None and not isfinite(np.vdot(self._floats, self._floats)):
            for row, _ in self._running:
                self._check_finite(row)
        return self._finish(ended) if ended else []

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
        lost = []
        for (row, copy), saved in zip(self._running, state["copies"], strict=True):
            restored = self._restore(row, copy, saved)
            copy.handle.redo()
            if not restored:
                self._show_start(row, *copy.next_episode())
                self.resets[row] = self._flags_set = True
                lost.append(copy.index)
            elif self._recorder is not None:
                self._recorder.load_state_dict(row, saved)
        warn_of_lost(lost)

    def close(self) -> None:
        while self._copies:
            self._copies.pop().env.close()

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

    def _show_start(self, row: int, observation: Any, info: Mapping[str, Any]) -> None:
        self._show(row, observation, info)
        if self._recorder is not None:
            copy = self._copies[row]
            self._recorder.begin(row, info, copy.handle, copy=copy.index, episode=copy.episode)

    def _start(self, count: int, auto_reset: bool) -> None:
        self._running, self._auto_reset = list(enumerate(self._copies[:count])), auto_reset
        self.active[:] = np.arange(self.rows) < count
        self._clear_flags()

    def _finish(self, ended: list[tuple[int, bool, bool, dict[str, Any]]]) -> list[Episode]:
        self._flags_set = True
        episodes = []
        for row, terminated, truncated, info in ended:
            final = terminated or (info and info.get(LEARNING_BOUNDARY))
            (self.terminated if final else self.truncated)[row] = True
            if not (terminated or truncated):
                continue
            copy = self._copies[row]
            self.resets[row] = True
            episodes.append(Episode(row, copy.keeper.score, copy.length, info_values(info, self._info_keys)))
            if self._auto_reset:
                self._show_start(row, *copy.next_episode())
            else:
                self.active[row] = False
                self._running.remove((row, copy))
        return episodes

    def _fault(self, row: int, what: str) -> RunError:
        copy = self._copies[row]
        return RunError(
            f"Environment copy {copy.index}, at step {copy.length} of its episode, gave {what}. "
            "Mend the environment; `zoo check --env` helps to find such faults."
        )

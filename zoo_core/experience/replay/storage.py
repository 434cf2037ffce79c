"""A ring of transitions in which each frame is stored once.

An observation is kept as the numbers of its frames in a pool, and frames are shared only where their bytes are equal.
So whatever goes in comes back exactly, however a stack was padded and whatever came before it.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from zoo_core.accel.bursts import launch
from zoo_core.accel.bursts.tape import NotCompilable, recording
from zoo_core.api import InputError, ObservationLayout, Rollout, Spaces
from zoo_core.caching.kernels import in_place, inner

# Each episode needs a frame or two more than it has steps. The pool has a sixteenth to spare, and at least this much.
_SPARE_BYTES = 32_000_000
_ADDED, _OLDEST, _USED, _FREE = range(4)
_OBSERVATION, _SUCCESSOR = range(2)


class Transitions(NamedTuple):
    observations: np.ndarray
    masks: np.ndarray | None
    actions: np.ndarray
    successors: np.ndarray
    successor_masks: np.ndarray | None


class TransitionStorage:
    """The observations, actions and masks of the last `capacity` transitions, with ids counted from zero.

    Large observations in very short episodes can use up the pool first; the oldest transitions then leave early.
    """

    def __init__(self, spaces: Spaces, capacity: int, rows: int) -> None:
        if capacity < 1 or rows < 1:
            raise InputError(f"Storage needs a capacity and a number of rows of at least 1, not {capacity} and {rows}.")
        self.spaces = spaces
        self.capacity = capacity
        self.rows = rows
        self._dtypes = np.dtype(spaces.observation.dtype), np.dtype(spaces.action.dtype)
        # np.zeros leaves its pages untouched, so memory is taken only as the buffer fills.
        self._arrays = {name: np.zeros(*form) for name, form in _forms(spaces, capacity, rows).items()}
        self._counts = np.zeros(4, np.int64)
        self._latest = np.zeros((rows, 2), np.int64)  # each row's last id, and whether its episode goes on
        self._latest[:, 0] = -1
        self._no_masks = np.zeros((0, 0), np.uint8)
        self._out: Transitions | None = None
        self._out_bytes: tuple[np.ndarray, ...] = ()

    @staticmethod
    def nbytes(spaces: Spaces, capacity: int, rows: int) -> int:
        """The most memory that such a storage can come to use."""
        forms = _forms(spaces, capacity, rows).values()
        return sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in forms)

    @property
    def added(self) -> int:
        """How many transitions have ever been added, which is the next id."""
        return self._counts.item(_ADDED)

    @property
    def oldest(self) -> int:
        """The lowest id still held."""
        return self._counts.item(_OLDEST)

    @property
    def oldest_cell(self) -> np.ndarray:
        """`oldest` as a view, for kernels."""
        return self._counts[_OLDEST : _OLDEST + 1]

    def __getstate__(self) -> dict[str, Any]:
        # In a copy, `_out_bytes` would no longer be views of `_out`, and every read would give the same old batch.
        return vars(self) | {"_out": None}

    def __len__(self) -> int:
        return self.added - self.oldest

    def add(self, rollout: Rollout, origins: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Copy the active steps. Gives their [steps, rows] ids and those of the steps they follow on from, or -1.

        A step follows on from the row's last if that ended nothing and led to this very observation. If the columns
        are not all the rows in order, `origins` has the row of each, and none twice.
        """
        steps, rows = rollout.active.shape
        latest = self._latest if origins is None else self._latest[origins]
        if rows != len(latest):
            raise InputError(f"This storage was made for {self.rows} rows, but the rollout has {rows}.")
        count, (observation_dtype, action_dtype) = steps * rows, self._dtypes
        masks = successor_masks = self._no_masks
        if self.spaces.action.masked:
            masks = as_bytes(rollout.masks, bool, count)
            successor_masks = as_bytes(rollout.successor_masks, bool, count)
        ids, previous_ids = np.empty((steps, rows), np.int64), np.empty((steps, rows), np.int64)
        pool, users, free, frames, stored_actions, stored_masks = self._arrays.values()
        launch(
            _add,
            *(pool, users, free, frames, stored_actions, stored_masks, self._counts, latest),
            as_bytes(rollout.observations, observation_dtype, count),
            masks,
            as_bytes(rollout.actions, action_dtype, count),
            as_bytes(rollout.successors, observation_dtype, count),
            successor_masks,
            rollout.active,
            rollout.terminated,
            rollout.truncated,
            rollout.resets,
            ids,
            previous_ids,
        )
        if origins is not None:
            self._latest[origins] = latest
        return ids, previous_ids

    def draw_evenly(self, uniforms: np.ndarray, ids: np.ndarray) -> None:
        """Fill `ids` with the held id that each number in [0, 1) falls on."""
        launch(_draw_evenly, self._counts, uniforms, ids)

    def read(self, ids: np.ndarray, last_ids: np.ndarray) -> Transitions:
        """The observations and actions of `ids` with the successors of `last_ids`. The next read reuses the arrays."""
        if self._out is None or len(self._out.actions) != len(ids):
            self._out = self._allocate(len(ids))
            self._out_bytes = self._bytes_of(self._out)
        pool, _, _, frames, actions, masks = self._arrays.values()
        launch(_read, pool, frames, actions, masks, self._counts, ids, last_ids, *self._out_bytes)
        return self._out

    def overwrite_read(self, ids: np.ndarray, sources: np.ndarray, targets: np.ndarray) -> None:
        """In both observations of the last read, set the bytes `targets` to the bytes `sources` of these successors.

        An id of -1 leaves its row alone. Observations must not be stacks of frames.
        """
        pool, frames, out = self._arrays["pool"], self._arrays["frames"], self._out_bytes
        launch(_overwrite, pool, frames, ids, sources, targets, out[0], out[3])

    def gather(self, ids: np.ndarray) -> Transitions:
        """The single transitions with these ids, which may have any shape, in new arrays."""
        flat, out = ids.ravel(), self._allocate(ids.size)
        pool, _, _, frames, actions, masks = self._arrays.values()
        _read(pool, frames, actions, masks, self._counts, flat, flat, *self._bytes_of(out))
        return Transitions._make(
            None if array is None else array.reshape(*ids.shape, *array.shape[1:]) for array in out
        )

    def _bytes_of(self, out: Transitions) -> tuple[np.ndarray, ...]:
        return tuple(self._no_masks if array is None else as_bytes(array, array.dtype, len(array)) for array in out)

    def _allocate(self, count: int) -> Transitions:
        observation, action = self.spaces.observation, self.spaces.action
        observations = np.empty((2, count, *observation.shape), observation.dtype)
        masks = np.empty((2, count, action.options), bool) if action.masked else (None, None)
        actions = np.empty((count, action.width), action.dtype)
        return Transitions(observations[0], masks[0], actions, observations[1], masks[1])

    def state_dict(self) -> dict[str, Any]:
        """Views of the filled parts, so saving takes no further memory."""
        used, free = self._counts[_USED], self._counts[_FREE]
        lengths = {"pool": used, "users": used, "free": free}
        filled = {name: array[: lengths.get(name, self.added)] for name, array in self._arrays.items()}
        return {"counts": self._counts, "latest": self._latest, **filled}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        # An id's slot is `id % capacity`, so the size can change only while no slot has been used twice.
        added, slots = int(state["counts"][_ADDED]), len(state["frames"])
        if slots != min(added, self.capacity):
            fitting = f"buffer_size={slots}" if slots < added else f"a buffer_size of at least {slots}"
            raise InputError(
                f"The saved replay buffer holds {slots:,} transitions, and cannot be laid out in one of "
                f"{self.capacity:,}. Resume with {fitting}, or begin a new run with --init-from."
            )
        for name, array in {"counts": self._counts, "latest": self._latest, **self._arrays}.items():
            array[: len(state[name])] = state[name]


def _frames(layout: ObservationLayout) -> int:
    return layout.frames if len(layout.parts) == 1 and layout.nbytes % layout.frames == 0 else 1


def _forms(spaces: Spaces, capacity: int, rows: int) -> dict[str, tuple[tuple[int, ...], Any]]:
    """The shape and dtype of each large array, in the order that `_add` takes them."""
    action, frames = spaces.action, _frames(spaces.observation)
    frame_bytes = spaces.observation.nbytes // frames
    spare = max(capacity // 16, _SPARE_BYTES // frame_bytes) + 2 * frames * rows
    pool = min(2 * frames * capacity, capacity + spare)
    return {
        "pool": ((pool, frame_bytes), np.uint8),
        "users": ((pool,), np.int64),
        "free": ((pool,), np.int64),
        "frames": ((capacity, 2, frames), np.int64),
        "actions": ((capacity, action.width * np.dtype(action.dtype).itemsize), np.uint8),
        "masks": ((capacity, 2, action.options if action.masked else 0), np.uint8),
    }


def as_bytes(array: Any, dtype: Any, count: int) -> np.ndarray:
    """One row of bytes for each transition, so that one compiled kernel serves every space."""
    contiguous = np.ascontiguousarray(array, dtype)
    if contiguous is not array and recording():
        raise NotCompilable("needs a copy of an array")
    return contiguous.reshape(count, -1).view(np.uint8)


@inner()
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    if len(source) != len(target):
        raise ValueError("The rollout's arrays do not have the shapes of the storage's spaces.")
    for index in range(len(source)):
        target[index] = source[index]


@inner()
def _equal(first: np.ndarray, second: np.ndarray) -> bool:
    if len(first) != len(second):
        return False
    difference = np.uint8(0)
    for index in range(len(first)):  # no early exit, so that it is vectorised
        difference = np.uint8(difference | (first[index] ^ second[index]))
    return difference == 0


@inner()
def _keep(
    pool: np.ndarray,
    users: np.ndarray,
    free: np.ndarray,
    counts: np.ndarray,
    observation: np.ndarray,
    expected: np.ndarray,
    kept: np.ndarray,
) -> bool:
    """Write to `kept` the pool numbers of the observation's frames. Gives whether all were those in `expected`."""
    size, matches = len(observation) // len(kept), 0
    for position in range(len(kept)):
        frame = observation[position * size : (position + 1) * size]
        if position < len(expected) and _equal(frame, pool[expected[position]]):
            number = expected[position]
            matches += 1
        elif position > 0 and _equal(frame, pool[kept[position - 1]]):  # padding
            number = kept[position - 1]
        else:
            if counts[_FREE] > 0:
                counts[_FREE] -= 1
                number = free[counts[_FREE]]
            else:
                number = counts[_USED]
                counts[_USED] += 1
            _copy(frame, pool[number])
            users[number] = 0
        kept[position] = number
        users[number] += 1
    return matches == len(kept)


@in_place(boundscheck=True)
def _add(
    pool: np.ndarray,
    users: np.ndarray,
    free: np.ndarray,
    frames: np.ndarray,
    stored_actions: np.ndarray,
    stored_masks: np.ndarray,
    counts: np.ndarray,
    latest: np.ndarray,
    observations: np.ndarray,
    masks: np.ndarray,
    actions: np.ndarray,
    successors: np.ndarray,
    successor_masks: np.ndarray,
    active: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    resets: np.ndarray,
    ids: np.ndarray,
    previous_ids: np.ndarray,
) -> None:
    capacity, depth = frames.shape[0], frames.shape[2]
    for index in range(active.size):
        step, row = index // len(latest), index % len(latest)
        ids[step, row] = previous_ids[step, row] = -1
        if not active[step, row]:
            latest[row, 1] = 0
            continue
        new = counts[_ADDED]
        while new - counts[_OLDEST] >= capacity or len(pool) - counts[_USED] + counts[_FREE] < 2 * depth:
            for position in range(2 * depth):
                number = frames[counts[_OLDEST] % capacity, position // depth, position % depth]
                users[number] -= 1
                if users[number] == 0:
                    free[counts[_FREE]] = number
                    counts[_FREE] += 1
            counts[_OLDEST] += 1

        slot, last = new % capacity, latest[row, 0]
        expected = frames[last % capacity, _SUCCESSOR][: depth if last >= counts[_OLDEST] else 0]
        if _keep(pool, users, free, counts, observations[index], expected, frames[slot, _OBSERVATION]):
            previous_ids[step, row] = last if latest[row, 1] else -1
        _keep(pool, users, free, counts, successors[index], frames[slot, _OBSERVATION][1:], frames[slot, _SUCCESSOR])
        _copy(actions[index], stored_actions[slot])
        if stored_masks.shape[2]:
            _copy(masks[index], stored_masks[slot, _OBSERVATION])
            _copy(successor_masks[index], stored_masks[slot, _SUCCESSOR])
        ids[step, row] = latest[row, 0] = new
        latest[row, 1] = not (terminated[step, row] or truncated[step, row] or resets[step, row])
        counts[_ADDED] += 1


@in_place(boundscheck=True)
def _draw_evenly(counts: np.ndarray, uniforms: np.ndarray, ids: np.ndarray) -> None:
    for position in range(len(ids)):
        ids[position] = counts[_OLDEST] + int(uniforms[position] * (counts[_ADDED] - counts[_OLDEST]))


@in_place()
def _read(
    pool: np.ndarray,
    frames: np.ndarray,
    stored_actions: np.ndarray,
    stored_masks: np.ndarray,
    counts: np.ndarray,
    ids: np.ndarray,
    last_ids: np.ndarray,
    observations: np.ndarray,
    masks: np.ndarray,
    actions: np.ndarray,
    successors: np.ndarray,
    successor_masks: np.ndarray,
) -> None:
    if len(last_ids) != len(ids):
        raise ValueError("There must be one last id for each id.")
    size, oldest, added = pool.shape[1], counts[_OLDEST], counts[_ADDED]
    for index in range(len(ids)):
        if not (oldest <= ids[index] < added and oldest <= last_ids[index] < added):
            raise IndexError("The storage holds only the ids from `oldest` up to `added`.")
        first, last = ids[index] % len(frames), last_ids[index] % len(frames)
        for position in range(frames.shape[2]):
            start, stop = position * size, (position + 1) * size
            _copy(pool[frames[first, _OBSERVATION, position]], observations[index][start:stop])
            _copy(pool[frames[last, _SUCCESSOR, position]], successors[index][start:stop])
        _copy(stored_actions[first], actions[index])
        if stored_masks.shape[2]:
            _copy(stored_masks[first, _OBSERVATION], masks[index])
            _copy(stored_masks[last, _SUCCESSOR], successor_masks[index])


@in_place(boundscheck=True)
def _overwrite(
    pool: np.ndarray,
    frames: np.ndarray,
    ids: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    observations: np.ndarray,
    successors: np.ndarray,
) -> None:
    for index in range(len(ids)):
        if ids[index] >= 0:
            frame = pool[frames[ids[index] % len(frames), _SUCCESSOR, 0]]
            for byte in range(len(sources)):
                observations[index, targets[byte]] = successors[index, targets[byte]] = frame[sources[byte]]

"""A replay buffer for any off-policy algorithm: storage, n-step windows and priorities put together."""

import bisect
import logging
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from zoo_core.accel.bursts import assign, burst_step, depends_on, launch, uniform
from zoo_core.accel.bursts.binding import bind_launches
from zoo_core.api import Collector, Context, Extra, InputError, Rollout, Spaces, require_memory
from zoo_core.api.errors import available_memory
from zoo_core.api.layouts import extra_bytes
from zoo_core.experience.asynchronous.rollout import columns_of, is_shuffled, without_repeats
from zoo_core.experience.replay.episodes import EpisodeIndex
from zoo_core.experience.replay.extras import ExtraStorage
from zoo_core.experience.replay.hindsight import Hindsight
from zoo_core.experience.replay.n_step import NStepWindows, Windows
from zoo_core.experience.replay.priorities import Priorities, anneal_beta
from zoo_core.experience.replay.storage import TransitionStorage
from zoo_core.experience.replay_config import ReplayConfig

_DEFAULT_CAPACITY = 1_000_000
_DEFAULT_BYTES = 2_000_000_000
_BOOKKEEPING_BYTES = 32  # for each transition: its reward, its link and its share of the sum tree
_EPISODE_INDEX_BYTES = 16
_STORED = operator.attrgetter(
    *("observations", "masks", "active", "actions", "rewards", "successors", "successor_masks"),
    *("terminated", "truncated", "resets"),
)
_NO_ARRAYS = (None,)
_ADDS_BEFORE_BINDING = 16


class ReplayBatch(NamedTuple):
    """Transitions whose target is `returns + discounts * value(successors)`. The next sample reuses the arrays."""

    observations: Any
    masks: Any
    actions: Any
    successors: Any
    """The `next_obs` of the last step of each window."""
    successor_masks: Any
    returns: Any
    discounts: Any
    weights: Any
    """Importance weights, of which the largest is 1."""
    ids: Any
    """What `Replay.update_priorities` knows the transitions by."""


class SequenceBatch(NamedTuple):
    """Consecutive steps of episodes, as [steps, sequences, ...] arrays that mean what they do in a `Rollout`."""

    observations: Any
    masks: Any
    actions: Any
    successors: Any
    successor_masks: Any
    rewards: Any
    terminated: Any
    active: Any
    """False for the padding after a sequence's end, which repeats its last step with no reward."""
    extras: dict[str, Any]
    weights: Any
    """[sequences] importance weights."""
    ids: Any


class Replay:
    """A `ReplayBuffer`: it takes rollouts of `rows` rows and gives n-step transitions. It owns and saves `rng`.

    It also stores the fields of `Rollout.extras` that `extras` declares. With `episodes`, it can `sample_episodes`.
    """

    def __init__(
        self,
        config: ReplayConfig,
        spaces: Spaces,
        rows: int,
        rng: np.random.Generator,
        *,
        extras: Mapping[str, Extra] | None = None,
        episodes: bool = False,
    ) -> None:
        self.config = config
        extras = {**config.extra_fields(), **(extras or {})}
        bookkeeping = _BOOKKEEPING_BYTES + extra_bytes(extras) + _EPISODE_INDEX_BYTES * episodes
        bookkeeping += Hindsight.bytes_a_transition(config.her_goals) * config.her
        self.capacity = _checked_capacity(config.buffer_size, spaces, rows, bookkeeping)
        self._rng = rng
        self._storage = TransitionStorage(spaces, self.capacity, rows)
        self._windows = NStepWindows(self.capacity, config.n_step, config.gamma)
        self._priorities = Priorities(self.capacity, config.priority_alpha) if config.prioritized else None
        self._extras = ExtraStorage(extras, self.capacity) if extras else None
        self._episodes = EpisodeIndex(self.capacity, rows) if episodes else None
        self._hindsight = None
        if config.her:
            self._hindsight = Hindsight(self._storage, self._windows, config.her_strategy, config.her_goals)
        self._info_keys = {
            name: field.key or name
            for name, field in extras.items()
            if field.source == "info" and not field.before_step
        }
        self._progress, self._beta = np.zeros(1), np.zeros(1)
        self._last_arrays: tuple[Any, ...] = _NO_ARRAYS
        self._repeats = 0
        self._bound: tuple[Callable[[], None], Any] | None = None
        self._allocate(0)

    def __len__(self) -> int:
        return len(self._storage)

    @property
    def added(self) -> int:
        """Transitions added since the buffer was last empty. Start learning by this, and a refill needs no code."""
        return self._storage.added

    def connect(self, context: Context, collector: Collector) -> None:
        """With `her`, name the environments that judge goals before the first `add`. `OffPolicyLoop` does this."""
        if self._hindsight is not None and not hasattr(self._hindsight, "judge"):
            from zoo_core.envs.goals.judge import GoalJudge

            self._hindsight.judge = GoalJudge(context.envs, collector)

    def as_replayed(self, observations: np.ndarray) -> np.ndarray:
        """For a normaliser: [rows, ...] observations, joined under `her` by copies that desire what they achieved."""
        if self._hindsight is None:
            return observations
        return np.concatenate([observations, self._hindsight.judge.with_achieved_goals(observations)])

    def add(self, rollout: Rollout) -> None:
        """Copy every active step."""
        if self._hindsight is not None and not hasattr(self._hindsight, "judge"):
            raise InputError("her=true needs the environments. Call `replay.connect(context, collector)` before `add`.")
        if self._extras is not None:
            self._extras.check(rollout.extras, rollout.active.shape)
        if is_shuffled(rollout):
            for columns in without_repeats(rollout.origins):
                part = columns_of(rollout, columns)
                self._index(part, *self._store(part, part.origins), part.origins)
            return
        # A collector gives the same arrays each time, and then all the calls of `_store` are made as one.
        arrays = _STORED(rollout)
        if not all(map(operator.is_, arrays, self._last_arrays)):
            self._last_arrays, self._repeats, self._bound = arrays, 0, None
        self._repeats += 1
        if self._repeats == _ADDS_BEFORE_BINDING:
            self._bound = bind_launches(lambda: self._store(rollout))
        if self._bound is None:
            ids, previous_ids = self._store(rollout)
        else:
            store, (ids, previous_ids) = self._bound
            store()
        self._index(rollout, ids, previous_ids, None)

    def _index(self, rollout: Rollout, ids: np.ndarray, previous_ids: np.ndarray, origins: np.ndarray | None) -> None:
        storage, hindsight = self._storage, self._hindsight
        if self._extras is not None:
            self._extras.add(ids, rollout.extras)
        if self._episodes is not None:
            self._episodes.add(ids, previous_ids, rollout.terminated | rollout.truncated, storage.oldest, origins)
        if hindsight is not None:
            for row, episode in hindsight.finished(ids, previous_ids, rollout.terminated | rollout.truncated, origins):
                fields = self.extras(episode)
                hindsight.relabel(row, episode, {key: fields[name] for name, key in self._info_keys.items()}, self._rng)

    def _store(self, rollout: Rollout, origins: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        ids, previous_ids = self._storage.add(rollout, origins)
        self._windows.add(ids, previous_ids, rollout.rewards, rollout.terminated)
        if self._priorities is not None:
            self._priorities.advance(self._storage._counts)
        return ids, previous_ids

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last_arrays": _NO_ARRAYS, "_bound": None}

    @burst_step
    def sample(self, batch_size: int, progress: float = 1.0) -> ReplayBatch:
        """Draw with replacement. `progress` is the fraction of the run that has passed, and sets beta."""
        self._draw(batch_size, progress)
        windows = self._windows.read(self._ids, self._sums)
        if self._hindsight is None:
            transitions = self._storage.read(self._ids, windows.last_ids)
        else:
            transitions = self._hindsight.read(self._ids, windows, self._rng)
        return ReplayBatch(*transitions, windows.returns, windows.discounts, self._weights, self._ids)

    def sample_sequences(self, batch_size: int, steps: int, progress: float = 1.0) -> SequenceBatch:
        """Sequences whose first transitions are drawn as `sample` draws them. Their priorities are at `ids[0]`."""
        self._draw(batch_size, progress)
        return self.sequences(self._ids, steps)._replace(weights=self._weights.copy())

    def sample_episodes(self, count: int, steps: int | None = None) -> SequenceBatch:
        """Finished episodes, drawn evenly. They are padded to the longest of them, or padded or cut to `steps`."""
        if self._episodes is None:
            raise InputError("This replay buffer does not index episodes. Make it with `Replay(..., episodes=True)`.")
        if not self._episodes or count < 1:
            raise InputError(f"Cannot sample {count} episodes. Wait until `has_episodes`, then ask for 1 or more.")
        first_ids, lengths = self._episodes.draw(self._rng, count, self._storage.oldest)
        return self.sequences(first_ids, int(lengths.max()) if steps is None else steps)

    @property
    def has_episodes(self) -> bool:
        """Whether `sample_episodes` has one to give."""
        return bool(self._episodes)

    def sequences(self, ids: np.ndarray, steps: int) -> SequenceBatch:
        """Each of these transitions and those that follow it in its episode, up to `steps` in all, in new arrays."""
        if self._hindsight is not None:
            raise InputError("her=true relabels single steps, but this algorithm replays sequences. Leave `her` off.")
        if steps < 1 or np.ndim(ids) != 1 or not len(ids):
            raise InputError(f"Give a list of ids and 1 or more steps, not ids of shape {np.shape(ids)} and {steps}.")
        ids, rewards, terminated, active = self._windows.follow(self._held(ids), steps)
        weights = np.ones(ids.shape[1], np.float32)
        return SequenceBatch(*self._storage.gather(ids), rewards, terminated, active, self.extras(ids), weights, ids)

    def extras(self, ids: np.ndarray, *, last: bool = False) -> dict[str, np.ndarray]:
        """The extra fields of these transitions or, with `last`, of the steps that end their n-step windows."""
        if self._extras is None:
            return {}
        if last and self._hindsight is not None and self.config.n_step > 1:
            raise InputError("With her=true, a window's last step depends on the goal that it is given. Use n_step=1.")
        ids = self._held(ids)
        return self._extras.read(self._windows.read(ids).last_ids if last else ids)

    @burst_step
    def update_priorities(self, ids: np.ndarray, errors: np.ndarray) -> None:
        """Set priorities from unweighted TD errors. Ids that have since left the buffer are passed over."""
        if self._priorities is not None:
            self._priorities.update(ids, errors)

    def metrics(self, progress: float) -> dict[str, float]:
        """For a `Report`: how full the buffer is and, with priorities, beta."""
        fill = {"replay_fill": len(self) / self.capacity}
        return fill if self._priorities is None else {**fill, "beta": self._beta_at(progress).item()}

    def state_dict(self) -> dict[str, Any]:
        contents = {name: piece.state_dict() for name, piece in self._pieces().items()}
        return {"rng": self._rng.bit_generator.state, "contents": contents if self.config.save_replay else None}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._rng.bit_generator.state = state["rng"]
        self._last_arrays = _NO_ARRAYS
        if state["contents"] is None:
            logging.getLogger("zoo").warning(
                "The replay buffer was not saved (save_replay is off). It is refilled before learning goes on, "
                "so this run will differ from an unbroken one."
            )
            return
        if missing := sorted(self._pieces().keys() - state["contents"].keys()):
            raise InputError(
                f"The replay buffer was saved without its {' and '.join(missing)}. "
                "Resume with the settings that the run began with, or begin a new run with --init-from."
            )
        for name, piece in self._pieces().items():
            piece.load_state_dict(state["contents"][name])

    def _draw(self, batch_size: int, progress: float) -> None:
        storage, size = self._storage, len(self._storage)
        if size == 0 or batch_size < 1:
            raise InputError(
                f"Cannot sample {batch_size} of {size} transitions. Add a rollout, then ask for 1 or more."
            )
        if batch_size != len(self._ids):
            self._allocate(batch_size)
        depends_on(self, "config")
        uniforms = uniform(self._rng, self._uniforms)
        if self._priorities is None:
            storage.draw_evenly(uniforms, self._ids)
        else:
            self._priorities.draw(uniforms, self._beta_at(progress), self._ids, self._weights)

    def _held(self, ids: np.ndarray) -> np.ndarray:
        ids, oldest = np.ascontiguousarray(ids, np.int64), self._storage.oldest
        if ((ids < oldest) | (ids >= self.added)).any():
            raise InputError(f"The buffer holds the ids from {oldest} up to {self.added}. Read a batch before adding.")
        return ids

    def _beta_at(self, progress: float) -> np.ndarray:
        assign(self._progress, progress)
        launch(anneal_beta, float(self.config.priority_beta), self._progress, self._beta)
        return self._beta

    def _pieces(self) -> dict[str, Any]:
        pieces = {"storage": self._storage, "windows": self._windows, "priorities": self._priorities}
        pieces |= {"extras": self._extras, "episodes": self._episodes, "hindsight goals": self._hindsight}
        return {name: piece for name, piece in pieces.items() if piece is not None}

    def _allocate(self, batch_size: int) -> None:
        self._ids, self._uniforms = np.empty(batch_size, np.int64), np.empty(batch_size)
        self._weights = np.ones(batch_size, np.float32)
        self._sums = Windows(np.empty_like(self._weights), np.empty_like(self._weights), np.empty_like(self._ids))


def filled_bytes(config: ReplayConfig, spaces: Spaces, steps: int) -> int:
    """What a buffer takes after so many transitions. The system gives it its pages only as they are written."""
    held = min(steps, _checked_capacity(config.buffer_size, spaces, 1, _BOOKKEEPING_BYTES))
    return TransitionStorage.nbytes(spaces, held, 1) + _BOOKKEEPING_BYTES * held


def _checked_capacity(wanted: int | None, spaces: Spaces, rows: int, bookkeeping: int) -> int:
    def nbytes(capacity: int) -> int:
        return TransitionStorage.nbytes(spaces, capacity, rows) + bookkeeping * capacity

    def most_within(limit: float) -> int:
        capacity = max(1, bisect.bisect_right(range(1, int(limit) + 1), limit, key=nbytes))
        return capacity - capacity % 10 ** max(0, len(str(capacity)) - 2)

    # The default ignores this machine's memory, so that a run means the same everywhere.
    capacity = wanted or min(_DEFAULT_CAPACITY, most_within(_DEFAULT_BYTES))
    remedy = f"Use --set buffer_size={most_within(0.8 * available_memory())} or less."
    require_memory(nbytes(capacity), f"A replay buffer of {capacity:,} transitions", remedy)
    return capacity

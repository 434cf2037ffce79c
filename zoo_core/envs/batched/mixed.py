"""Several environments as one, for an agent that learns in all of them. Each steps by its own clock."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from zoo_core.api import EnvCall, Episode, Extra, Spaces, Stateful, VectorEnv
from zoo_core.api.layouts import extra_arrays
from zoo_core.envs.batched.rows import STEP_RESULTS, step_arrays
from zoo_core.envs.source import Source
from zoo_core.envs.worlds.vector import WorldsEnv


class Clock(Stateful):
    """One agent's pace and budget in one environment, shared by all of its copies."""

    saved = ("steps", "episodes")

    def __init__(self, every: int, step_budget: int | None, episode_budget: int | None) -> None:
        self.every, self.step_budget, self.episode_budget = every, step_budget, episode_budget
        self.steps = self.episodes = 0
        self.finished: list[Episode] = []
        """Since the run last took them."""
        self.stopped = False
        """`spent`, as it stood when the trainer's step began."""
        self.watchers: list[Callable[[], None]] = []

    def set(self, steps: int, episodes: int, stopped: bool) -> None:
        """In a worker, take the driver's counts. The other workers may have spent the budget meanwhile."""
        was_spent = self.spent
        self.steps, self.episodes, self.stopped, self.finished = steps, episodes, stopped, []
        for watcher in self.watchers if self.spent != was_spent else ():
            watcher()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"watchers": []}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # an inline worker copies what it is handed, but must count on this very clock

    @property
    def share(self) -> float:
        """How much of the budget is spent."""
        pairs = ((self.steps, self.step_budget), (self.episodes, self.episode_budget))
        return min(1.0, max(used / budget for used, budget in pairs if budget))

    @property
    def spent(self) -> bool:
        return self.share >= 1

    def steps_to_spend(self, copies: int) -> int:
        """The fewest steps of so many copies that could spend it, as each ends at most one episode in a step."""
        pairs = ((self.steps, self.step_budget), (self.episodes, self.episode_budget))
        return min(math.ceil((budget - used) / copies) for used, budget in pairs if budget)


@dataclass(frozen=True)
class MixedSource:
    sources: Sequence[Source]
    clocks: Sequence[Clock]

    @property
    def spaces(self) -> Spaces:
        return self.sources[0].spaces

    def open(self, indices: Sequence[int], *, native: bool = True) -> VectorEnv:
        with contextlib.ExitStack() as on_failure:
            envs = [on_failure.enter_context(contextlib.closing(s.open(indices, native=native))) for s in self.sources]
            on_failure.pop_all()
        return MixedEnv(envs, self.clocks)


class MixedEnv(VectorEnv):
    """A copy is one copy of each environment, and a step is the next tick at which any of them is due.

    Whole episodes, as `play` gives them, have no ticks: every environment that has budget left plays one.
    """

    pauses = fixed_arrays = True

    def __init__(self, envs: Sequence[VectorEnv], clocks: Sequence[Clock]) -> None:
        self.spaces, self.copies, self.rows = envs[0].spaces, envs[0].copies, sum(env.rows for env in envs)
        self.masks = self.successor_masks = None
        for name, array in step_arrays(self.spaces, self.rows).items():
            setattr(self, name, array)
        edges = np.cumsum([env.rows // self.copies for env in envs])[:-1]
        blocks = np.split(np.arange(self.rows).reshape(self.copies, -1), edges, axis=1)
        self._parts = [(env, clock, rows.ravel()) for env, clock, rows in zip(envs, clocks, blocks, strict=True)]
        self._due = self._parts[:0]
        for clock in clocks:
            clock.watchers.append(self._show)
        self._tick, self._playing = 0, False
        self._fields: Mapping[str, Extra] = {}

    def record_extras(self, fields: Mapping[str, Extra]) -> None:
        self._fields, self.extras = fields, extra_arrays(fields, self.rows)
        for env, _, _ in self._parts:
            env.record_extras(fields)

    def dispatch(self, request: EnvCall) -> list[tuple[int, Any]]:
        return [answer for env, _, _ in self._parts for answer in env.dispatch(request)]

    def reset(self) -> None:
        for env, _, _ in self._parts:
            env.reset()
        self._tick, self._playing = 0, False
        self._show()

    def play(self, seeds: Sequence[int], options: Sequence[Mapping[str, Any] | None] | None = None) -> None:
        for env, clock, _ in self._parts:
            env.play(() if clock.stopped else seeds, options)
        self._playing = True
        self._show()

    def abandon(self) -> list[Episode]:
        episodes = []
        for env, clock, rows in self._parts:
            clock.episodes += _copies_running(env)
            episodes += _note(env.abandon(), clock, rows)
        self._show()
        return episodes

    def step(self, actions: np.ndarray) -> list[Episode]:
        self._clear()
        episodes = []
        for env, clock, rows in self._due:
            clock.steps += _copies_running(env)
            finished = env.step(actions[rows])
            clock.episodes += env.ended if isinstance(env, WorldsEnv) else len(finished)
            episodes += _note(finished, clock, rows)
            for name in STEP_RESULTS:
                if (values := getattr(env, name)) is not None:
                    getattr(self, name)[rows] = values
        self._tick += 1
        self._show()
        return sorted(episodes, key=lambda episode: episode.row)

    def state_dict(self) -> dict[str, Any]:
        return {"tick": self._tick, "envs": [env.state_dict() for env, _, _ in self._parts]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._clear()
        for (env, _, rows), saved in zip(self._parts, state["envs"], strict=True):
            env.load_state_dict(saved)
            self.resets[rows] = env.resets
        self._tick, self._playing = state["tick"], False
        self._show()

    def close(self) -> None:
        with contextlib.ExitStack() as closing:
            for env, clock, _ in self._parts:
                clock.watchers = [watcher for watcher in clock.watchers if watcher != self._show]
                closing.callback(env.close)

    def _clear(self) -> None:
        for name in STEP_RESULTS:
            if (array := getattr(self, name)) is not None:
                array.fill(name == "successor_masks")

    def _show(self) -> None:
        if self._playing:
            self._due = [part for part in self._parts if part[0].active.any()]
        else:
            left = [part for part in self._parts if not part[1].spent]
            self._tick += min((-self._tick % clock.every for _, clock, _ in left), default=0)
            self._due = [part for part in left if self._tick % part[1].every == 0]
        self.active.fill(False)
        for env, _, rows in self._due:
            self.active[rows] = env.active
        for number, (env, _, rows) in enumerate(self._parts):
            self.observations[rows] = env.observations
            for name, field in self._fields.items():
                self.extras[name][rows] = number if field.source == "environment" else env.extras[name]
            if self.masks is not None:
                self.masks[rows] = env.masks


def _copies_running(env: VectorEnv) -> int:
    return int(env.active.reshape(env.copies, -1).any(axis=1).sum())


def _note(episodes: Sequence[Episode], clock: Clock, rows: np.ndarray) -> list[Episode]:
    clock.finished += episodes
    return [episode._replace(row=int(rows[episode.row])) for episode in episodes]

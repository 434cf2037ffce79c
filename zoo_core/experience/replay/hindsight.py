"""Hindsight experience replay (Andrychowicz et al. 2017): replay a step as if its goal were one that was reached.

Other goals are chosen and judged once, when the episode ends, so sampling never calls the environment and stays in
machine code. Each is kept as the id of the step that achieved it, so no observation is stored twice.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo_core.accel.bursts import launch, uniform
from zoo_core.api import InputError
from zoo_core.caching.kernels import in_place
from zoo_core.experience.replay.n_step import NStepWindows, Windows
from zoo_core.experience.replay.storage import Transitions, TransitionStorage

if TYPE_CHECKING:
    from zoo_core.envs.goals.judge import GoalJudge

_LONGEST_STRETCH = 1000
"""An episode that goes on is relabelled in stretches of this many steps."""


class Hindsight:
    """For the transition in each slot, `goals` other goals with their rewards and endings."""

    judge: GoalJudge

    def __init__(self, storage: TransitionStorage, windows: NStepWindows, strategy: str, goals: int) -> None:
        self._storage, self._windows, self._strategy = storage, windows, strategy
        shape = (storage.capacity, goals)
        self._arrays: dict[str, np.ndarray] = {
            "owners": np.zeros(storage.capacity, np.int64),  # the id that a slot is filled for, plus 1
            "goal_ids": np.zeros(shape, np.int64),
            "rewards": np.zeros(shape, np.float32),
            "terminated": np.zeros(shape, bool),
        }
        self._running: list[list[int]] = [[] for _ in range(storage.rows)]
        self._chosen, self._uniforms = np.empty(0, np.int64), np.empty(0)

    @staticmethod
    def bytes_a_transition(goals: int) -> int:
        return 8 + 13 * goals

    def finished(
        self, ids: np.ndarray, previous_ids: np.ndarray, ended: np.ndarray, origins: np.ndarray | None
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Take [steps, rows] transitions, and give the row and the ids still held of each episode that they end."""
        rows = range(ids.shape[1]) if origins is None else origins.tolist()
        for columns in zip(ids.tolist(), previous_ids.tolist(), ended.tolist(), strict=True):
            for row, current, previous, is_last in zip(rows, *columns, strict=True):
                if previous < 0:
                    yield from self._close(row)
                if current >= 0:
                    self._running[row].append(current)
                if is_last or len(self._running[row]) >= _LONGEST_STRETCH:
                    yield from self._close(row)

    def _close(self, row: int) -> Iterator[tuple[int, np.ndarray]]:
        ids, self._running[row] = np.array(self._running[row], np.int64), []
        if len(held := ids[ids >= self._storage.oldest]):
            yield row, held

    def relabel(self, row: int, ids: np.ndarray, info: Mapping[str, np.ndarray], rng: np.random.Generator) -> None:
        """Choose and judge other goals for the steps of one episode."""
        count, steps = len(ids), np.arange(len(ids))[:, None]
        firsts: dict[str, Any] = {"future": steps, "final": count - 1, "episode": 0}
        goals = rng.integers(firsts[self._strategy], count, (count, self._arrays["goal_ids"].shape[1]))
        pairs, places = np.unique(steps * count + goals, return_inverse=True)
        _, rewards, terminated, _ = self._windows.follow(ids, 1)
        successors = self._storage.gather(ids).successors
        rewards, terminated = self.judge.judge(row, successors, rewards[0], terminated[0], info, *divmod(pairs, count))
        filled = (ids + 1, ids[goals], rewards[places], terminated[places])
        for array, values in zip(self._arrays.values(), filled, strict=True):
            array[ids % len(array)] = values

    def read(self, ids: np.ndarray, windows: Windows, rng: np.random.Generator) -> Transitions:
        """Give each sample its real goal or one of its others, with equal chances, and correct its window."""
        storage, judge = self._storage, self.judge
        if len(ids) != len(self._chosen):
            self._chosen, self._uniforms = np.empty_like(ids), np.empty(len(ids))
        arguments = storage.oldest_cell, self._windows.gamma, uniform(rng, self._uniforms), ids, *windows, self._chosen
        launch(_choose, *self._arrays.values(), *arguments)
        transitions = storage.read(ids, windows.last_ids)
        storage.overwrite_read(self._chosen, judge.achieved.columns, judge.desired.columns)
        return transitions

    def state_dict(self) -> dict[str, Any]:
        filled = {name: array[: self._storage.added] for name, array in self._arrays.items()}
        return {**filled, "running": [np.array(ids, np.int64) for ids in self._running]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if (goals := state["goal_ids"].shape[1]) != self._arrays["goal_ids"].shape[1]:
            raise InputError(f"The replay buffer was saved with her_goals={goals}. Resume with that setting.")
        for name, array in self._arrays.items():
            array[: len(state[name])] = state[name]
        self._running = [ids.tolist() for ids in state["running"]]


@in_place(boundscheck=True)
def _choose(
    owners: np.ndarray,
    goal_ids: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
    oldest: np.ndarray,
    gamma: float,
    uniforms: np.ndarray,
    ids: np.ndarray,
    returns: np.ndarray,
    discounts: np.ndarray,
    last_ids: np.ndarray,
    chosen: np.ndarray,
) -> None:
    goals = goal_ids.shape[1]
    for position in range(len(ids)):
        slot, choice = ids[position] % len(owners), int(uniforms[position] * (goals + 1))
        chosen[position] = -1
        if choice < goals and owners[slot] == ids[position] + 1 and goal_ids[slot, choice] >= oldest[0]:
            # One step only: those that followed were aimed at the real goal, and say little about this one.
            chosen[position], last_ids[position] = goal_ids[slot, choice], ids[position]
            returns[position] = rewards[slot, choice]
            discounts[position] = 0.0 if terminated[slot, choice] else gamma

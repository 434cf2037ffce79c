"""Made-up rollouts, and a naive twin of the replay buffer to check it against."""

import dataclasses
from types import SimpleNamespace

import numpy as np

from zoo_core.api import ActionLayout, ObservationLayout, Part, Rollout, Spaces

SCALAR = Spaces(ObservationLayout((Part("x", (1,)),)), ActionLayout((2,)))
FIELDS = [field.name for field in dataclasses.fields(Rollout)][:10]  # the arrays, up to the recurrent states


def chain(rewards, *, start=0, terminated=(), truncated=()):
    """One row of SCALAR whose observations count up from `start`, with the named steps ending an episode."""
    steps = np.arange(len(rewards))[:, None]
    observations = (start + steps[..., None]).astype(np.float32)
    ended, cut = np.isin(steps, terminated), np.isin(steps, truncated)
    actions, rewards = np.zeros_like(steps)[..., None], np.float32(rewards)[:, None]
    return _rollout([observations, None, steps >= 0, actions, rewards, observations + 1, None, ended, cut, ended | cut])


def _rollout(arrays):
    extras = {"states": np.empty(0), "successor_states": np.empty(0), "episodes": [], "env_steps": arrays[2].size}
    return Rollout(**dict(zip(FIELDS, arrays, strict=True)), **extras)


class World:
    """Random stacked frames, with every way for an episode to stop. `history` has each transition in id order."""

    def __init__(self, seed, *, rows=2, frames=3, side=2, dtype="uint8", padding="repeat", masked=True, stops=0.3):
        self.rng = np.random.default_rng(seed)
        self.rows, self.padding, self.stops = rows, padding, stops
        layout = ObservationLayout((Part("screen", (frames * 2, side, side), dtype),), frames)
        self.spaces = Spaces(layout, ActionLayout((3,), (True,) * (dtype == "float32"), masked))
        self.stacks = [self._first_stack() for _ in range(rows)]
        self.open = [None] * rows
        self.history = []

    def rollout(self, steps):
        moves = [[self._move(row) for row in range(self.rows)] for _ in range(steps)]
        arrays = [np.array([[getattr(move, name) for move in step] for step in moves]) for name in FIELDS]
        return _rollout([None if array.dtype == object else array for array in arrays])

    def expected(self, index, n, gamma):
        """The fields of a batch row, worked out the slow way."""
        window = [self.history[index]]
        while len(window) < n and window[-1].next is not None:
            window.append(window[-1].next)
        first, last = window[0], window[-1]
        returns = sum(gamma**step * move.rewards for step, move in enumerate(window))
        discount = 0 if last.terminated else gamma ** len(window)
        return first.observations, first.masks, first.actions, last.successors, last.successor_masks, returns, discount

    def _frame(self):
        layout = self.spaces.observation
        return self.rng.integers(1, 256, (2, *layout.shape[1:])).astype(layout.dtype)

    def _first_stack(self):
        frame = self._frame()
        pad = frame if self.padding == "repeat" else np.zeros_like(frame)
        return [pad] * (self.spaces.observation.frames - 1) + [frame]

    def _move(self, row):
        rng, action, stack = self.rng, self.spaces.action, self.stacks[row]
        event = rng.choice(["end", "cut", "life", "gap", "idle", "still"]) if rng.random() < self.stops else ""
        following = [*stack[1:], stack[-1] if event == "still" else self._frame()]
        move = SimpleNamespace(
            observations=np.concatenate(stack),
            successors=np.concatenate(following),
            masks=rng.random(3) < 0.5 if action.masked else None,
            successor_masks=rng.random(3) < 0.5 if action.masked else None,
            actions=rng.integers(3, size=action.width).astype(action.dtype),
            rewards=np.float32(rng.integers(-8, 8)),
            active=event != "idle",
            terminated=event in ("end", "life"),
            truncated=event == "cut",
            resets=event in ("end", "cut"),
            next=None,
        )
        if move.active:
            self.history.append(move)
            if self.open[row] is not None:
                self.open[row].next = move
        self.open[row] = move if event in ("", "still") else None
        self.stacks[row] = self._first_stack() if event in ("end", "cut", "gap", "idle") else following
        return move

"""Copies of a world as a `VectorEnv`: one side's bodies are its rows, and all other agents are part of it."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, get_args

import numpy as np

from zoo_core.api import EnvCall, Episode, Extra, InputError, RunError, VectorEnv
from zoo_core.api.layouts import WorldView
from zoo_core.envs.access import dispatch_to
from zoo_core.envs.batched.copies import warn_of_lost
from zoo_core.envs.batched.rows import step_arrays
from zoo_core.envs.extras import ExtraRecorder
from zoo_core.envs.worlds.copies import MAX_LOGGED_NUMBERS, WorldCopy
from zoo_core.envs.worlds.views import JointView, StateView

MOST_STEPS_WITHOUT_A_TURN = 100_000


class WorldsEnv(VectorEnv):
    """A step goes on until each copy needs an action of the first side again."""

    fixed_arrays = True

    def __init__(self, copies: Sequence[WorldCopy], unlisted: Sequence[Hashable]) -> None:
        self._copies, self._unlisted = list(copies), unlisted
        self._own, *self._others = copies[0].sides
        self.spaces, self.copies, self.rows = self._own.spaces, len(copies), self._own.rows
        self.masks = self.successor_masks = None
        for name in step_arrays(self.spaces, 0):
            setattr(self, name, getattr(self._own, name))
        self.running: list[WorldCopy] = []
        self.ended = 0
        """How many copies ended an episode in the last step."""
        self._auto_reset = True

    def record_extras(self, fields: Mapping[str, Extra]) -> None:
        own = self._own
        for name, field in fields.items():
            if field.source in get_args(WorldView):
                view = own.views[field.source] = self._new_view(field.source, math.prod(field.shape))
                if (field.shape, field.dtype) != (view.layout.shape, view.layout.dtype):
                    raise InputError(
                        f"The extra field {name!r} is {field.dtype} of shape {field.shape}, but this world's is "
                        f"{view.layout.dtype} of shape {view.layout.shape}. Take them from `context.world`."
                    )
        own.recorder = ExtraRecorder(fields, self.rows, own.views)
        self.extras = own.recorder.arrays

    def dispatch(self, request: EnvCall) -> list[tuple[int, Any]]:
        return dispatch_to(self._copies, request)

    def reset(self) -> None:
        self._start(self.copies, auto_reset=True)
        for copy in self.running:
            copy.next_episode()
        self._settle(self.running)
        self._own.begin_step()

    def play(self, seeds: Sequence[int], options: Sequence[Mapping[str, Any] | None] | None = None) -> None:
        self._start(len(seeds), auto_reset=False)
        for number, copy in enumerate(self.running):
            copy.begin(int(seeds[number]), options[number] if options else None)
        self._settle(self.running)

    def abandon(self) -> list[Episode]:
        self._own.begin_step()
        for copy in self.running:
            copy.cut_off()
        episodes = self._own.finished
        self._start(0, auto_reset=False)
        return episodes

    def step(self, actions: np.ndarray) -> list[Episode]:
        own, self.ended = self._own, 0
        own.begin_step()
        own.give(actions)
        for copy in self.running:
            copy.advance()
        self._settle(self.running)
        own.check_finite()
        return sorted(own.finished, key=lambda episode: episode.row)

    def points(self) -> list[float | None]:
        """After `play`, how each copy's turn-based game has gone for the first side."""
        return [copy.points() for copy in self._copies]

    def state_dict(self) -> dict[str, Any]:
        return {"copies": [copy.state_dict() for copy in self._copies]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._start(self.copies, auto_reset=True)
        lost = [copy for copy, saved in zip(self._copies, state["copies"], strict=True) if not copy.restore(saved)]
        if "memories" in state:  # format 1 kept those of all copies together
            for side, memory in zip(self._others, state["memories"], strict=True):
                side.state[...] = memory
        for copy in lost:
            copy.next_episode()
        self._settle(lost)
        self._own.begin_step()
        for copy in lost:
            self.resets[self._own.rows_of(copy.position)] = True
        pairs = zip(self._copies, state["copies"], strict=True)
        overlong = [copy.index for copy, saved in pairs if saved.get("actions", ()) is None]
        warn_of_lost([copy.index for copy in lost], overlong, f"{MAX_LOGGED_NUMBERS:,} numbers of actions")

    def close(self) -> None:
        while self._copies:
            self._copies.pop().env.close()

    def _new_view(self, source: str, size: int) -> StateView | JointView:
        world = self._copies[0].world
        return StateView(world, size) if source == "state" else JointView(world, self._unlisted)

    def _start(self, count: int, auto_reset: bool) -> None:
        for copy in self._copies:
            copy.cut_off()
        self._own.begin_step()
        self.running, self._auto_reset = self._copies[:count], auto_reset

    def _settle(self, copies: Sequence[WorldCopy]) -> None:
        ended: set[WorldCopy] = set()
        for _ in range(MOST_STEPS_WITHOUT_A_TURN):
            copies = [copy for copy in copies if not copy.needs_action]
            if not copies:
                return
            over, going_on = [copy for copy in copies if not copy.waiting], [copy for copy in copies if copy.waiting]
            ended.update(over)
            self.ended = len(ended)
            for copy in going_on:
                copy.advance()
            if self._auto_reset:
                for copy in over:
                    copy.next_episode()
            else:
                self.running, copies = [copy for copy in self.running if copy not in over], going_on
        raise RunError(
            f"The environment went on for {MOST_STEPS_WITHOUT_A_TURN:,} steps with no agent of the policy to act. "
            "Make it end the episode once they are all gone."
        )

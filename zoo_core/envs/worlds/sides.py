"""The bodies that one policy moves, in all copies of a world."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isfinite
from typing import Any, Protocol

import numpy as np

from zoo_core.api import LEARNING_BOUNDARY, Episode, Preprocessor, RunError
from zoo_core.envs.actions import ActionCodec
from zoo_core.envs.batched.rows import EncodedRows, info_values
from zoo_core.envs.extras import ExtraRecorder
from zoo_core.envs.observations import ObservationCodec
from zoo_core.envs.worlds.bodies import Body
from zoo_core.envs.worlds.views import JointView, StateView


class Player(Protocol):
    """A policy that is part of somebody else's environment."""

    state_size: int

    def act(
        self, observations: np.ndarray, masks: np.ndarray | None, state: np.ndarray, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The actions and the next state. With `rng`, it explores."""


@dataclass(frozen=True)
class Role:
    patterns: tuple[str, ...]
    chain: tuple[Preprocessor, ...]
    observations: ObservationCodec
    actions: ActionCodec
    places: int
    """How many of its bodies can be alive at once in one copy."""
    player: Player | None = None
    """None for the role of the algorithm that steps the environment."""


class Side(EncodedRows):
    """A copy has `places` consecutive rows, and a newborn takes the first that is free."""

    def __init__(self, role: Role, copies: int, info_keys: Sequence[str] = (), explores: bool = False) -> None:
        super().__init__(role.observations, role.actions, copies * role.places)
        self.role, self._info_keys, self._explores = role, info_keys, explores
        self.state = np.zeros((self.rows, role.player.state_size if role.player else 0), np.float32)
        self.finished: list[Episode] = []
        self.recorder: ExtraRecorder | None = None
        self.views: dict[str, StateView | JointView] = {}
        """For the extra fields that show the whole world, by source."""
        self._bodies: dict[int, Body] = {}

    def rows_of(self, copy: int) -> slice:
        return slice(copy * self.role.places, (copy + 1) * self.role.places)

    def begin_step(self) -> None:
        self._clear_flags()
        self.finished = []
        # Empty rows are blank, so that a restored run shows exactly what an unbroken one does.
        self.successors[~self.active] = 0
        if self.successor_masks is not None:
            self.successor_masks[~self.active] = True

    def admit(self, copy: int, body: Body, observation: Any, info: Mapping[str, Any]) -> None:
        rows = self.rows_of(copy)
        body.row = rows.start + int(self.active[rows].argmin())
        if self.active[body.row]:
            raise RunError(
                f"With {body.name!r}, more than {self.role.places} agents are alive at once. Raise --max-agents."
            )
        self.seat(body)
        self.state[body.row] = 0
        self._show(body.row, observation, info)

    def seat(self, body: Body) -> None:
        self._bodies[body.row], self.active[body.row] = body, True

    def give(self, actions: np.ndarray, bodies: Sequence[Body] | None = None, first_row: int = 0) -> None:
        """Hand each body its row of `actions`; by default every living one."""
        decoded, encoded = self._action_codec.decode(actions), actions.tolist()
        for body in self._bodies.values() if bodies is None else bodies:
            body.action, body.encoded_action = decoded[body.row - first_row], encoded[body.row - first_row]

    def play(self, copy: int, bodies: Sequence[Body], rng: np.random.Generator) -> None:
        """One copy at a time, since rounding may depend on the batch, and so would on the number of workers."""
        assert self.role.player is not None
        rows = self.rows_of(copy)
        masks = None if self.masks is None else self.masks[rows].copy()
        inputs = self.observations[rows].copy(), masks, self.state[rows].copy()
        actions, state = self.role.player.act(*inputs, rng if self._explores else None)
        self.give(actions, bodies, rows.start)
        for body in bodies if state.size else ():
            self.state[body.row] = state[body.row - rows.start]

    def record(self, body: Body, observation: Any, reward: float, final: bool, info: Mapping[str, Any]) -> None:
        row = body.row
        try:
            self._write_successor(row, observation)
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise self._misfit(row, error) from error
        self.observations[row], self.rewards[row] = self.successors[row], reward
        if not isfinite(body.keeper.score + float(reward)):
            raise self._fault(row, "a reward that is NaN or infinite")
        if self.masks is not None and self.successor_masks is not None:
            self.masks[row] = self.successor_masks[row] = self._mask(row, info, final)
        if info.get(LEARNING_BOUNDARY):
            self.terminated[row] = True

    def release(self, body: Body, terminated: bool, info: Mapping[str, Any]) -> None:
        row = body.row
        if body.length:  # one that never acted has no trajectory to end
            self.terminated[row] |= terminated
            self.truncated[row], self.resets[row] = not self.terminated[row], True
            if self.role.player is None:
                self.finished.append(Episode(row, body.keeper.score, body.length, info_values(info, self._info_keys)))
        del self._bodies[row]
        self.active[row], self.observations[row] = False, 0
        if self.masks is not None:
            self.masks[row] = True

    def check_finite(self) -> None:
        if self._floats is not None and not isfinite(np.vdot(self._floats, self._floats)):
            for row in self._bodies:
                self._check_finite(row)

    def _fault(self, row: int, what: str) -> RunError:
        body = self._bodies[row]
        return RunError(f"At step {body.length} of its life, {body.name!r} was given {what}. Mend the environment.")

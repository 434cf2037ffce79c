"""Copies of a compiled environment that step in machine code, with the results that a step in Python would give."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numba
import numpy as np
from gymnasium.wrappers import OrderEnforcing, TimeLimit

from zoo_core.api import LEARNING_BOUNDARY, Episode, Extra, RunError
from zoo_core.api.seeding import derive_seed
from zoo_core.envs.actions import ActionCodec, Reals
from zoo_core.envs.batched.copies import Copy
from zoo_core.envs.batched.vector import LocalVectorEnv
from zoo_core.envs.compiled import loop
from zoo_core.envs.compiled.env import NO_LIMIT, CompiledEnv
from zoo_core.envs.compiled.seeding import seed_generator, seeds_as_numpy_does
from zoo_core.envs.observations import ObservationCodec
from zoo_core.envs.wrappers import layers

_SEEDS_AHEAD, _SEEDS_IN_ALL = 128, 4096
_BOUNDS_RARER = 16
"""Than in Python, since a look at an observation's bounds costs as much as a hundred compiled steps."""
_NO_ROUTINE = (0, 0)


def obstacle(copy: Copy) -> str | None:
    """What has to run in Python at every step of this compiled environment, if anything."""
    *wrappers, env = layers(copy.env)
    if other := [
        each for each in wrappers if each is not copy.keeper and type(each) not in (OrderEnforcing, TimeLimit)
    ]:
        return f"it is wrapped in {type(other[0]).__name__}"
    if own := [
        name for name in ("reset", "step") if getattr(env, name).__code__ is not getattr(CompiledEnv, name).__code__
    ]:
        return f"{type(env).__name__} has a {own[0]}() method of its own"
    if env.render_mode == "human":
        return "it draws every step"
    if LEARNING_BOUNDARY in env._info:
        return "it has learning boundaries"
    return None if seeds_as_numpy_does() else "this build of NumPy lays out its generators in another way"


class CompiledBatch(LocalVectorEnv):
    """Its steps, and the resets among them, are taken in `loop`. All else is inherited, on the same memory."""

    def __init__(
        self,
        copies: Sequence[Copy],
        observations: ObservationCodec,
        actions: ActionCodec,
        info_keys: Sequence[str] = (),
        arrays: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self._counted_in_loop = False
        super().__init__(copies, observations, actions, info_keys, arrays)
        self._envs: list[Any] = [copy.env.unwrapped for copy in copies]
        self._limits = [[each for each in layers(copy.env) if isinstance(each, TimeLimit)] for copy in copies]
        self._logged = [key for key in info_keys if key in self._envs[0]._info]
        self._batch = self._lay_out()
        self._progress, self._counts = self._batch.progress[0], self._batch.copies[["length", "episode", "score"]]
        self._actions = np.zeros((self.rows, actions.layout.width), actions.layout.dtype)
        arguments = self._batch, self._actions, 1, _NO_ROUTINE, _NO_ROUTINE
        self._loop = loop.run_steps.compile(tuple(map(numba.typeof, arguments)))
        self._routines: tuple[Any, ...] = (None, None)

    @property
    def _copies(self) -> list[Copy]:
        """Inherited code begins here, so this is where the counts come back from the loop."""
        if self._counted_in_loop:
            self._counted_in_loop, self._flags_set = False, True
            for copy, limits, own in zip(self._all_copies, self._limits, self._counts.tolist(), strict=True):
                copy.length, copy.episode, copy.keeper.score = own
                for limit in limits:
                    limit._elapsed_steps = copy.length
            self._running = [(row, copy) for row, copy in enumerate(self._all_copies) if self.active[row]]
        return self._all_copies

    @_copies.setter
    def _copies(self, copies: list[Copy]) -> None:
        self._all_copies = copies

    def record_extras(self, fields: Mapping[str, Extra]) -> None:
        super().record_extras(fields)
        logging.getLogger("zoo").debug(f"The compiled environment is stepped from Python, to record {list(fields)}.")
        self.run_steps = None  # type: ignore[assignment, method-assign]

    def abandon(self) -> list[Episode]:
        return super().abandon() if self._copies else []

    def step(self, actions: np.ndarray, *results: Any) -> list[Episode]:
        if self._recorder is not None:
            return super().step(actions, *results)
        self._actions[...] = actions
        return self._run(self._actions, 1, _NO_ROUTINE, _NO_ROUTINE)

    def run_steps(self, count: int, actions: np.ndarray, act: Any, record: Any) -> list[Episode]:
        """As `StepsItself` describes it."""
        if (act, record) != self._routines[:2]:
            like = self._actions
            if (actions.shape, actions.dtype) != (like.shape, like.dtype) or not actions.flags.c_contiguous:
                raise ValueError(f"the actions must be contiguous {like.dtype} of shape {like.shape}")
            self._routines = act, record, *((each.address, each.table.ctypes.data) for each in (act, record))
        return self._run(actions, count, *self._routines[2:])

    def _run(self, actions: np.ndarray, count: int, act: tuple[int, int], record: tuple[int, int]) -> list[Episode]:
        if not self._counted_in_loop:
            self._hand_over_counts()
        batch = self._batch
        try:
            while (ended := self._loop(batch, actions, count, act, record)) == loop.NEEDS_SEEDS:
                self._derive_seeds()
        except loop.BadAction:
            given, space = actions[self._progress["row"]].tolist(), self._action_codec.space
            raise RunError(f"The policy chose {given}, which is not in {space}. Count choices from 0.") from None
        except Exception as error:
            copy = self._copies[row := self._progress["row"]]
            who = f"Environment copy {copy.index}, at step {copy.length} of its episode,"
            raise self._envs[row]._entries.failure(error, who) from None
        self._until_bounds -= count / _BOUNDS_RARER
        if self._until_bounds <= 0:
            self._check_bounds(row := self._progress["row"], self._envs[row]._observe()[0])
        if not ended:
            return []
        episodes = [Episode(row, score, length, {}) for row, score, length in batch.endings[:ended].tolist()]
        for column, key in enumerate(self._logged):
            for episode, word in zip(episodes, batch.infos[:ended, column, None], strict=True):
                held = self._envs[episode.row]._memory.fields[key].dtype
                episode.info[key] = float(word.view(held)[0])  # type: ignore[index]
        return episodes

    def _reset_to(self, row: int, seed: int, options: Mapping[str, Any] | None) -> tuple[Any, Mapping[str, Any]]:
        """Seeded in place, as the loop does it, since a new generator costs as much as a hundred steps."""
        env = self._envs[row]
        if not 0 <= seed < 2**32 or type(env.np_random.bit_generator) is not np.random.PCG64:
            return super()._reset_to(row, seed, options)
        seed_generator(env._memory.views["_generator"].item(), seed, self._batch.scratch)
        return self._copies[row].begin(None, options)

    def _hand_over_counts(self) -> None:
        copies, table = self._copies, self._batch.copies
        if any(type(env.np_random.bit_generator) is not np.random.PCG64 for env in self._envs):
            raise RunError("The np_random of a compiled environment was replaced. Leave it as reset() makes it.")
        for row, (copy, (_, episode, _)) in enumerate(zip(copies, self._counts.tolist(), strict=True)):
            if copy.episode != episode:
                table["seeded"][row] = copy.episode
            self._counts[row] = copy.length, copy.episode, copy.keeper.score
        self._progress["needs_seeds"] = self._progress["auto_reset"] = self._auto_reset
        self._counted_in_loop = True

    def _derive_seeds(self) -> None:
        table, seeds = self._batch.copies, self._batch.seeds
        ahead = seeds.shape[1]
        counts = table[["episode", "seeded"]].tolist()
        for copy, ring, (episode, seeded) in zip(self._all_copies, seeds, counts, strict=True):
            for number in range(seeded + 1, episode + ahead + 1):
                ring[number % ahead] = derive_seed(copy.seed, copy.index, number)
        table["seeded"], self._progress["needs_seeds"] = table["episode"] + ahead, False

    def _lay_out(self) -> loop.Batch:
        rows, ahead = self.rows, min(_SEEDS_AHEAD, max(8, _SEEDS_IN_ALL // self.rows))
        copies, info_addresses = np.zeros(rows, loop.COPY), np.zeros((rows, len(self._logged)), np.int64)
        for row, (env, limits) in enumerate(zip(self._envs, self._limits, strict=True)):
            places = {name: env._memory.address + field.offset for name, field in env._memory.fields.items()}
            addresses = [places[name] for name in ("_generator", "_given", "_observation", "_mask")]
            limit = min((each._max_episode_steps for each in limits), default=NO_LIMIT)
            copies[row] = (env._memory.address, *env._entries.addresses, *addresses, limit, 0, -1, -1, 0.0)
            info_addresses[row] = [places[key] for key in self._logged]
        no_masks, layout = np.zeros((rows, 0), bool), self.spaces.action
        encoding, one_hot = _encoding(self._observation_codec)
        return loop.Batch(
            progress=np.zeros(1, loop.PROGRESS),
            copies=copies,
            seeds=np.zeros((rows, ahead), np.int64),
            scratch=np.zeros(12, np.int64),
            endings=np.zeros(rows * ahead, loop.ENDING),
            info_addresses=info_addresses,
            infos=np.zeros((rows * ahead, len(self._logged)), np.int64),
            decoding=_decoding(self._action_codec),
            discrete=not layout.continuous,
            encoding=encoding,
            one_hot=one_hot,
            choice_ends=np.cumsum(layout.choices if layout.masked else (), dtype=np.int64),
            observations=self.observations.reshape(rows, -1),
            successors=self.successors.reshape(rows, -1),
            masks=no_masks if self.masks is None else self.masks,
            successor_masks=no_masks if self.successor_masks is None else self.successor_masks,
            **{name: getattr(self, name) for name in ("active", "rewards", "terminated", "truncated", "resets")},
        )


def _decoding(codec: ActionCodec) -> np.ndarray:
    (leaf,) = codec.leaves
    if isinstance(leaf, Reals):
        return np.array([leaf.scale, leaf.centre, leaf.low, leaf.high], np.float64)
    return np.array([np.ones(leaf.width), leaf.first, leaf.first, leaf.first + leaf.sizes - 1], np.float64)


def _encoding(codec: ObservationCodec) -> tuple[np.ndarray, bool]:
    (leaf,) = codec.leaves
    order = np.arange(np.prod(leaf.space.shape, dtype=int)).reshape(leaf.space.shape)
    table = np.zeros(order.size, loop.VALUE)
    if leaf.one_hot:
        table["place"], table["origin"] = leaf.offsets, leaf.first
        table["low"], table["high"] = leaf.first, leaf.first + leaf.sizes - 1
    else:
        table["place"] = np.argsort(np.moveaxis(order, -1, -3) if leaf.channels_last else order, axis=None)
        table["origin"] = leaf.origin
        table["low"], table["high"] = leaf.limits or (-np.inf, np.inf)
    return table, leaf.one_hot

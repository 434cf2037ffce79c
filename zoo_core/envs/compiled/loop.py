"""The machine code that steps a batch. It calls environments and policies by address, so one loop serves them all."""

import math
from typing import Any, NamedTuple

import numpy as np

from zoo_core.caching import njit
from zoo_core.envs.compiled.entries import Misfit
from zoo_core.envs.compiled.intrinsics import INNER, POLL_EVERY, call_c, call_entry, check_signals, pointer
from zoo_core.envs.compiled.seeding import seed_generator

_ADDRESSES = ("memory", "reset", "step", "generator", "given", "observation", "mask")
COPY = np.dtype([*((name, "i8") for name in (*_ADDRESSES, "limit", "length", "episode", "seeded")), ("score", "f8")])
"""`seeded` is the last episode whose seed is in `Batch.seeds`."""
ENDING = np.dtype([("row", "i8"), ("score", "f8"), ("length", "i8")])
VALUE = np.dtype([("place", "i8"), ("origin", "f8"), ("low", "f8"), ("high", "f8")])
PROGRESS = np.dtype([("row", "i8"), ("endings", "i8"), ("needs_seeds", "i8"), ("auto_reset", "i8")])
NEEDS_SEEDS = -1


class BadAction(Exception):
    """A choice that the action space does not have."""


class Batch(NamedTuple):
    progress: np.ndarray
    copies: np.ndarray
    seeds: np.ndarray
    """[rows, n] a ring of the seeds of each copy's coming episodes."""
    scratch: np.ndarray
    endings: np.ndarray
    info_addresses: np.ndarray
    infos: np.ndarray
    """[endings, keys] the bits of what was at `info_addresses[row]`."""
    decoding: np.ndarray
    """[4, width] an action's scale, centre, low and high."""
    discrete: bool
    encoding: np.ndarray
    """A `VALUE` for each number of an observation."""
    one_hot: bool
    choice_ends: np.ndarray
    observations: np.ndarray
    successors: np.ndarray
    masks: np.ndarray
    successor_masks: np.ndarray
    active: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    resets: np.ndarray


# Nothing here allocates, and counting references to so many arrays would cost more than a step.
_inner = njit(cache=False, _nrt=False, forceinline=True, **INNER)


@njit(_nrt=False)
def run_steps(batch: Batch, actions: np.ndarray, count: int, act: tuple[int, int], record: tuple[int, int]) -> int:
    """Take up to `count` steps, as `StepsItself` describes, and give the number of episodes that ended.

    `act` and `record` are the addresses of a routine and its table, or zeros. While a ring of seeds is used up, it
    takes no step and gives `NEEDS_SEEDS`.
    """
    progress = batch.progress[0]
    if progress.needs_seeds:
        return NEEDS_SEEDS
    progress.endings = 0
    for _ in range(count):
        if act[0] and call_c(act[0], act[1]):
            break
        going = False
        for row in range(len(batch.copies)):
            batch.rewards[row] = 0
            batch.terminated[row] = batch.truncated[row] = batch.resets[row] = False
            if batch.active[row]:
                check_signals(POLL_EVERY // 4)
                progress.row = row
                _step(batch, row, actions)
                going |= batch.active[row]
        if record[0]:
            call_c(record[0], record[1])
        if progress.needs_seeds or not going:
            break
    return progress.endings


@_inner
def _step(batch: Batch, row: int, actions: np.ndarray) -> None:
    copy, decoding, progress = batch.copies[row], batch.decoding, batch.progress[0]
    given = pointer(copy.given, np.float64)
    for n in range(actions.shape[1]):
        value = actions[row, n] * decoding[0, n] + decoding[1, n]
        given[n] = decoding[2, n] if value < decoding[2, n] else decoding[3, n] if value > decoding[3, n] else value
        if batch.discrete and given[n] != value:
            raise BadAction
    copy.length += 1
    reward, terminated, truncated = call_entry(copy.step, copy.memory)
    copy.score += reward
    if not math.isfinite(np.float32(reward)):
        raise Misfit("a reward that is NaN or infinite")
    batch.rewards[row] = reward
    ended = terminated or truncated or copy.length >= copy.limit
    _show(batch, copy, batch.successors[row], batch.successor_masks[row], ended)
    if ended:
        batch.terminated[row], batch.truncated[row], batch.resets[row] = terminated, not terminated, True
        ending = batch.endings[progress.endings]
        ending.row, ending.score, ending.length = row, copy.score, copy.length
        for n in range(batch.infos.shape[1]):
            batch.infos[progress.endings, n] = pointer(batch.info_addresses[row, n], np.int64)[0]
        progress.endings += 1
        batch.active[row] = progress.auto_reset
    if ended and progress.auto_reset:
        copy.episode, copy.length, copy.score = copy.episode + 1, 0, 0.0
        progress.needs_seeds |= copy.episode == copy.seeded
        seed = batch.seeds[row, copy.episode % batch.seeds.shape[1]]
        seed_generator(pointer(copy.generator, np.int64)[0], seed, batch.scratch)
        call_entry(copy.reset, copy.memory)
        ended = False
    _show(batch, copy, batch.observations[row], batch.masks[row], ended)


@_inner
def _show(batch: Batch, copy: Any, observation: np.ndarray, mask: np.ndarray, final: bool) -> None:
    values = pointer(copy.observation, np.float64)
    for n in range(len(observation) * batch.one_hot):
        observation[n] = 0
    for n in range(len(batch.encoding)):
        value, rule = values[n], batch.encoding[n]
        if not math.isfinite(np.float32(value)):
            raise Misfit("an observation that is NaN or infinite")
        if not rule.low <= value <= rule.high:
            raise Misfit("an observation that is outside its space")
        if batch.one_hot:
            observation[rule.place + int(value - rule.origin)] = 1
        else:
            observation[rule.place] = value - rule.origin
    flags, start, stuck = pointer(copy.mask, np.uint8), 0, False
    for end in batch.choice_ends:
        allowed = False
        for n in range(start, end):
            allowed |= flags[n] != 0
        start, stuck = end, stuck or not allowed
    if stuck and not final:
        raise Misfit("an action_mask that allows no action")
    for n in range(len(mask)):
        mask[n] = flags[n] != 0 or stuck

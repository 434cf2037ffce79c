"""An environment that is already made. A run needs several, so it is copied if copies prove to behave as it does."""

import contextlib
import copy
import io
import itertools
import multiprocessing.connection
import multiprocessing.process
import pickle
import random
import time
import types
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils import EzPickle
from gymnasium.utils.env_checker import data_equivalence

from zoo_core.api import InputError
from zoo_core.api.seeding import derive_seed, separate_globals
from zoo_core.envs.actions import ActionCodec, random_actions
from zoo_core.envs.given.batches import Batch, as_batch, is_vec_env
from zoo_core.envs.wrappers import MASK, prepare
from zoo_core.preprocessors.action_masks import ActionMasks, mask_source
from zoo_core.registry import references

_COMPARED_STEPS = 30
_MOST_SECONDS = 1.0
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


class Instance:
    """Makes environments as a user's function would: copies of `original`, or else the original itself."""

    def __init__(self, original: Any) -> None:
        self.original, self.__name__ = original, references.short_name(original)
        self.opening_steps = 0
        """How many steps of its first episode were seen to pass, when the original was played to test a copy."""
        self.obstacle = self._try_copying()
        """Why it cannot be copied, if it cannot."""

    def __call__(self, **args: Any) -> gymnasium.Env:
        if args:
            raise InputError(
                f"An environment that is already made takes no arguments ({', '.join(args)}). Pass its class or a "
                "function that makes one."
            )
        if self.obstacle:
            return self.lend()
        twin, generators = _copy_of(self.original)
        return as_batch(twin) or _OwnRandomness(twin, generators)

    def lend(self) -> gymnasium.Env:
        """The original, which stays open when this is closed."""
        if (batch := as_batch(self.original)) is None:
            return _Borrowed(self.original)
        batch.borrowed = True
        return batch

    def _try_copying(self) -> str | None:
        try:
            _DryRun(io.BytesIO()).dump(self.original)
            twin = _copy_of(self.original)[0]
        except Exception as error:
            return f"it cannot be copied ({error})"
        try:
            with separate_globals(0):
                expected = _record(_play(self.lend(), 0))
        except Exception:  # a fault of its own, which examining it names
            return "it fails when it is played"
        self.opening_steps = sum(1 for _ in itertools.takewhile(lambda step: not np.any(step[2:]), expected[1:]))
        # The original is played in between, to show state that the two share.
        with separate_globals(0), contextlib.suppress(Exception):
            steps = _in_turn(_play(as_batch(twin) or twin, 0), _play(self.lend(), 1))
            if data_equivalence(expected, _record(steps, len(expected)), exact=True):
                twin.close()  # only now is it known to hold nothing of the original's
                return None
        return "a copy of it behaves differently"


def as_maker(env: Any) -> Any:
    """Anything but an environment passes through."""
    return Instance(env) if isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv) or is_vec_env(env) else env


def play_batch(batch: Batch, seed: int) -> Iterator[tuple[Any, ...]]:
    """The observations, and after the first the rewards and flags too, under seeded random play."""
    rng, codec = np.random.default_rng(seed), ActionCodec(batch.action_space)
    observations, masks = batch.begin([derive_seed(seed, row) for row in range(batch.size)])
    yield (observations,)
    while True:
        allowed = None
        if masks is not None and codec.layout.choices:
            everything = np.ones(codec.layout.options, bool)
            allowed = np.stack([everything if mask is None else codec.encode_mask(mask) for mask in masks])
        step = batch.advance(batch.batched(codec, random_actions(codec.layout, batch.size, allowed, rng)))
        masks = step.masks
        yield step.observations, step.rewards, step.terminated, step.truncated


def _play(raw: gymnasium.Env, seed: int) -> Iterator[tuple[Any, ...]]:
    if isinstance(raw, Batch):
        yield from play_batch(raw, seed)
    env = prepare(raw, [ActionMasks()] if mask_source(raw) is not None else [], training=True)[0]
    rng, codec = np.random.default_rng(seed), ActionCodec(env.action_space)
    for episode in itertools.count():
        (observation, info), over = env.reset(seed=derive_seed(seed, episode)), False
        yield (observation,)
        while not over:
            masks = codec.encode_mask(info[MASK])[None] if info.get(MASK) is not None and codec.layout.choices else None
            *result, info = env.step(codec.decode(random_actions(codec.layout, 1, masks, rng))[0])
            over = bool(result[2] or result[3])
            yield tuple(result)


def _record(steps: Iterator[Any], count: int | None = None) -> list[Any]:
    recorded, deadline = [], time.perf_counter() + _MOST_SECONDS
    for step in itertools.islice(steps, count or _COMPARED_STEPS):
        recorded.append(copy.deepcopy(step))
        if count is None and len(recorded) > 1 and time.perf_counter() > deadline:
            break
    return recorded


def _in_turn(shown: Iterator[Any], hidden: Iterator[Any]) -> Iterator[Any]:
    for step in shown:
        yield step
        with separate_globals(1):
            next(hidden)


class _DryRun(pickle.Pickler):
    """Finds what cannot be copied without making a copy, whose end would close the original's pipes."""

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, multiprocessing.connection.Connection | multiprocessing.process.BaseProcess):
            raise TypeError("it has processes of its own")
        # `deepcopy` shares classes and functions, so what they refer to is no obstacle.
        return 0 if isinstance(value, type | types.FunctionType) else None


def _copy_of(original: Any) -> tuple[Any, list[Any]]:
    """With the copy's random generators."""
    memo: dict[int, Any] = {}
    twin = copy.deepcopy(original, memo)
    copied = list(memo.get(id(memo), ()))
    for old in copied:
        if isinstance(old, EzPickle):  # which copies by calling __init__ again, and forgets what was set since
            vars(memo[id(old)]).update(
                copy.deepcopy({key: value for key, value in vars(old).items() if _is_plain(value)})
            )
    return twin, [memo[id(old)] for old in copied if isinstance(old, _GENERATORS)]


def _is_plain(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return bool(value) and all(map(_is_plain, value.values() if isinstance(value, Mapping) else value))
    if isinstance(value, np.ndarray):
        return value.base is None and value.dtype != object
    return isinstance(value, int | float | str | np.generic | gymnasium.Space)


class _Borrowed(gymnasium.Wrapper):
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self.env.reset(seed=seed) if options is None else self.env.reset(seed=seed, options=options)

    def close(self) -> None:
        pass


class _OwnRandomness(_Borrowed):
    """Copies would all draw the same numbers from a generator that `reset` does not seed."""

    def __init__(self, env: gymnasium.Env, generators: list[Any]) -> None:
        super().__init__(env)
        self._generators = generators
        self.step = env.step  # type: ignore[method-assign]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        for number, generator in enumerate(self._generators):
            own = derive_seed(seed or 0, "copied generator", number)
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = type(generator.bit_generator)(own).state
            else:
                generator.seed(own)
        self._generators = []
        return super().reset(seed=seed, options=options)

    def close(self) -> None:
        self.env.close()

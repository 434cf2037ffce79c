"""A checked recipe for a user's own batch of environments."""

import contextlib
import dataclasses
import functools
import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from zoo_core.api import EnvFactory, EnvRequest, InputError, RunError, VectorEnv
from zoo_core.envs.actions import ActionCodec, random_actions
from zoo_core.envs.given.batches import Batch, row_of
from zoo_core.envs.given.instances import Instance, play_batch
from zoo_core.envs.given.vector import BatchVectorEnv
from zoo_core.envs.result_checks import Misfit
from zoo_core.envs.source import Source, codecs_of
from zoo_core.envs.wrappers import MASK, normalizing
from zoo_core.preprocessors.basic import Unchanged
from zoo_core.registry import references

_SAMPLED_ROWS = 4
_TRIAL_STEPS = 3


@dataclass(frozen=True, kw_only=True)
class BatchSource(Source):
    size: int

    @classmethod
    def examine(cls, factory: EnvFactory, request: EnvRequest, seed: int, raw: gymnasium.Env) -> "BatchSource":
        assert isinstance(raw, Batch)
        name = references.short_name(request.env)
        if any(not isinstance(link, Unchanged) for link in request.preprocessors or ()):
            raise InputError(
                "Preprocessors wrap single environments, and this is a batch. Wrap its environments where you make "
                "them, or pass a single one."
            )
        try:
            masks = raw.begin([seed] * raw.size)[1]
            first = {MASK: None if masks is None else masks[0]}
            observations, actions, sample = codecs_of(raw, first, request.read_as, functools.partial(_rows, raw))
            borrowed, raw.borrowed = raw.borrowed, True  # the caller closes it
            try:
                trial = BatchVectorEnv(raw, name, observations, actions, range(raw.size), seed)
                with contextlib.closing(trial):
                    seconds = _time_steps(trial)
            finally:
                raw.borrowed = borrowed
        except Misfit as misfit:
            raise InputError(f"The batch {name} gave {misfit}") from None
        except RunError as error:
            raise InputError(str(error)) from error
        request = dataclasses.replace(request, read_as=observations.read_as)
        return cls(
            *(factory, request, seed, observations, actions, seconds, None, (), sample),
            normalized_by=normalizing(raw.layers()),
            size=raw.size,
        )

    @property
    def fixed_copies(self) -> int:
        return self.size

    def open(
        self, indices: Sequence[int], *, native: bool = True, arrays: Mapping[str, np.ndarray] | None = None
    ) -> VectorEnv:
        request = self.request
        if native and len(indices) > self.size:
            raise InputError(f"The batch has {self.size} environments, and the algorithm asks for {len(indices)}.")
        batch: Any = request.env.lend() if isinstance(request.env, Instance) and request.training else self.make()
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(batch.close)
            self._check_spaces(batch)
            name, codecs = references.short_name(request.env), (self.observations, self.actions)
            on_failure.pop_all()
        return BatchVectorEnv(batch, name, *codecs, indices[: batch.size], self.seed, request.info_keys)


def _rows(batch: Batch, _: ActionCodec) -> Iterator[Any]:
    """One row at a time, so that neighbours in the sample are neighbours in an episode."""
    for row in itertools.cycle(range(min(batch.size, _SAMPLED_ROWS))):
        for observations, *_rest in itertools.islice(play_batch(batch, row), 16):
            yield row_of(observations, row)


def _time_steps(env: VectorEnv) -> float:
    rng = np.random.default_rng(0)
    env.reset()
    start = time.perf_counter()
    for _ in range(_TRIAL_STEPS):
        env.step(random_actions(env.spaces.action, env.rows, env.masks, rng))
    return (time.perf_counter() - start) / (_TRIAL_STEPS * env.rows)

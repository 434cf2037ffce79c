"""A checked, picklable recipe for a run's environments."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import gymnasium
import numpy as np

from zoo_core.api import EnvFactory, EnvRequest, Episode, InputError, RunError, Spaces, VectorEnv
from zoo_core.envs.actions import ActionCodec
from zoo_core.envs.batched.copies import Copy
from zoo_core.envs.batched.vector import LocalVectorEnv
from zoo_core.envs.compiled import compiled_batch, is_compiled
from zoo_core.envs.examining.api_check import ApiCheck
from zoo_core.envs.examining.sampling import random_play, sample_parts
from zoo_core.envs.examining.slips import MASK_REMEDY, StaleObservations, misnamed_mask
from zoo_core.envs.given.instances import Instance
from zoo_core.envs.observations import ObservationCodec
from zoo_core.envs.readings import is_settled, settle
from zoo_core.envs.spaces import leaves
from zoo_core.envs.wrappers import MASK, layers, normalizing, prepare
from zoo_core.preprocessors.action_masks import mask_source
from zoo_core.registry import references

_TIMED_STEPS = 20
_TIMED_SECONDS = 0.05


@dataclass(frozen=True)
class Source:
    factory: EnvFactory
    request: EnvRequest
    seed: int
    observations: ObservationCodec
    actions: ActionCodec
    step_seconds: float
    """The measured cost of one step of one copy."""
    registration: Any
    """The Gymnasium registry's entry, which a worker lacks if it was made at run time."""
    unsaved_wrappers: tuple[str, ...] = ()
    """Wrappers whose state, if they have any, a snapshot would miss."""
    sample: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    """What some parts of the observation held under random play, until their reading is settled."""
    masks_after: int | None = None
    """If an `action_masks()` method goes unused, after how many of the preprocessors it is to be read."""
    normalized_by: tuple[str, ...] = ()
    """Wrappers that keep running statistics, which a policy would not take along."""
    was_made: bool = True
    """Whether an environment has been made with exactly these arguments."""
    compiled: bool = False
    """Whether its copies step in machine code."""
    slips: tuple[str, ...] = ()
    """Warnings of what looks like a mistake in the environment."""

    @classmethod
    def examine(cls, factory: EnvFactory, request: EnvRequest, seed: int, raw: gymnasium.Env) -> "Source":
        """Learn the spaces from `raw`, a fresh environment of this request, and try a few steps of it."""
        for role in ("observation", "action"):
            if getattr(raw, f"{role}_space", None) is None:
                raise InputError(f"The environment has no {role}_space. Set one in its __init__.")
        env, keeper = prepare(ApiCheck(raw), (), request.training)
        places = [0] if mask_source(env) is not None else []
        for place, preprocessor in enumerate(request.preprocessors or (), 1):
            before, env = mask_source(env), preprocessor.wrap(env, training=request.training)
            places += [place] if mask_source(env) is not before else []
        for role in ("observation", "action"):  # only now, since a preprocessor may drop what is not supported
            list(leaves(getattr(env, f"{role}_space"), role))
        first, first_info = env.reset(seed=seed)
        misnamed = misnamed_mask(env, first, first_info) if request.training else None
        slips = [f"{misnamed} {MASK_REMEDY}"] if misnamed else []
        observations, actions, sample = codecs_of(env, first_info, request.read_as, functools.partial(random_play, env))
        trial = Copy(env, keeper, 0, seed)
        kind = None
        if is_compiled(raw):  # which needs no ApiCheck
            trial = Copy(*prepare(raw, request.preprocessors or (), request.training), 0, seed)
            kind = compiled_batch([trial], warn=request.training)
        try:
            batch = (kind or LocalVectorEnv)([trial], observations, actions)
            batch.reset()
            stale = StaleObservations(batch, observations.space)
            seconds = _time_steps(batch, stale.after_step)
        except RunError as error:
            raise InputError(str(error)) from error
        will_train_itself = isinstance(request.env, Instance) and request.env.obstacle
        if request.training and not will_train_itself and (warning := stale.warning(seconds)):
            slips.append(warning)
        registration = gymnasium.registry.get(request.env) if isinstance(request.env, str) else None
        unsaved = trial.unsaved_wrappers()
        unused = places[-1] if places and actions.layout.choices and not actions.layout.masked else None
        request = dataclasses.replace(request, read_as=observations.read_as)
        found = (observations, actions, seconds, registration, unsaved, sample, unused, normalizing(layers(env)))
        return cls(factory, request, seed, *found, compiled=kind is not None, slips=tuple(slips))

    def read_as(self, settled: tuple[str, ...]) -> Self:
        observations = ObservationCodec(self.observations.space, self.observations.frames, settled)
        request = dataclasses.replace(self.request, read_as=settled)
        return dataclasses.replace(self, request=request, observations=observations, sample={})

    @property
    def spaces(self) -> Spaces:
        return Spaces(self.observations.layout, self.actions.layout)

    @property
    def plays_itself(self) -> bool:
        return False

    @property
    def cannot_copy(self) -> str | None:
        """If the user gave an instance and it is the only one that there can be, the reason."""
        return self.request.env.obstacle if isinstance(self.request.env, Instance) else None

    @property
    def fixed_copies(self) -> int | None:
        """How many copies training has, if that is not for the algorithm to choose."""
        return 1 if self.cannot_copy else None

    def for_evaluation(self, args: Mapping[str, Any]) -> "Source":
        request = dataclasses.replace(self.request, args={**self.request.args, **args}, training=False)
        return dataclasses.replace(self, request=request, was_made=self.was_made and not args)

    def open(
        self, indices: Sequence[int], *, native: bool = True, arrays: Mapping[str, np.ndarray] | None = None
    ) -> VectorEnv:
        """With `arrays`, single environments show their results in those."""
        if self.registration is not None:
            gymnasium.registry.setdefault(self.registration.id, self.registration)
        if native and arrays is None:
            batch = self.factory.make_batch(self.request, self.spaces, indices, self.seed)
            if batch is not None:
                return batch
        with contextlib.ExitStack() as on_failure:
            copies = []
            for index, raw in zip(indices, self._make_several(len(indices), not native, on_failure), strict=False):
                env, keeper = prepare(raw, self.request.preprocessors or (), self.request.training)
                copies.append(Copy(env, keeper, index, self.seed))
                copies[-1].claim()
                on_failure.callback(copies[-1].release)
            self._check_spaces(copies[0].env)
            on_failure.pop_all()
        kind = compiled_batch(copies) or LocalVectorEnv
        return kind(copies, self.observations, self.actions, self.request.info_keys, arrays)

    def make(self) -> Any:
        try:
            return self.factory.make(self.request.env, self.request.args)
        except InputError as error:
            if not self.was_made or (cause := error.__cause__) is None:
                raise
            raise InputError(
                f"Could not make another copy of {references.short_name(self.request.env)}, though the first was made: "
                f"{type(cause).__name__}: {str(cause).rstrip('.')}. If it allows only one instance at a time, train "
                "with --set num_envs=1 --eval-every 0."
            ) from cause

    def _make_several(self, count: int, fewer_will_do: bool, on_failure: contextlib.ExitStack) -> list[Any]:
        """Episodes that are played from seeds can take turns on as many copies as a simulator allows."""
        made: list[Any] = []
        for _ in range(1 if fewer_will_do and self.cannot_copy else count):
            try:
                made.append(self.make())
            except InputError:
                if made and fewer_will_do:
                    break
                raise
            on_failure.callback(made[-1].close)
        return made

    def _check_spaces(self, env: gymnasium.Env) -> None:
        found = Spaces(
            ObservationCodec(env.observation_space, self.observations.layout.frames, self.observations.read_as).layout,
            ActionCodec(env.action_space, self.actions.layout.masked).layout,
        )
        if found != self.spaces:
            raise InputError(
                f"With the arguments {dict(self.request.args)} the environment has observations "
                f"{env.observation_space} and actions {env.action_space}, but the policy is for "
                f"{self.observations.space} and {self.actions.space}. Use arguments that keep the spaces."
            )


def codecs_of(
    env: gymnasium.Env,
    first_info: Mapping[str, Any],
    read_as: Sequence[str],
    play: Callable[[ActionCodec], Iterator[Any]],
) -> tuple[ObservationCodec, ActionCodec, dict[str, np.ndarray]]:
    """With the sample that the reading was chosen by. `play` gives observations, if any are needed."""
    frames = next((layer.stack_size for layer in layers(env) if hasattr(layer, "stack_size")), 1)
    space, actions = env.observation_space, ActionCodec(env.action_space, first_info.get(MASK) is not None)
    sample = {} if is_settled(space, read_as) else sample_parts(space, play(actions))
    return ObservationCodec(space, frames, settle(space, read_as, sample)), actions, sample


def _time_steps(env: VectorEnv, after_step: Callable[[Sequence[Episode]], None]) -> float:
    layout = env.spaces.action
    actions = np.zeros((1, layout.width), layout.dtype)
    times: list[float] = []
    while len(times) < _TIMED_STEPS and sum(times[1:]) < _TIMED_SECONDS:
        if env.masks is not None:
            allowed = np.split(env.masks[0], np.cumsum(layout.choices)[:-1])
            actions[0, : len(allowed)] = [flags.argmax() for flags in allowed]
        start = time.perf_counter()
        ended = env.step(actions)
        times.append(time.perf_counter() - start)
        after_step(ended)
    return float(np.median(times))

"""The contract of a preprocessor or an env factory, seen through the batches of environments that it leads to."""

import contextlib
import functools
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from unittest import SkipTest

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, Space

from zoo_core.api import EnvRequest, InputError, Preprocessor
from zoo_core.envs.source import Source
from zoo_core.envs.wrappers import prepare
from zoo_core.executors.process import ProcessExecutor
from zoo_core.preprocessors.choice import build_chain
from zoo_core.registry import references
from zoo_core.settings.examining import open_source
from zoo_core.storage.checkpoints import read_state, write_state
from zoo_core.testing.audit import IMAGE, VECTOR, RestorableRandomEnv, outside
from zoo_core.testing.case import Case, Violation, case
from zoo_core.testing.trial import difference
from zoo_core.testing.walks import COPIES, STEPS, Walker, fresh_walk, random_step, walk

Sources = Callable[[], list[Source]]
_USUAL_ENV = "CartPole-v1"


def preprocessor_cases(piece: Any, env: Any, args: Mapping[str, Any], seed: int) -> list[Case]:
    samples: list[tuple[Space, Space]] = [(VECTOR, Discrete(3)), (VECTOR, Box(-2, 1, (2,))), (IMAGE, Discrete(3))]
    envs = [env] if env is not None else [functools.partial(RestorableRandomEnv, *sample) for sample in samples]
    chain = tuple(link.preprocessor for link in build_chain([piece]))
    sources = functools.cache(lambda: _open(envs, args, chain, None))
    first = [case(spaces, sources, seed, needs="targets"), case(learns_nothing, sources, seed, needs="spaces")]
    return first + _batch_cases(sources, seed)


def factory_cases(reference: Any, env: Any, args: Mapping[str, Any], seed: int) -> list[Case]:
    sources = functools.cache(lambda: _open([env or _USUAL_ENV], args, (), reference))
    first = [case(spaces, sources, seed, needs="targets"), case(endings, sources, seed, needs="spaces")]
    return first + _batch_cases(sources, seed)


def _batch_cases(sources: Sources, seed: int) -> list[Case]:
    rest = [case(check, sources, seed, needs="seeds") for check in (resume, workers)]
    return [case(seeds, sources, seed, needs="spaces"), *rest]


def spaces(sources: Sources, seed: int) -> None:
    """Observations lie in the declared space, and the spaces are the same for training and evaluation."""
    for source in sources():
        for training in (True, False):
            raw = source.factory.make(source.request.env, source.request.args)
            with contextlib.closing(prepare(raw, source.request.preprocessors or (), training)[0]) as env:
                found = (env.observation_space, env.action_space)
                if found != (source.observations.space, source.actions.space):
                    raise Violation(
                        f"With training={training} the spaces are {found}, and at first they were "
                        f"{(source.observations.space, source.actions.space)}.",
                        "The spaces depend on `training`, or on what was made before.",
                    )
                _require_inside(env, seed)


def learns_nothing(sources: Sources, seed: int) -> None:
    """An episode does not depend on the episodes before it."""
    for source in sources():
        with contextlib.closing(source.open(range(COPIES), native=False)) as env:
            plays = []
            for _ in range(2):
                env.play(range(COPIES))
                plays.append(walk(env, seed))
        if change := difference(*plays):
            raise Violation(
                f"When the same episodes are played again, {change}.",
                "A wrapper keeps something across reset(), or draws random numbers that do not follow the reset seed. "
                "Statistics belong in the policy, which is saved.",
            )


def endings(sources: Sources, seed: int) -> None:
    """A step that ends an episode reports it, flags one kind of ending, and keeps the true successor apart."""
    for source in sources():
        with contextlib.closing(source.open(range(COPIES))) as env:
            env.reset()
            rng = np.random.default_rng(seed)
            for step in range(1, 5 * STEPS):
                episodes, going = random_step(env, rng), env.active & ~env.resets
                ended = env.terminated | env.truncated
                faults = {
                    "is both terminated and truncated": (env.terminated & env.truncated).any(),
                    "was reset, but is neither terminated nor truncated": (env.resets & ~ended).any(),
                    "has an episode reported but was not reset": not all(env.resets[e.row] for e in episodes),
                    "was reset with no episode reported": env.resets.any() and not episodes,
                    "goes on from other than its successor": (env.observations != env.successors)[going].any(),
                }
                for fault in (fault for fault, found in faults.items() if found):
                    raise Violation(f"At step {step} a row {fault}.", "The batch does not reset as `VectorEnv` says.")


def seeds(sources: Sources, seed: int) -> None:
    """The same seed and actions give the same steps."""
    for source in sources():
        if change := difference(fresh_walk(source, seed), fresh_walk(source, seed)):
            raise Violation(
                f"Between two batches, {change}.", "Copies share state, or their randomness ignores the seed."
            )


def resume(sources: Sources, seed: int) -> None:
    """Environments that are restored in mid-episode carry on as the first ones did."""
    for source in sources():
        if not source.factory.restorable:
            raise SkipTest("the factory declares that it cannot restore")
        with contextlib.closing(source.open(range(COPIES))) as env, tempfile.TemporaryDirectory() as folder:
            env.reset()
            walk(env, seed)
            write_state(Path(folder, "state"), env.state_dict())
            state, expected = read_state(Path(folder, "state")), walk(env, seed)
        with contextlib.closing(source.open(range(COPIES))) as env:
            env.reset()
            env.load_state_dict(state)
            if change := difference(expected, walk(env, seed)):
                raise Violation(
                    f"Between an unbroken and a restored batch, {change}.",
                    "A wrapper or a batch remembers something that is not in its state_dict(). In a wrapper, "
                    "subclass `Stateful` and name it in `saved`.",
                )


def workers(sources: Sources, seed: int) -> None:
    """It loads in a worker process, and gives the same steps there."""
    with contextlib.closing(ProcessExecutor()) as executor:
        pool = executor.start([Walker])
        for source in sources():
            if change := difference(fresh_walk(source, seed), pool.map("walk", [(source, seed)])[0]):
                raise Violation(f"Between here and a worker, {change}.", "It relies on state of the main process.")


def _open(envs: list[Any], args: Mapping[str, Any], chain: tuple[Preprocessor, ...], factory: Any) -> list[Source]:
    """A source for each of the environments that is not refused."""
    opened, refusals = [], []
    for env in envs:
        try:
            opened.append(open_source(EnvRequest(references.absolute(env), args, chain), factory))
        except InputError as error:
            refusals.append(str(error))
    if not opened:
        raise Violation(refusals[0], "If it is not meant for the environments that were tried, name one with --env.")
    return opened


def _require_inside(env: gymnasium.Env, seed: int) -> None:
    env.action_space.seed(seed)
    observation, ended = env.reset(seed=seed)[0], False
    for _ in range(STEPS):
        if problem := outside(env.observation_space, observation):
            raise Violation(f"In one step, {problem}.", "Observations are changed, but `observation_space` is not.")
        if ended:
            observation, ended = env.reset()[0], False
        else:
            observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
            ended = terminated or truncated

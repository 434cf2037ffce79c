"""Plays episodes with a policy, at random or with a user's function, and writes them as a dataset."""

import contextlib
import inspect
import json
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from zoo_core.api import InputError
from zoo_core.api.seeding import derive_seed, separate_globals
from zoo_core.datasets.episodes import Flaw, RawEpisode, checked_values, naming_flaws, stack, take
from zoo_core.datasets.loading import require_single
from zoo_core.datasets.playback import Tape
from zoo_core.datasets.reading import ENV_ORIGIN, MASKS_FROM_METHOD, import_minari
from zoo_core.datasets.writing import write_dataset
from zoo_core.envs.result_checks import Misfit
from zoo_core.envs.wrappers import MASK, layers
from zoo_core.inference.agent import Agent
from zoo_core.inference.saved_policy import SavedPolicy, open_policy
from zoo_core.preprocessors.atari_console import Console
from zoo_core.registry import references
from zoo_core.settings.examining import examine_env
from zoo_core.settings.flags import in_python_terms
from zoo_core.settings.plan import DEFAULTS
from zoo_core.settings.roster import RANDOM
from zoo_core.settings.run import RunSettings, plain
from zoo_core.settings.urls import is_url
from zoo_core.threads import torch_threads

_log = logging.getLogger("zoo")
_Act = Callable[[Any, Mapping[str, Any]], Any]


@dataclass(frozen=True)
class Recording:
    """The episodes that `record` has written. It can be passed wherever a dataset's folder is wanted."""

    path: Path
    returns: tuple[float, ...]
    lengths: tuple[int, ...]

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"<Recording: {len(self.returns):,} episodes, mean return {np.mean(self.returns):,.6g}, in {self.path}>"


@in_python_terms
def record(
    policy: Any,
    env: Any = None,
    *,
    episodes: int,
    out: str | os.PathLike[str],
    seed: int = 0,
    env_args: Mapping[str, Any] | None = None,
    deterministic: bool = True,
    max_steps: int | None = None,
    append: bool = False,
    trust_code: bool = False,
) -> Recording:
    """Play episodes and write them as a Minari dataset in the folder `out`.

    `policy` is a run's folder, a policy file, an `Agent`, `"random"`, or a function from an observation to an action. A
    function of two arguments also gets the info. The dataset holds the environment's own observations and actions,
    before any preprocessing. With `append`, new episodes are added to a dataset that is already there.
    """
    if episodes < 1 or (max_steps is not None and max_steps < 1):
        raise InputError("A dataset needs at least one episode of at least one step. Raise --episodes or --max-steps.")
    minari = import_minari()
    if saved := _saved_policy(policy, env, trust_code):
        source, name = saved.open_source(env, env_args), saved.algorithm.spec.name
    elif env is None:
        raise InputError(f"Say which environment {references.short_name(policy)} is to play, with --env.")
    else:
        source = examine_env(RunSettings.parse({"env": env, "env_args": env_args or {}})).source
        name = references.short_name(policy)
    require_single(source)
    first = 0
    with contextlib.suppress(OSError, ValueError, KeyError):  # writing names what is wrong with it
        data = Path(out).expanduser() / "data"
        first = minari.dataset.minari_storage.MinariStorage.read_raw_metadata(data)["total_episodes"]
    seed, cap = (
        derive_seed("record", seed, first),
        max_steps or (saved.max_steps if saved else DEFAULTS["eval_max_steps"]),
    )
    returns, lengths, capped = list[float](), list[int](), list[bool]()

    def play() -> Iterator[RawEpisode]:
        for number in range(first, first + episodes):
            with naming_flaws("The recording", number):
                capped.append(_play(played, tape, act, derive_seed(seed, number), cap))
                episode = tape.episode()
            returns.append(float(episode.rewards.sum()))
            lengths.append(len(episode.rewards))
            yield episode

    with contextlib.ExitStack() as closing:
        closing.enter_context(separate_globals(seed))
        closing.enter_context(torch_threads(1))
        raw = closing.enter_context(contextlib.closing(source.make()))
        played, act = _player(saved or policy, tape := Tape(raw), np.random.default_rng(seed), deterministic)
        with naming_flaws("The recording", first):
            tape.reset(seed=seed)
        metadata = {"algorithm_name": name} | ({MASKS_FROM_METHOD: True} if tape.masks_from_method else {})
        if raw.spec is None:
            origin = {"id": references.short_name(source.request.env), "kwargs": plain(dict(source.request.args))}
            metadata[ENV_ORIGIN] = json.dumps(origin)
        path = write_dataset(out, play(), raw, metadata, append)
    if any(capped):
        _log.warning(f"{sum(capped):,} episodes were cut off at {cap:,} steps. --max-steps raises that.")
    return Recording(path, tuple(returns), tuple(lengths))


def _saved_policy(policy: Any, env: Any, trust_code: bool) -> SavedPolicy | None:
    if isinstance(policy, Agent):
        return policy._saved
    if not isinstance(policy, str | os.PathLike) or policy == RANDOM:
        return None
    if (text := os.fspath(policy)).endswith(".py"):
        raise InputError(f"Say which function in the file chooses the actions: {text}:NAME")
    if ":" in text and not (is_url(text) or Path(text).expanduser().exists()):
        return None
    file = open_policy(text)
    return SavedPolicy(file.for_env(env), file.trusted or trust_code, {})


def _player(policy: Any, tape: Tape, rng: np.random.Generator, deterministic: bool) -> tuple[gymnasium.Env, _Act]:
    """The environment as the policy meets it, and the policy."""
    if isinstance(policy, SavedPolicy):
        agent = Agent(policy)
        agent._rng = rng
        env = agent.wrap(tape)
        if any(isinstance(layer, Console) for layer in layers(env)):
            raise InputError(
                "This policy's Atari preprocessor takes frame skipping and sticky actions over from the emulator, so "
                "its raw steps are not those of the environment. Record one with --preprocess image,frame-stack."
            )
        return env, lambda observation, info: agent.act(observation, info, deterministic=deterministic)
    if isinstance(policy, str) and policy == RANDOM:
        return tape, lambda *_: tape.random_action(rng)
    function = references.load(policy)
    function = function() if isinstance(function, type) else function
    if not callable(function):
        raise InputError(
            f"The policy is a {type(function).__name__}, which cannot be called. Give a run's folder, a policy file, "
            "`random`, or a function from an observation to an action."
        )
    parameters = inspect.signature(function).parameters.values()
    wanted = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD and (p.default is p.empty or p.name == "info")]
    if len(wanted) > 2:
        raise InputError(
            f"The policy must take (observation) or (observation, info), not {inspect.signature(function)}."
        )

    def act(observation: Any, info: Mapping[str, Any]) -> Any:
        if not tape.steps and hasattr(function, "reset"):
            function.reset()
        info = {**info, MASK: tape.masks[-1]} if tape.masks_from_method else info
        action = function(observation, info) if len(wanted) == 2 else function(observation)
        return _within_space(action, tape)

    return tape, act


def _within_space(action: Any, tape: Tape) -> Any:
    """Before the environment meets it, since that may clip it or fail with a message of its own."""
    space = tape.action_space
    try:
        return take(checked_values(stack(space, [action], "action"), space, 1, "action"), 0)
    except Flaw as flaw:
        raise Flaw(tape.steps, flaw.args[1], f"The function must return an action of {space}: clip it, say.") from None


def _play(env: gymnasium.Env, tape: Tape, act: _Act, seed: int, cap: int) -> bool:
    """Gives whether the episode was stopped at the cap."""
    try:
        observation, info = env.reset(seed=seed)
        for _ in range(cap):
            observation, _, terminated, truncated, info = env.step(act(observation, info))
            if terminated or truncated:
                return False
    except Misfit as misfit:
        raise Flaw(tape.steps, f"the environment gave {misfit.what}", misfit.remedy) from None
    return True

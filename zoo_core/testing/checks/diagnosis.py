"""What is wrong with a user's environment, found by playing it at random. Each check's docstring is its rule."""

import contextlib
import copy
import dataclasses
import functools
import itertools
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from zoo_core.api import EnvRequest, InputError, Spaces, ZooError
from zoo_core.api.seeding import derive_seed, separate_globals
from zoo_core.datasets.episodes import at
from zoo_core.envs.actions import ActionCodec, random_actions
from zoo_core.envs.batched.copies import SHARED_INSTANCE
from zoo_core.envs.examining.api_check import ApiCheck
from zoo_core.envs.examining.slips import MASK_REMEDY, misnamed_mask
from zoo_core.envs.given.batches import Batch
from zoo_core.envs.given.instances import as_maker
from zoo_core.envs.observations import ObservationCodec
from zoo_core.envs.result_checks import Misfit, ResultCheck
from zoo_core.envs.spaces import leaves, name_of
from zoo_core.envs.wrappers import MASK, layers, prepare
from zoo_core.preprocessors.action_masks import mask_source
from zoo_core.preprocessors.choice import build_chain, choose
from zoo_core.registry import references
from zoo_core.registry.discovery import installed
from zoo_core.settings.algorithms import misfit
from zoo_core.settings.examining import find_factory, open_source
from zoo_core.settings.plan import DEFAULTS
from zoo_core.testing.audit import outside
from zoo_core.testing.case import Case, Violation, case

_LEAST_STEPS = 2_000
_MOST_STEPS = DEFAULTS["eval_max_steps"]
_MOST_SECONDS = 10.0
_REPEATED_STEPS = 200
_REPEATED_SECONDS = 2.0
_DEAR_STEP_SECONDS = 1e-4


class Step(NamedTuple):
    episode: int
    number: int
    """0 for a reset."""
    observation: Any
    reward: float
    ended: bool
    seconds: float

    @property
    def place(self) -> str:
        return f"At {f'step {self.number}' if self.number else 'the reset'} of episode {self.episode + 1}"


@dataclasses.dataclass
class RandomPlaySummary:
    """What one stretch of random play showed."""

    seconds: list[float] = dataclasses.field(default_factory=list)
    lengths: list[int] = dataclasses.field(default_factory=list)
    outside: str | None = None
    not_finite: str | None = None
    misfit: tuple[str, str] | None = None
    """What training would have refused, and the remedy."""


class MisfitNoter(gymnasium.Wrapper):
    """Makes the checks of training beneath the preprocessors, but only notes the first fault."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._check = ResultCheck(env.observation_space)
        self.first_misfit: Misfit | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self._noted(self._check.reset, self.env.reset(seed=seed))

    def step(self, action: Any) -> Any:
        return self._noted(self._check.step, self.env.step(action))

    def _noted(self, check: Callable[[Any], Any], result: Any) -> Any:
        try:
            check(result)
        except Misfit as misfit:
            self.first_misfit = self.first_misfit or misfit
        return result


class EnvUnderTest:
    """Keeps one instance at a time, since some simulators allow no more."""

    def __init__(self, env: Any, args: Mapping[str, Any], preprocess: Sequence[Any] | None, seed: int) -> None:
        self.seed = seed
        request = EnvRequest(as_maker(references.absolute(env)), args)
        self.factory = find_factory(request)
        with separate_globals(0), contextlib.closing(self.factory.make(request.env, args)) as raw:
            known, self.is_batch = getattr(raw, "observation_space", None) is not None, isinstance(raw, Batch)
            self.chain = build_chain(preprocess or ([choose(raw)[0]] if known and not self.is_batch else []))
            if mask_source(raw) is not None and "action-masks" not in [link.name for link in self.chain]:
                self.chain = (*build_chain(["action-masks"]), *self.chain)
        self.request = dataclasses.replace(request, preprocessors=tuple(link.preprocessor for link in self.chain))

    @contextlib.contextmanager
    def opened(self, global_seed: int = 0) -> Iterator[gymnasium.Env]:
        with (
            separate_globals(global_seed),
            contextlib.closing(self.factory.make(self.request.env, self.request.args)) as raw,
        ):
            for role in ("observation", "action"):
                if getattr(raw, f"{role}_space", None) is None:
                    raise Violation(f"It has no {role}_space.", "Its __init__ does not set one.")
            yield prepare(MisfitNoter(ApiCheck(raw)), self.request.preprocessors or (), training=True)[0]

    def play(self, env: gymnasium.Env) -> Iterator[Step]:
        """The same seeded episodes each time, without end."""
        rng, codec = np.random.default_rng(self.seed), ActionCodec(env.action_space)
        layout = codec.layout
        for episode in itertools.count():
            observation, info = env.reset(seed=derive_seed(self.seed, episode))
            yield (step := Step(episode, 0, observation, 0.0, False, 0.0))
            while not step.ended:
                masked = layout.choices and info.get(MASK) is not None
                actions = codec.decode(
                    random_actions(layout, 1, codec.encode_mask(info[MASK]) if masked else None, rng)
                )
                start = time.perf_counter()
                observation, reward, terminated, truncated, info = env.step(actions[0])
                seconds, ended = time.perf_counter() - start, bool(terminated or truncated)
                yield (step := Step(episode, step.number + 1, observation, float(reward), ended, seconds))

    @functools.cached_property
    def survey(self) -> RandomPlaySummary:
        found, deadline = RandomPlaySummary(), time.monotonic() + _MOST_SECONDS
        with self.opened() as env:
            noter = next(layer for layer in layers(env) if isinstance(layer, MisfitNoter))
            for step in self.play(env):
                if noter.first_misfit and not found.misfit:
                    found.misfit = f"{step.place}, it gave {noter.first_misfit.what}.", noter.first_misfit.remedy
                if problem := outside(env.observation_space, step.observation):
                    found.outside = found.outside or f"{step.place}, {problem}."
                elif part := _not_finite(env.observation_space, step):
                    found.not_finite = found.not_finite or f"{step.place}, {part} is NaN or infinite."
                found.seconds += [step.seconds] * bool(step.number)
                found.lengths += [step.number] * step.ended
                enough = _LEAST_STEPS if found.lengths else _MOST_STEPS
                if len(found.seconds) >= enough or (found.seconds and time.monotonic() > deadline):
                    break
        return found


def cases(env: Any, args: Mapping[str, Any], preprocess: Sequence[Any] | None, seed: int) -> list[Case]:
    tested = EnvUnderTest(env, args, preprocess, seed)
    if tested.is_batch:
        return [case(batch, tested)]
    rest = (instances, results, observations, finite, masks, seeds, episode_end, cost, algorithms)
    following = [case(check, tested, needs="interface", judges=check is not cost) for check in rest]
    return [case(interface, tested), *following]


def interface(tested: EnvUnderTest) -> str:
    """It follows Gymnasium's interface, with spaces that are supported, and takes any action of its space."""
    steps = len(tested.survey.seconds)
    return f"{steps:,} random steps; preprocessors: {', '.join(link.text for link in tested.chain)}"


def batch(tested: EnvUnderTest) -> str:
    """A batch returns what its spaces and its autoreset mode declare."""
    rng, episodes, deadline = np.random.default_rng(tested.seed), 0, time.monotonic() + _MOST_SECONDS
    try:
        source = open_source(tested.request)
        with contextlib.closing(source.open(range(source.fixed_copies or 1))) as env:
            env.reset()
            for _ in range(_LEAST_STEPS):
                episodes += len(env.step(random_actions(env.spaces.action, env.rows, env.masks, rng)))
                if time.monotonic() > deadline:
                    break
    except ZooError as error:
        raise Violation(str(error), "Training makes the same checks.") from error
    return f"{env.rows:,} environments, {episodes:,} episodes"


def instances(tested: EnvUnderTest) -> None:
    """Each call makes a new environment, since training steps several copies side by side."""
    with tested.opened() as env:
        first = env.unwrapped
    with tested.opened() as env:
        if env.unwrapped is first and not hasattr(tested.request.env, "lend"):
            raise Violation("Two calls gave one and the same environment.", SHARED_INSTANCE)


def results(tested: EnvUnderTest) -> None:
    """Observations have the shape and kind of their space, and rewards, flags and infos have Gymnasium's types."""
    if found := tested.survey.misfit:
        raise Violation(*found)


def observations(tested: EnvUnderTest) -> None:
    """Every observation lies in the observation space."""
    if seen := tested.survey.outside:
        raise Violation(seen, "`observation_space` has the wrong shape, type or bounds, or a value needs clipping.")


def finite(tested: EnvUnderTest) -> None:
    """Observations and rewards are finite."""
    if seen := tested.survey.not_finite:
        raise Violation(seen, "A division by zero, the logarithm of zero, or a simulation that has blown up.")


def masks(tested: EnvUnderTest) -> None:
    """Whatever has the name and the shape of an action mask is where training looks for one."""
    with tested.opened() as env:
        if seen := misnamed_mask(env, *env.reset(seed=tested.seed)):
            raise Violation(seen, f"It has the wrong name. {MASK_REMEDY}")


def seeds(tested: EnvUnderTest) -> None:
    """An episode depends only on its reset seed and the actions. Repeating and resuming a run rest on that."""
    count = max(2, min(_REPEATED_STEPS, int(_REPEATED_SECONDS / max(statistics.fmean(tested.survey.seconds), 1e-9))))

    def record(env: gymnasium.Env) -> list[Step]:
        return [copy.deepcopy(step) for step in itertools.islice(tested.play(env), count)]

    with tested.opened() as env:
        first, again = record(env), record(env)
    with tested.opened() as env:
        same_globals = record(env)
    with tested.opened(global_seed=1) as env:
        other_globals = record(env)
    comparisons = [
        (
            same_globals,
            "two new instances",
            "The seed is ignored. Call super().reset(seed=seed), and draw every random number from self.np_random.",
        ),
        (
            other_globals,
            "two instances under different global seeds",
            "It draws on the global `random`, `np.random` or `torch` state, so results will change with the number "
            "of workers. Draw from self.np_random.",
        ),
        (
            again,
            "a new and a used instance",
            "Something carries over reset(), or reset() ignores its seed. If that is meant, give it state_dict() and "
            "load_state_dict(); otherwise a resume will begin new episodes.",
        ),
    ]
    saves_itself = hasattr(env.unwrapped, "state_dict")
    for other, between, cause in comparisons[: 2 if saves_itself else 3]:
        for one, two in zip(first, other, strict=True):
            if not _same(one[:-1], two[:-1]):
                raise Violation(f"{one.place}, {between} differ, given the same seed and actions.", cause)


def episode_end(tested: EnvUnderTest) -> str:
    """Episodes end, so that there are returns to report and evaluation can finish."""
    survey = tested.survey
    if not survey.lengths:
        raise Violation(
            f"No episode ended in {len(survey.seconds):,} random steps.",
            'It has no time limit. Return truncated=True at some point, or add --preprocess "time-limit(steps=1000)".',
        )
    return f"{len(survey.lengths):,} episodes of {min(survey.lengths):,} to {max(survey.lengths):,} steps"


def cost(tested: EnvUnderTest) -> str:
    """The cost of a step is measured, and not judged."""
    seconds = statistics.median(tested.survey.seconds)
    advice = "; --workers is likely to help" if seconds > _DEAR_STEP_SECONDS else ""
    return f"{seconds * 1e6:,.0f} microseconds a step, or {seconds * 1e6 / 60:,.1f} minutes for a million{advice}"


def algorithms(tested: EnvUnderTest) -> str:
    """An installed algorithm fits its spaces."""
    try:
        spaces = open_source(tested.request).spaces
    except InputError:  # a fault that another check reports
        with tested.opened() as env:
            masked = env.reset(seed=0)[1].get(MASK) is not None
            spaces = Spaces(
                ObservationCodec(env.observation_space).layout, ActionCodec(env.action_space, masked).layout
            )
    problems = {installed().shortest_name(e): misfit(e.spec, spaces) for e in installed().entries("algorithm")}
    if all(problems.values()):
        raise Violation(
            " ".join(map(str, problems.values())) or "None is installed.", "Its spaces need a preprocessor."
        )
    return ", ".join(name for name, problem in problems.items() if problem is None)


def _not_finite(space: gymnasium.Space, step: Step) -> str | None:
    for path, _ in leaves(space, "observation"):
        if not np.isfinite(np.asarray(at(step.observation, path), np.float64)).all():
            return repr(name_of(path)) if path else "the observation"
    return None if np.isfinite(step.reward) else "the reward"


def _same(first: Any, second: Any) -> bool:
    try:
        np.testing.assert_equal(first, second)  # nested, and NaN equals NaN
    except AssertionError:
        return False
    return True

"""The contract between an algorithm and the core. Each check's docstring is its rule."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Space

from zoo_core.api import Policy, Supports
from zoo_core.experience import AsyncConfig
from zoo_core.testing.audit import IMAGE, VECTOR, RandomEnv
from zoo_core.testing.case import Case, Violation, case
from zoo_core.testing.checks import learning
from zoo_core.testing.checks.declarations import config
from zoo_core.testing.checks.inactive import inactive_rows
from zoo_core.testing.leftovers import nothing_left
from zoo_core.testing.trial import AlgorithmUnderTest, Trial, difference, weights_of

_ROUNDS = 3
_LEAST_STEPS = 300
_ROWS = 16
_MIXED = Dict({"place": Discrete(3, start=1), "reading": VECTOR})


def cases(reference: Any, seed: int) -> list[Case]:
    subject = AlgorithmUnderTest(reference, seed)
    supports = subject.spec.supports
    baseline = functools.cache(lambda recurrent=False: _record(subject, recurrent))
    found = [
        case(config, subject.spec, needs="targets"),
        case(step_counts, subject, needs="config"),
        case(spaces, subject, needs="step-counts"),
        case(snapshots, subject, needs="step-counts"),
    ]
    repeats = supports.reproducible != "never"
    if repeats:
        found.append(case(seeds, subject, baseline, needs="step-counts"))
        found.append(case(inactive_rows, subject, _random_env(supports), needs="seeds"))
    found += [
        case(resume, subject, baseline, needs="seeds" if repeats else "step-counts"),
        case(workers, subject, baseline, needs="seeds" if repeats else "step-counts"),
        case(clean_up, subject, needs="step-counts"),
    ]
    return found + learning.cases(subject)


def step_counts(subject: AlgorithmUnderTest) -> str:
    """The steps and the episodes that step() reports are those that the environments went through."""
    with subject.trial(_random_env(subject.spec.supports)) as trial:
        trial.learn(_ROUNDS, _LEAST_STEPS)
        reported, taken = sum(report.env_steps for report in trial.reports), trial.audit.steps
        if subject.spec.supports.offline:
            if reported or taken:
                raise Violation(
                    f"It reports {reported:,} environment steps, and took {taken:,}.",
                    "An offline algorithm reads only `context.dataset`, and reports `env_steps=0`.",
                )
            return f"{trial.context.steps:,} updates and no steps"
        # An asynchronous learner has work in flight that its next report will count.
        ahead = int(subject.spec.supports.reproducible != "always")
        if isinstance(settings := trial.plan.config, AsyncConfig):
            ahead = settings.rollouts_ahead * settings.deterministic
        in_flight = ahead * max(report.env_steps for report in trial.reports)
        if not 0 <= taken - reported <= in_flight:
            raise Violation(
                f"The reports add up to {reported:,} steps, and the environments took {taken:,}.",
                "`env_steps` must count every step of every copy in this call, as `Rollout.env_steps` does.",
            )
        scores = [episode.score for report in trial.reports for episode in report.episodes]
        real = trial.audit.scores
        if not 0 < len(scores) <= len(real) or not all(np.isclose(score, real, atol=1e-4).any() for score in scores):
            raise Violation(
                f"{len(real):,} episodes ended. The reports hold {len(scores):,}, and not those scores.",
                "Pass on the episodes of each rollout once, unchanged, as `Report.episodes`.",
            )
    return f"{reported:,} steps"


def spaces(subject: AlgorithmUnderTest) -> str:
    """It trains on every kind of space that it declares, and its actions lie in the space."""
    supports = subject.spec.supports
    tried = [(_MIXED, kind) for kind in supports.actions] + [(IMAGE, supports.actions[0])] * supports.images
    for observations, kind in tried:
        make = functools.partial(RandomEnv, observations, _actions(kind, supports), supports.masks)
        with subject.trial(make) as trial:
            _require_layout(trial, trial.trainer.policy())
            trial.learn(1)
            _require_layout(trial, trial.trainer.policy())
    return ", ".join([*supports.actions, *["images"] * supports.images])


def snapshots(subject: AlgorithmUnderTest) -> None:
    """policy() gives a snapshot that training leaves unchanged, and that its weights alone bring back."""
    with subject.trial(_random_env(subject.spec.supports)) as trial:
        trial.learn(1)
        snapshot = trial.trainer.policy()
        weights, actions = weights_of(snapshot), _act(trial, snapshot)
        trial.learn(2)
        if change := difference({**weights, **actions}, {**weights_of(snapshot), **_act(trial, snapshot)}):
            raise Violation(f"After more training, the snapshot's {change}.", "It shares memory with the live network.")
        rebuilt = trial.plan.algorithm.build_policy(trial.plan.config, trial.context.spaces)
        rebuilt.load_state_dict(snapshot.state_dict())
        if change := difference(actions, _act(trial, rebuilt)):
            raise Violation(
                f"A new policy with the same state_dict() acts otherwise: the {change}.",
                "Something that acting needs, such as a normaliser, is neither a parameter nor a buffer.",
            )


@dataclass(frozen=True)
class Record:
    """A short run, with a checkpoint from its middle."""

    checkpoint: Mapping[str, Any]
    outcome: Mapping[str, np.ndarray]


def seeds(subject: AlgorithmUnderTest, baseline: Callable[..., Record]) -> None:
    """Two runs with one seed give the same weights, bit for bit."""
    if change := difference(baseline().outcome, _record(subject).outcome):
        raise Violation(
            f"Between two such runs, {change}.",
            "A random generator does not come from `context.rng`, or the run depends on the clock or an earlier run.",
        )


def resume(subject: AlgorithmUnderTest, baseline: Callable[..., Record]) -> None:
    """A trainer that is restored from a checkpoint carries on as the first one did, bit for bit."""
    supports = subject.spec.supports
    for record, recurrent in [(baseline(), False), *([(baseline(True), True)] if supports.recurrence else [])]:
        with subject.trial(_random_env(supports), {"recurrent": True} if recurrent else {}) as trial:
            trial.run.restore(record.checkpoint)
            outcome = _finish(trial)
        if supports.reproducible != "never" and (change := difference(record.outcome, outcome)):
            left_out = [
                name
                for name, value in vars(trial.trainer).items()
                if name not in record.checkpoint["trainer"]
                and (hasattr(value, "state_dict") or hasattr(value, "bit_generator"))
            ]
            raise Violation(
                f"Between an unbroken and a resumed run{' with `recurrent`' * recurrent}, {change}.",
                "Something that changes while training is not named in `saved`"
                + (f", such as {' or '.join(map(repr, left_out))}." if left_out else ": a counter, say."),
            )


def workers(subject: AlgorithmUnderTest, baseline: Callable[..., Record]) -> None:
    """It trains with two worker processes. If it declares itself always reproducible, the result is the same."""
    outcome = _record(subject, workers=2).outcome
    if subject.spec.supports.reproducible == "always" and (change := difference(baseline().outcome, outcome)):
        raise Violation(
            f"Between one worker and two, {change}.",
            "Seeds or batch sizes follow the workers instead of the tasks, or results are merged as they arrive. "
            'If that is by design, declare reproducible="one-worker".',
        )


def clean_up(subject: AlgorithmUnderTest) -> None:
    """When a run ends, no process or thread is left running, and no environment is left open."""
    cause = "The trainer starts or opens something itself, and its close() does not release that."
    with nothing_left(cause), subject.trial(_random_env(subject.spec.supports)) as trial:
        trial.step()
    if trial.audit.open:
        raise Violation(f"{trial.audit.open} environments were never closed.", cause)


def _actions(kind: str, supports: Supports) -> Space:
    high = np.array([3, 0.5, np.inf if supports.unbounded_actions else 100], np.float32)
    reals = Box(np.array([1, -2, -high[2]], np.float32), high)
    mix = Dict({"choices": MultiDiscrete([2, 3]), "reals": reals})
    return {"discrete": Discrete(3, start=-1), "continuous": reals, "composite": mix}[kind]


def _random_env(supports: Supports) -> Callable[..., RandomEnv]:
    return functools.partial(RandomEnv, VECTOR, _actions(supports.actions[0], supports))


def _record(subject: AlgorithmUnderTest, recurrent: bool = False, workers: int = 1) -> Record:
    with subject.trial(_random_env(subject.spec.supports), {"recurrent": True} if recurrent else {}, workers) as trial:
        trial.learn(_ROUNDS, _LEAST_STEPS)
        return Record(trial.checkpoint(), _finish(trial))


def _finish(trial: Trial) -> dict[str, np.ndarray]:
    trial.reports.clear()
    trial.learn(_ROUNDS, _LEAST_STEPS)
    scores = np.array([episode.score for report in trial.reports for episode in report.episodes])
    return {**weights_of(trial.trainer.policy()), "the list of returns": scores}


def _act(trial: Trial, policy: Policy, explore: bool = False) -> dict[str, np.ndarray]:
    """What the policy does with the first observations of some fixed episodes."""
    with contextlib.closing(trial.plan.source.open(range(_ROWS))) as env, torch.no_grad():
        env.reset()
        noise = policy.draw_noise(np.random.default_rng(0), 1, _ROWS)[0] if explore else None
        arrays = (env.observations, env.masks, np.zeros((_ROWS, policy.state_size), np.float32), noise)
        actions, state = policy.eval()(*(None if array is None else torch.tensor(array) for array in arrays))
    return {"action": actions.numpy(), "next state": state.numpy()}


def _require_layout(trial: Trial, policy: Policy) -> None:
    """The core would turn some wrong rows into valid actions, such as an index of -1."""
    layout = trial.context.spaces.action
    for explore in (False, True):
        actions = _act(trial, policy, explore)["action"]
        if (actions.shape, actions.dtype) != ((_ROWS, layout.width), layout.dtype):
            raise Violation(
                f"For {_ROWS} observations and {layout.kind} actions, the policy gave {actions.dtype} of the shape "
                f"{list(actions.shape)}.",
                f"forward() must give {layout.dtype} as [rows, {layout.width}], or `Supports` claims too much.",
            )
        chosen = actions[:, : len(layout.choices)]
        sound = np.isfinite(actions).all(1) & ((chosen >= 0) & (chosen < layout.choices) & (chosen % 1 == 0)).all(1)
        if not sound.all():
            raise Violation(
                f"For {layout}, the policy gave the row {actions[~sound][0].tolist()}.",
                "A row holds a zero-based index for each choice, then finite real numbers.",
            )

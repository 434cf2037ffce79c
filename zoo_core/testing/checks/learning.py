"""Trains an algorithm on each probe that its spec calls for."""

import contextlib
import functools
import re
from typing import Any

from zoo_core.accel import Accelerator
from zoo_core.inference.evaluation import Evaluator
from zoo_core.testing import probes
from zoo_core.testing.case import Case, Violation
from zoo_core.testing.trial import PRESET, AlgorithmUnderTest

_STEPS_BETWEEN_EXAMS = 250
_LONGEST_EPISODE = 10


def cases(subject: AlgorithmUnderTest) -> list[Case]:
    supports = subject.spec.supports
    asked: list[tuple[type[probes.Probe], str, bool]] = [
        (probes.Bandit, "step-counts", True),
        (probes.ContextualBandit, "bandit", True),
        (probes.DelayedReward, "contextual-bandit", True),
        (probes.EpisodeBoundary, "delayed-reward", True),
        (probes.TimeLimit, "delayed-reward", True),
        (probes.ContinuousTarget, "contextual-bandit", "continuous" in supports.actions),
        (probes.UnboundedActions, "continuous-target", "continuous" in supports.actions and supports.unbounded_actions),
        (probes.Memory, "contextual-bandit", supports.recurrence),
        (probes.Masks, "contextual-bandit", supports.masks and "discrete" in supports.actions),
    ]
    return [
        Case(_name(probe), probe.rule, functools.partial(_learn, subject, probe), needs)
        for probe, needs, applies in asked
        if applies
    ]


def _name(probe: type) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "-", probe.__name__).lower()


def _learn(subject: AlgorithmUnderTest, probe: type[probes.Probe]) -> str:
    # With one cue, only asking for each side in turn tells learning from a lucky start.
    sides = (False, True) if probe.cues == 1 else (False,)
    unit = "updates" if subject.spec.supports.offline else "steps"
    return f"solved in {max(_solve(subject, probe, mirrored) for mirrored in sides):,} {unit}"


def _solve(subject: AlgorithmUnderTest, probe: type[probes.Probe], mirrored: bool) -> int:
    make = functools.partial(probe, subject.spec.supports.actions[0], mirrored)
    config: dict[str, Any] = {"recurrent": True} if probe is probes.Memory else {}
    with subject.trial(make, config) as trial:
        source = trial.plan.source.for_evaluation({"exam": True})
        with contextlib.closing(Evaluator(source, Accelerator(enabled=False), 0, 1, _LONGEST_EPISODE)) as examiner:
            passed, next_exam, returns = 0, _STEPS_BETWEEN_EXAMS, []
            while not trial.spent:
                if trial.step().updates and trial.context.steps >= next_exam:
                    returns = examiner.run(trial.trainer.policy(), probe.cues).returns
                    trial.require_sound_actions()
                    passed = passed + 1 if min(returns) >= probe.passing else 0
                    if passed == probe.exams:
                        return trial.context.steps
                    next_exam = trial.context.steps + _STEPS_BETWEEN_EXAMS
        raise Violation(
            f"After {trial.context.steps:,} steps the policy's returns, one for each cue, were "
            f"{[round(value, 2) for value in returns]}. Each must reach {probe.passing:g} in {probe.exams} "
            "evaluations in a row.",
            f"{probe.cause} If it is only slow, give it more steps or other settings in a `{PRESET}` preset.",
        )

"""Notices a policy whose likeliest actions get stuck where its sampled ones do well."""

import statistics
from collections.abc import Sequence

from zoo_core.settings.plan import RunPlan

_LEAST_EPISODES = 10


def stuck_note(plan: RunPlan, evaluated: float, trained: Sequence[float], steps: int, final: bool) -> str | None:
    """`trained` has the latest training returns. A gap is usual early on, and until the end only a wide one counts."""
    settings = plan.settings
    unlike = settings.roster or settings.eval_env_args or plan.first_body.source.plays_itself
    early = not final and 2 * steps < plan.nominal_steps
    if settings.eval_stochastic or unlike or early or len(trained) < _LEAST_EPISODES:
        return None
    mean = statistics.fmean(trained)
    if mean - evaluated <= max((1 if final else 3) * statistics.pstdev(trained), abs(mean) / 4):
        return None
    return (
        f"Evaluation scores {evaluated:,.2f}, far below training's {mean:,.2f}. It plays the likeliest actions, which "
        "can get stuck where sampled ones do not. Try `zoo eval --stochastic`, and train with --eval-stochastic. "
        "A reset() that forgets part of the state has the same effect, and `zoo check --env ENV` finds that."
    )

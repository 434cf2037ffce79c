"""Notices a policy whose likeliest actions get stuck where its sampled ones do well."""

import statistics
from collections.abc import Sequence

from zoo_core.settings.plan import RunPlan

_LEAST_EPISODES = 10


def stuck_note(plan: RunPlan, evaluated: float, trained: Sequence[float], final: bool) -> str | None:
    """`trained` has the latest training returns. While a policy is still changing, only a wider gap counts."""
    settings = plan.settings
    unlike = settings.roster or settings.eval_env_args or plan.first_body.source.plays_itself
    if settings.eval_stochastic or unlike or len(trained) < _LEAST_EPISODES:
        return None
    mean = statistics.fmean(trained)
    if mean - evaluated <= max((1 if final else 3) * statistics.pstdev(trained), abs(mean) / 4):
        return None
    return (
        f"Evaluation scores {evaluated:,.2f}, far below training's {mean:,.2f}. It plays the likeliest actions, which "
        "can get stuck where sampled ones do not. Try `zoo eval --stochastic`, and train with --eval-stochastic."
    )

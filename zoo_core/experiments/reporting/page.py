"""The report as one HTML page with no scripts and nothing to fetch."""

from collections.abc import Mapping
from typing import Any

import jinja2
import numpy as np

from zoo_core.experiments.analysis.statistics import Estimate
from zoo_core.experiments.analysis.summary import MIN_SEEDS, MOST_PAIRED, Ranking, Summary
from zoo_core.experiments.naming import describe, flatten
from zoo_core.experiments.reporting import formats
from zoo_core.experiments.reporting.charts import Axis, line_chart, return_axis, time_axis

_STEP_TITLES = {
    frozenset({"step"}): "Environment steps",
    frozenset({"update"}): "Updates",
    frozenset({"step", "update"}): "Environment steps, or an offline algorithm's updates",
}
_MOST_LINES = 10
_COLOURS = 10


def as_html(summary: Summary, about: Mapping[str, Any]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("zoo_core.experiments.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {name: getattr(formats, name) for name in ("number", "ratio", "plus_minus", "interval")}
    templates.filters["describe"] = lambda settings: describe(flatten(settings))
    # By name, not by rank, so that an algorithm keeps its colour from one report to the next.
    templates.globals["styles"] = {
        name: f"s{index} c{index % _COLOURS} d{index // _COLOURS % 3}"
        for index, name in enumerate(sorted(summary.names))
    }
    return templates.get_template("page.html").render(
        about,
        summary=summary,
        rankings=[_ranking(ranking) for ranking in summary.rankings if len(ranking.iqm) > 1 or ranking.tasks[1:]],
        curves={task: _curves(summary, task) for task in summary.results},
        paired=summary.names[:MOST_PAIRED],
        chances=_chances(summary),
        min_seeds=MIN_SEEDS,
        most_lines=_MOST_LINES,
    )


def _ranking(ranking: Ranking) -> dict[str, Any]:
    ends = [end for estimate in ranking.iqm.values() for end in vars(estimate).values() if end is not None]
    axis = Axis.around(np.array([0, 1, *ends]), margin=0.03)
    profiles = dict(list(ranking.profiles.items())[:_MOST_LINES])
    return {"ranking": ranking, "axis": axis, "profile": line_chart(profiles, Axis(-0.02, 1.02))}


def _curves(summary: Summary, task: str) -> dict[str, Any]:
    shown = summary.results[task][:_MOST_LINES]
    by_steps = {result.trial.name: result.by_steps for result in shown}
    by_seconds = {result.trial.name: result.by_seconds for result in shown}
    logarithmic = time_axis(by_seconds)
    axis = return_axis(by_steps, summary.scales[task].random)
    return {
        "steps": line_chart(by_steps, axis),
        "steps_title": _STEP_TITLES[frozenset(result.trial.runs[0].step_unit for result in shown)],
        "seconds": line_chart(by_seconds, axis, logarithmic),
        "logarithmic": logarithmic is not None,
    }


def _chances(summary: Summary) -> dict[tuple[str, str], tuple[Estimate, bool]]:
    """Each pair both ways round, and whether its result is clear."""
    chances = {}
    for pair in summary.pairs:
        chance, clear = pair.probability, pair.winner is not None
        opposite = Estimate(1 - chance.value, *(None if end is None else 1 - end for end in (chance.high, chance.low)))
        chances[pair.first, pair.second], chances[pair.second, pair.first] = (chance, clear), (opposite, clear)
    return chances

"""The report as rows: for JSON, for a spreadsheet and for the terminal."""

import csv
import io
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

from zoo_core.display import never_formula
from zoo_core.experiments.analysis.summary import Curve, Summary
from zoo_core.experiments.reporting.formats import interval, number, plus_minus, ratio


def trial_rows(summary: Summary) -> list[dict[str, Any]]:
    return [
        {
            "name": result.trial.name,
            "env": result.trial.task,
            "algorithm": result.trial.runs[0].method["algorithm"],
            "seeds": len(result.trial.runs),
            "steps": round(np.mean([run.steps[-1] for run in result.trial.runs])),
            "seconds": result.seconds,
            "final_return": result.final.value,
            "final_return_low": result.final.low,
            "final_return_high": result.final.high,
            "random_return": summary.scales[result.trial.task].random,
            "score": result.score,
            **asdict(result.fitness),
            "objective": str(result.trial.runs[0].objective),
            "step_unit": result.trial.runs[0].step_unit,
        }
        for result in summary.all_results
    ]


def run_rows(summary: Summary) -> list[dict[str, Any]]:
    return [
        {
            "name": result.trial.name,
            "env": result.trial.task,
            "seed": run.seed,
            "steps": int(run.steps[-1]),
            "seconds": float(run.seconds[-1]),
            "final_return": float(run.returns[-1]),
            "score": None if result.scores is None else float(result.scores[index]),
            "strength": fitness.strength,
            "efficiency": fitness.efficiency,
            "stability": fitness.stability,
            "run_dir": str(run.directory),
            "step_unit": run.step_unit,
        }
        for result in summary.all_results
        for index, (run, fitness) in enumerate(zip(result.trial.runs, result.run_fitness, strict=True))
    ]


def as_json(summary: Summary) -> dict[str, Any]:
    return {
        "trials": trial_rows(summary),
        "runs": run_rows(summary),
        "scales": {task: asdict(scale) for task, scale in summary.scales.items()},
        "rankings": [
            {
                "envs": list(ranking.tasks),
                "winner": ranking.winner,
                "verdict": ranking.verdict,
                "iqm": {name: asdict(estimate) for name, estimate in ranking.iqm.items()},
                "profiles": {name: _columns(curve, "score") for name, curve in ranking.profiles.items()},
            }
            for ranking in summary.rankings
        ],
        "pairs": [asdict(pair) | {"winner": pair.winner} for pair in summary.pairs],
        "curves": [
            {"name": result.trial.name, "env": result.trial.task, "seconds": result.by_seconds.x.tolist()}
            | _columns(result.by_steps, "steps")
            for result in summary.all_results
        ],
    }


def _columns(curve: Curve, across: str) -> dict[str, Any]:
    columns = {across: curve.x, "value": curve.value, "low": curve.low, "high": curve.high}
    return {name: None if np.isnan(values).any() else values.tolist() for name, values in columns.items()}


def as_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    text = io.StringIO()
    text.write("\ufeff")  # without it, Excel misreads accents
    writer = csv.writer(text)
    writer.writerow(rows[0])
    writer.writerows([never_formula(value) for value in row.values()] for row in rows)
    return text.getvalue()


def as_text(summary: Summary, baseline: Sequence[Mapping[str, Any]]) -> str:
    parts: list[Table | Text] = []
    for task, results in summary.results.items():
        title = f"{task} (random play: {number(summary.scales[task].random)})"
        figure = "Objective" if results[0].trial.runs[0].settings.get("objective") else "Return"
        headers = ["n", figure, "95%", "Score", "Strength", "Effic.", "Stab.", "Consist."]
        rows = [
            [
                *(r.trial.name, str(len(r.trial.runs)), number(r.final.value), plus_minus(r.final), ratio(r.score)),
                *(number(r.fitness.strength), number(r.fitness.efficiency)),
                *(ratio(r.fitness.stability), ratio(r.fitness.consistency)),
            ]
            for r in results
        ]
        parts += [_plain(title), _table(headers, rows), Text()]
    for ranking in summary.rankings:
        if len(ranking.iqm) > 1:
            rows = [[name, ratio(estimate.value), interval(estimate)] for name, estimate in ranking.iqm.items()]
            title = f"Interquartile mean score over {', '.join(ranking.tasks)}"
            parts += [_plain(title), _table(["IQM", "95%"], rows), _plain(ranking.verdict), Text()]
    if baseline:
        rows = [
            [
                f"{row['name']} on {row['env']}",
                *(number(row[key]) for key in ("baseline_return", "final_return", "p_value")),
                "REGRESSED" if row["regressed"] else "",
            ]
            for row in baseline
        ]
        parts += [_plain("Against the baseline"), _table(["Baseline", "Now", "p", ""], rows)]
    text = io.StringIO()
    console = Console(file=text, width=shutil.get_terminal_size((160, 24)).columns, color_system=None)
    for part in parts:
        console.print(part)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines()).rstrip()


def _table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    table = Table(box=None, pad_edge=False, padding=(0, 1))
    table.add_column("Trial", overflow="fold")
    for header in headers:
        table.add_column(header, justify="right", overflow="fold")
    for row in rows:
        table.add_row(*map(_plain, row))
    return table


def _plain(text: str) -> Text:
    return Text("".join(character if character.isprintable() else " " for character in text))

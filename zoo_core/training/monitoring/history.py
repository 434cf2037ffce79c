"""The figures that runs have logged, as a table or as a plot."""

import io
import json
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zoo_core.api import InputError, unknown
from zoo_core.api.errors import import_extra
from zoo_core.storage.folder import RunFolder
from zoo_core.storage.outputs import output_file

Run = str | os.PathLike[str]
Runs = Run | Iterable[Run] | Mapping[str, Run]
_LEGEND_ENTRIES = 20


def read_lines(path: Path) -> list[dict[str, float]]:
    """Those of a `metrics.jsonl`, which may still be growing. A line that is torn, or holds no step, is passed over."""
    lines = []
    for text in path.read_bytes().splitlines() if path.exists() else ():
        try:
            line = {tag: value for tag, value in json.loads(text).items() if isinstance(value, int | float)}
        except (ValueError, AttributeError):
            continue
        if "step" in line:
            lines.append(line)
    return lines


def read_metrics(runs: Runs) -> dict[str, np.ndarray]:
    """Read what runs have logged, as a dict of columns that `pandas.DataFrame` takes.

    The columns are `step` and each tag, with NaN where a line lacks the tag. For several runs, given as a list, a
    mapping from names or a folder that holds them, there is also the column `run`.
    """
    named = {name: read_lines(folder.metrics) for name, folder in _find(runs).items()}
    lines = [line for own in named.values() for line in own]
    table = {"step": np.array([line["step"] for line in lines], np.int64)}
    if not (isinstance(runs, str | os.PathLike) and RunFolder(Path(runs).expanduser()).record.exists()):
        table = {"run": np.array([name for name, own in named.items() for _ in own], str), **table}
    tags = sorted({tag for line in lines for tag in line} - table.keys())
    return table | {tag: np.array([line.get(tag, math.nan) for line in lines], float) for tag in tags}


def plot(runs: Runs, tags: str | Sequence[str] | None = None, *, x: str = "step", out: str | Path | None = None) -> Any:
    """Plot what runs have logged, and return the Matplotlib figure.

    It has a panel for each of `tags`, which are by default the training and evaluation returns, and a line for each
    run. `x` is the tag along the horizontal axis. The figure shows itself in a notebook, and is written to the file
    `out` if that is given.
    """
    figures = import_extra("matplotlib.figure", extra="plot", purpose="zoo_core.plot")
    named = {name: read_lines(folder.metrics) for name, folder in _find(runs).items()}
    known = {tag for lines in named.values() for line in lines for tag in line}
    tags = [tags] if isinstance(tags, str) else tags or [t for t in ("episode/return", "eval/return") if t in known]
    if not known or not tags:
        raise InputError("No return has been logged yet. Train for longer, or name the tags to plot.")
    for tag in (x, *tags):
        if tag not in known:
            raise unknown("tag", tag, known)

    class Figure(figures.Figure):  # type: ignore[name-defined]
        def _repr_png_(self) -> bytes:
            self.savefig(image := io.BytesIO(), format="png")
            return image.getvalue()

    columns = min(len(tags), 3)
    rows = math.ceil(len(tags) / columns)
    figure, drawn = Figure(figsize=(4.6 * columns + 1.5, 3.4 * rows), layout="constrained"), {}
    for place, tag in enumerate(tags, 1):
        axes = figure.add_subplot(rows, columns, place)
        for number, (name, lines) in enumerate(named.items()):
            points = np.array([(line[x], line[tag]) for line in lines if x in line and tag in line]).reshape(-1, 2)
            style = {"color": f"C{number}", "linestyle": ("-", "--")[number // 10 % 2]}
            (drawn[name],) = axes.plot(*points.T, marker="." if len(points) < 30 else "", **style)
        axes.set_title(tag, parse_math=False)
        axes.set_xlabel(x, parse_math=False)
        axes.grid(alpha=0.3)
    if 1 < len(drawn) <= _LEGEND_ENTRIES:
        for text in figure.legend(list(drawn.values()), list(drawn), loc="outside right upper").get_texts():
            text.set_parse_math(False)
    if out is not None:
        if (kind := Path(out).suffix[1:].lower()) not in (kinds := figure.canvas.get_supported_filetypes()):
            raise unknown("ending of the plot's file:", kind, kinds)
        with output_file(out) as partial:
            figure.savefig(partial, format=kind)
    return figure


def _find(runs: Runs) -> dict[str, RunFolder]:
    """By their shortest names that differ."""
    if isinstance(runs, Mapping):
        found = {str(name): _runs_in(place) for name, place in runs.items()}
        return {
            name if len(paths) == 1 else f"{name}/{label}": RunFolder(path)
            for name, paths in found.items()
            for label, path in _labelled(paths).items()
        }
    paths = [path for place in ([runs] if isinstance(runs, str | os.PathLike) else runs) for path in _runs_in(place)]
    if not paths:
        raise InputError("No run was given. Give a run's folder, or a list of them.")
    return {label: RunFolder(path) for label, path in _labelled(paths).items()}


def _runs_in(place: Run) -> list[Path]:
    folder = RunFolder(Path(os.path.abspath(Path(place).expanduser())))
    if folder.record.exists():
        return [folder.path]
    if not (found := sorted(record.parent for record in folder.path.rglob(folder.record.name))):
        raise InputError(
            f"There is no run in {os.fspath(place)}. Give a run's folder on this machine, or one above it."
        )
    return found


def _labelled(paths: Sequence[Path]) -> dict[str, Path]:
    shared = os.path.commonpath([path.parent for path in paths])
    return {path.relative_to(shared).as_posix(): path for path in paths}

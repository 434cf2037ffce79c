"""Draws the evaluations that learning.py has saved, with a panel for each environment, for docs/results.md."""

import math
from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib import colormaps, rcParams
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter
from saved_results import load_results

PICTURE = Path(__file__).parents[1] / "docs" / "learning.svg"
COLUMNS, POINTS = 2, 40


def on_one_grid(seeds: list[dict]) -> tuple[np.ndarray, np.ndarray]:
    """Steps, and a row of returns for each seed. A run that stopped early keeps its last evaluation."""
    first = max(min(step for step in seed["steps"] if step) for seed in seeds)
    steps = np.geomspace(first, max(seed["steps"][-1] for seed in seeds), POINTS)
    return steps, np.array([np.interp(steps, seed["steps"], seed["returns"]) for seed in seeds])


def main() -> None:
    panels: dict[str, dict[str, list[dict]]] = defaultdict(dict)
    for cell, seeds in sorted(load_results("learning_curves").items()):
        algorithm, env = cell.split()
        panels[env][algorithm] = seeds
    algorithms = sorted({algorithm for panel in panels.values() for algorithm in panel})
    palette = [*colormaps["tab20"].colors[::2], *colormaps["tab20"].colors[1::2]]
    colours = dict(zip(algorithms, palette, strict=False))
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "zoo", "font.family": "sans-serif", "font.size": 8})
    rows = math.ceil(len(panels) / COLUMNS)
    figure = Figure(figsize=(4.5 * COLUMNS, 2.3 * rows), layout="constrained")
    for number, (env, panel) in enumerate(sorted(panels.items()), 1):
        axes = figure.add_subplot(rows, COLUMNS, number, xscale="log")
        for algorithm, seeds in panel.items():
            steps, returns = on_one_grid(seeds)
            axes.plot(steps, np.median(returns, axis=0), color=colours[algorithm], label=algorithm)
        axes.set_title(env, loc="left")
        axes.set(xlabel="Steps", ylabel="Return")
        axes.xaxis.set(major_formatter=EngFormatter(sep=""), minor_formatter=NullFormatter())
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    figure.savefig(PICTURE, metadata={"Date": None, "Creator": None, "Type": None, "Format": None})


if __name__ == "__main__":
    main()

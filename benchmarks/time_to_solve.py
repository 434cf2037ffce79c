"""Seconds from typing the command to a solved CartPole, for zoo-core and for Stable-Baselines3 with its tuned settings.

Both evaluate on 10 episodes every 5,000 steps and stop at a mean of 475. Writes results/time_to_solve.json and the
README's picture. Run it on an idle machine.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from saved_results import save_result
from start_up import AS_INSTALLED

SOLVED, EVAL_EVERY, STEPS, SEEDS = 475, 5_000, 100_000, range(5)
HERE = Path(__file__).parent
PICTURE = HERE.parent / "docs" / "cartpole.svg"


def timed(command: list) -> dict:
    """Each side prints `MARK` and an evaluation return, or `MARK` alone as training begins."""
    start, marks = time.perf_counter(), []
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, env=AS_INSTALLED
    ) as process:
        for words in map(str.split, process.stdout):
            if words[:1] == ["MARK"]:
                marks.append([round(time.perf_counter() - start, 2), *map(float, words[1:])])
    if process.returncode or marks[-1][1] < SOLVED:
        raise SystemExit(f"This failed, or did not solve CartPole: {command}")
    return {"first_step": marks[0][0], "solved": marks[-1][0], "curve": marks[1:]}


def ours(seed: int) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--seed={seed}", f"--stop-at-return={SOLVED}", f"--eval-every={EVAL_EVERY}", f"--out={folder}"]
        observer = f"--observer={HERE / 'solving' / 'marks.py'}:Marks"
        return timed([sys.executable, "-m", "zoo_core", "train", "ppo", "CartPole-v1", *flags, observer])


def peer(seed: int) -> dict:
    return timed([sys.executable, HERE / "solving" / "sb3_cartpole.py", *map(str, (seed, STEPS, EVAL_EVERY, SOLVED))])


def draw(runs: dict[str, list[dict]]) -> None:
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "zoo", "font.family": "sans-serif"})
    figure = Figure(figsize=(7, 3), layout="constrained")
    axes = figure.subplots()
    for (name, own), colour in zip(runs.items(), ("#0b63ce", "#d9730d"), strict=True):
        for number, run in enumerate(own):
            axes.plot(*zip(*run["curve"], strict=True), ".-", color=colour, alpha=0.8, label=None if number else name)
    axes.axhline(SOLVED, color="grey", linewidth=0.8, linestyle=":")
    axes.set(xlabel="Seconds since the command was typed", ylabel="Evaluation return", xlim=0, ylim=(0, 520))
    axes.set_title(f"PPO on CartPole, {len(SEEDS)} seeds each", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(PICTURE, metadata={"Date": None, "Creator": None, "Type": None, "Format": None})


if __name__ == "__main__":
    sides = {"zoo-core": ours, "Stable-Baselines3": peer}
    for side in sides.values():
        side(SEEDS.stop)  # so that both start with their compiled files in place
    pairs = [{name: side(seed) for name, side in sides.items()} for seed in SEEDS]
    runs = {name: [pair[name] for pair in pairs] for name in sides}
    for name, own in runs.items():
        save_result("time_to_solve", name, own)
        print(name, json.dumps({key: median(run[key] for run in own) for key in ("first_step", "solved")}))
    draw(runs)

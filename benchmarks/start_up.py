"""Seconds from typing `zoo train` to the first update, beyond those of a bare `import torch`, and the peak memory.

The very first run has an empty cache of machine code, and the warm run follows it. The three are timed in turn, and the
figures are medians. Run it on an idle machine. POSIX only.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from saved_results import save_result

AS_INSTALLED = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
"""An install has its bytecode on disk, so a checkout may write its own."""
RUNS = {
    "ppo": ["ppo", "CartPole-v1"],
    "dqn": ["dqn", "CartPole-v1"],
    "sac": ["sac", "Pendulum-v1"],
    "es": ["es", "CartPole-v1"],
    "ppo-compiled": ["ppo", "CartPole-v1", "--env-factory=compiled"],
}
TURNS, STEPS = 5, 3_000


def until_mark(arguments: list[str], variables: dict[str, str]) -> tuple[float, int]:
    """The seconds until Python prints `MARK`, and the megabytes that it peaks at before it ends."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *arguments], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, env=variables
    )
    marks = [time.perf_counter() - start for line in process.stdout if line.startswith("MARK")]
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode or not marks:
        raise SystemExit(f"This failed: {arguments}")
    return marks[0], round(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)


def one_turn(run: list[str]) -> dict[str, float]:
    observer = f"--observer={Path(__file__).parent / 'solving' / 'marks.py'}:FirstUpdate"
    figures = {"torch": until_mark(["-c", "import torch; print('MARK', flush=True)"], AS_INSTALLED)[0]}
    with tempfile.TemporaryDirectory() as folder:
        for kind in ("first", "warm"):
            command = ["-m", "zoo_core", "train", *run, f"--steps={STEPS}", f"--out={folder}/{kind}", observer]
            seconds, figures[f"{kind}_megabytes"] = until_mark(command, AS_INSTALLED | {"ZOO_CACHE_DIR": folder})
            figures[kind] = seconds - figures["torch"]
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", metavar="RUN", help=f"any of: {', '.join(RUNS)}")
    parser.add_argument("--turns", type=int, default=TURNS)
    parser.add_argument("--save", action="store_true", help="update results/start_up.json")
    options = parser.parse_args()
    if set(options.runs) - set(RUNS) or options.turns < (TURNS if options.save else 1):
        parser.error(f"the runs are {', '.join(RUNS)}; give at least 1 turn, and {TURNS} with --save")
    print(
        f"| Run | `import torch` | Then, warm | Then, the very first run | Peak memory, warm and first |\n{'|---' * 5}|"
    )
    for name in options.runs or RUNS:
        turns = [one_turn(RUNS[name]) for _ in range(options.turns)]
        found = {key: round(median(turn[key] for turn in turns), 2) for key in turns[0]}
        seconds = " | ".join(f"{found[key]:.1f} s" for key in ("torch", "warm", "first"))
        print(
            f"| {name} | {seconds} | {found['warm_megabytes']:.0f} and {found['first_megabytes']:.0f} MB |", flush=True
        )
        if options.save:
            save_result("start_up", name, found)


if __name__ == "__main__":
    main()

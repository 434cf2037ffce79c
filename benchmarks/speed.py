"""Trains zoo-core and its peers on the same work, in turns, and prints the ratios of their speeds.

    python benchmarks/speed.py [ROW...] [--repeats N] [--sbx PYTHON] [--rllib PYTHON] [--save]
    python benchmarks/speed.py --table

SBX and RLlib each need a virtual environment of their own, which `make speed` sets up. Each side first tries its
thread and worker counts and keeps the fastest. Run it on an idle machine.
"""

import argparse
import contextlib
import itertools
import json
import os
import secrets
import subprocess
import sys
from pathlib import Path
from statistics import median

from saved_results import load_results, save_result
from speed_ceilings import ceiling
from speed_rows import ROWS, Timing

from zoo_core.executors.ray_session import closed_variables, cluster_folder

HEADER = """\
| Row | zoo-core | SB3 | Over SB3 (range) | Target | SBX | RLlib | Over the fastest | Ceiling | Of the ceiling |
|---|---|---|---|---|---|---|---|---|---|"""
RLLIB_SLACK = 0.1
"""RLlib trains on one more step for each episode, so its counts cannot be made exactly the same."""


class Side(contextlib.ExitStack):
    """A process for each library, so that none inherits another's thread pools."""

    def __init__(self, module: str, python: str) -> None:
        super().__init__()
        self.module, variables = module, dict(os.environ)
        variables.pop("GOMP_SPINCOUNT", None)  # importing zoo_core set it, and the peers keep their own defaults
        if module == "rllib":
            variables |= closed_variables(self.enter_context(cluster_folder()), secrets.token_hex(32))
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": Path(__file__).parent}
        command = [os.path.abspath(python), "-m", "speed_sides", module]
        self._process = self.enter_context(subprocess.Popen(command, env=variables, **options))

    def time(self, row: str, threads: int, workers: int) -> Timing | None:
        print(json.dumps([row, threads, workers]), file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            raise SystemExit(f"The {self.module} side failed on {row}; see above.")
        return (answer := json.loads(line)) and Timing(*answer)

    def fastest_way(self, name: str) -> tuple[int, int] | None:
        row = ROWS[name]
        threads = row.threads if self.module in ("ours", "sb3") else row.threads[:1]
        ways = list(itertools.product(threads, (1,) if self.module == "rllib" else row.workers))
        if len(ways) == 1:
            return ways[0]
        timings = {way: timing.rate for way in ways if (timing := self.time(name, *way))}
        return max(timings, key=timings.__getitem__, default=None)


def measure(name: str, repeats: int, sides: dict[str, Side]) -> dict:
    row = ROWS[name]
    sides = {key: side for key, side in sides.items() if key in ("ours", "sb3") or not row.settings}
    ways = {key: way for key, side in sides.items() if (way := side.fastest_way(name))}
    timings: dict[str, list[Timing]] = {key: [] for key in ways}
    for _ in range(repeats):
        for key, found in timings.items():
            # One that is far behind SB3 decides nothing, and is by far the slowest to repeat.
            if not (found and found[0].rate < timings["sb3"][0].rate / 2):
                found += filter(None, [sides[key].time(name, *ways[key])])
    timings = {key: found for key, found in timings.items() if found}
    for key, found in timings.items():
        # A generation of whole episodes has no fixed length, so evolution's counts cannot be made equal.
        for timing in () if row.algorithm == "es" else found:
            check_same_work(timings["ours"][0], timing, key, RLLIB_SLACK if key == "rllib" else 0)
    return {
        "rates": {key: [round(timing.rate, 1) for timing in found] for key, found in timings.items()},
        "threads_and_workers": {key: ways[key] for key in timings},
        "steps_and_updates": {key: found[0][1:] for key, found in timings.items()},
        "ceiling": ceiling(row),
    }


def check_same_work(ours: Timing, peer: Timing, name: str, slack: float) -> None:
    if any(abs(theirs - own) > slack * own for own, theirs in zip(ours[1:], peer[1:], strict=True)):
        raise SystemExit(f"The two sides did different work: {ours} against {name}'s {peer}")


def table_line(name: str, found: dict) -> str:
    rates = {key: median(values) for key, values in found["rates"].items()}
    ratios = [ours / peer for ours, peer in zip(found["rates"]["ours"], found["rates"]["sb3"], strict=True)]
    ours, (limit, cause), target = rates.pop("ours"), found["ceiling"], ROWS[name].target
    cells = [
        *(name, f"{ours:,.0f}", f"{rates['sb3']:,.0f}"),
        f"**{median(ratios):.1f}x** ({min(ratios):.1f} to {max(ratios):.1f})",
        "" if target is None else f"{target:g}x" + ("" if median(ratios) >= target else " (miss)"),
        *(f"{rates[key]:,.0f}" if key in rates else "" for key in ("sbx", "rllib")),
        *(f"{ours / max(rates.values()):.1f}x", f"{limit:,} ({cause})", f"{ours / limit:.0%}"),
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of: {', '.join(ROWS)}")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--sbx", metavar="PYTHON", help="an interpreter that has sbx-rl")
    parser.add_argument("--rllib", metavar="PYTHON", help="an interpreter that has ray[rllib]")
    parser.add_argument("--save", action="store_true", help="update results/speed.json")
    parser.add_argument("--table", action="store_true", help="print the saved results")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"unknown rows: {', '.join(sorted(unknown))}")
    print(HEADER)
    if options.table:
        saved = load_results("speed")
        print("\n".join(table_line(name, saved[name]) for name in ROWS if name in saved))
        return
    wanted = {"ours": sys.executable, "sb3": sys.executable, "sbx": options.sbx, "rllib": options.rllib}
    with contextlib.ExitStack() as stack:
        modules = {"sbx": "sbx_jax"}
        sides = {key: stack.enter_context(Side(modules.get(key, key), path)) for key, path in wanted.items() if path}
        for name in options.rows or ROWS:
            found = measure(name, options.repeats, sides)
            print(table_line(name, found), flush=True)
            if options.save:
                save_result("speed", name, found)


if __name__ == "__main__":
    main()

"""Trains zoo-core and Rejax on compiled environments, one core each, in turns, and prints the ratios of their speeds.

    python benchmarks/speed_compiled.py [ROW...] --rejax PYTHON [--save]
    python benchmarks/speed_compiled.py --table

Each side trains for at least 5 seconds after its compiling and its warm-up, in turn, 5 times. Rejax needs a virtual
environment of its own, which `make speed-compiled` sets up. Run it on an idle machine. Linux only.
"""

import argparse
import os
from statistics import median

from saved_results import load_results, save_result
from speed import SECONDS, TURNS, cells_beside, check_same_work, print_shortfalls
from speed_rows import COMPILED_ROWS, Row
from speed_sides.process import Side, checkout


def measure(row: Row, turns: int, seconds: float, sides: dict[str, Side]) -> dict:
    sides = {key: sides[key] for key in ("ours", "sb3" if row.algorithm == "es" else "rejax")}
    weights = {key: side.call("count_weights", row) for key, side in sides.items() if "rejax" in sides}
    if len(set(weights.values())) > 1:
        raise SystemExit(f"The two sides train different numbers of weights: {weights}")
    timings = {key: [] for key in sides}
    for _ in range(turns):
        for key, side in sides.items():
            timings[key].append(side.call("time_row", row, seconds, 1, 1))
    for timing in timings.get("rejax", ()):
        check_same_work(timings["ours"][0], timing, "rejax", 0)
    return {
        "rates": {key: [round(timing.rate, 1) for timing in found] for key, found in timings.items()},
        "steps_and_updates": {key: found[0][1:] for key, found in timings.items()},
        "weights": weights,
    }


def table_line(name: str, found: dict) -> str:
    # The peer of `es` runs Gymnasium's environment, so the table has no ratio over it.
    cells = cells_beside("rejax", found) if "rejax" in found["rates"] else ["", ""]
    return f"| {name} | {median(found['rates']['ours']):,.0f} | {' | '.join(cells)} |"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of: {', '.join(COMPILED_ROWS)}")
    parser.add_argument("--turns", type=int, default=TURNS, help="how often each side is timed")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="the least time of a turn")
    parser.add_argument("--rejax", metavar="PYTHON", help="an interpreter that has rejax")
    parser.add_argument("--save", action="store_true", help="update results/speed_compiled.json")
    parser.add_argument("--table", action="store_true", help="print the saved results")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(COMPILED_ROWS):
        parser.error(f"unknown rows: {', '.join(sorted(unknown))}")
    if not (options.rejax or options.table):
        parser.error("give --rejax or --table")
    if options.turns < 1:
        parser.error("--turns must be at least 1")
    if options.save and (options.turns < TURNS or options.seconds < SECONDS):
        parser.error(f"--save takes at least {TURNS} turns of {SECONDS:g} seconds")
    return options


def main() -> None:
    options = parse_options()
    names = options.rows or COMPILED_ROWS
    print(f"| Row | zoo-core | Rejax | Over Rejax (range) |\n{'|---' * 4}|")
    if options.table:
        saved = load_results("speed_compiled")
        table = {name: saved[name] for name in names if name in saved}
        print("\n".join(table_line(name, found) for name, found in table.items()))
        print_shortfalls(table, COMPILED_ROWS)
        return
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # The sides inherit it, and JAX counts its threads by it.
    with (
        checkout() as variables,
        Side("ours", variables) as ours,
        Side("rejax_jax", {}, options.rejax) as rejax,
        Side("sb3", {}) as sb3,
    ):
        sides, table = {"ours": ours, "rejax": rejax, "sb3": sb3}, {}
        for name in names:
            table[name] = measure(COMPILED_ROWS[name], options.turns, options.seconds, sides)
            print(table_line(name, table[name]), flush=True)
            if options.save:
                save_result("speed_compiled", name, table[name])
    print_shortfalls(table, COMPILED_ROWS)


if __name__ == "__main__":
    main()

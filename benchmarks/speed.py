"""Trains zoo-core and its peers on the same work, in turns, and prints the ratios of their speeds.

    python benchmarks/speed.py [ROW...] [--sbx PYTHON] [--rllib PYTHON] [--save]
    python benchmarks/speed.py dqn sac --no-peer --against HEAD~1 --turns 3
    python benchmarks/speed.py --table

Each side first tries its thread and worker counts and keeps the fastest. Then each trains for at least 5 seconds after
its warm-up, in turn, 5 times. SBX and RLlib each need a virtual environment of their own, which `make speed` sets up.
Run it on an idle machine.
"""

import argparse
import contextlib
import itertools
import secrets
from statistics import median

from saved_results import load_results, save_result
from speed_ceilings import ceiling
from speed_rows import ROWS, Row
from speed_sides.process import Side, checkout
from speed_sides.stopwatch import Timing

from zoo_core.executors.ray_session import closed_variables, cluster_folder

TURNS, SECONDS = 5, 5.0
TRYING_SECONDS = 2.0
RLLIB_SLACK = 0.1
"""RLlib trains on one more step for each episode, so its counts cannot be made exactly the same."""
PEER_COLUMNS = ["SB3", "Over SB3 (range)", "SBX", "RLlib", "Over the fastest", "Ceiling", "Of the ceiling"]


def fastest_way(side: Side, row: Row, seconds: float) -> tuple[int, int] | None:
    threads = row.threads if side.module in ("ours", "sb3") else row.threads[:1]
    ways = list(itertools.product(threads, (1,) if side.module == "rllib" else row.workers))
    if len(ways) == 1:
        return ways[0]
    rates = {way: timing.rate for way in ways if (timing := side.call("time_row", row, seconds, *way))}
    return max(rates, key=rates.__getitem__, default=None)


def measure(row: Row, turns: int, seconds: float, sides: dict[str, Side]) -> dict:
    sides = {key: side for key, side in sides.items() if side.module in ("ours", "sb3") or not row.settings}
    ways = {key: way for key, side in sides.items() if (way := fastest_way(side, row, min(seconds, TRYING_SECONDS)))}
    timings: dict[str, list[Timing]] = {key: [] for key in ways}
    for _ in range(turns):
        for key, found in timings.items():
            # A peer that is far behind SB3 decides nothing, and is by far the slowest to repeat.
            if not (key in ("sbx", "rllib") and found and found[0].rate < timings["sb3"][0].rate / 2):
                found += filter(None, [sides[key].call("time_row", row, seconds, *ways[key])])
    timings = {key: found for key, found in timings.items() if found}
    for key, found in timings.items():
        # A generation of whole episodes has no fixed length, so evolution's counts cannot be made equal.
        for timing in () if row.algorithm == "es" else found:
            check_same_work(timings["ours"][0], timing, key, RLLIB_SLACK if key == "rllib" else 0)
    return {
        "rates": {key: [round(timing.rate, 1) for timing in found] for key, found in timings.items()},
        "threads_and_workers": {key: ways[key] for key in timings},
        "steps_and_updates": {key: found[0][1:] for key, found in timings.items()},
    } | ({"ceiling": ceiling(row)} if "sb3" in timings else {})


def check_same_work(ours: Timing, peer: Timing, name: str, slack: float) -> None:
    own, theirs = ours.updates * peer.steps, peer.updates * ours.steps
    if not own or abs(theirs - own) > slack * own:
        raise SystemExit(f"The two sides made different numbers of updates a step: {ours} against {name}'s {peer}")


def ratios_over(peer: str, found: dict) -> list[float]:
    return [own / other for own, other in zip(found["rates"]["ours"], found["rates"][peer], strict=True)]


def cells_beside(peer: str, found: dict) -> list[str]:
    ratios = ratios_over(peer, found)
    digits = 1 if median(ratios) >= 3 else 2
    spread = f"{min(ratios):.{digits}f} to {max(ratios):.{digits}f}"
    return [f"{median(found['rates'][peer]):,.0f}", f"**{median(ratios):.{digits}f}x** ({spread})"]


def print_shortfalls(table: dict[str, dict], rows: dict[str, Row]) -> None:
    for name, found in table.items():
        peer, target = "rejax" if "rejax" in found["rates"] else "sb3", rows[name].target
        if target and peer in found["rates"] and (ratio := median(ratios_over(peer, found))) < target:
            print(f"\n{name} is under its target: {ratio:.3g}x over {peer}, against {target:g}x.")


def table_line(name: str, found: dict) -> str:
    rates = {key: median(values) for key, values in found["rates"].items()}
    ours = rates["ours"]
    cells = [name, f"{ours:,.0f}", *(cells_beside("other", found) if "other" in rates else ())]
    if "sb3" in rates:
        limit, cause = found["ceiling"]
        cells += [
            *cells_beside("sb3", found),
            *(f"{rates[key]:,.0f}" if key in rates else "" for key in ("sbx", "rllib")),
            f"{ours / max(rates.get(key, 0) for key in ('sb3', 'sbx', 'rllib')):.1f}x",
            *(f"{limit:,} ({cause})", f"{ours / limit:.0%}"),
        ]
    return f"| {' | '.join(cells)} |"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of: {', '.join(ROWS)}")
    parser.add_argument("--turns", "--repeats", type=int, default=TURNS, help="how often each side is timed")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="the least time of a turn")
    parser.add_argument("--no-peer", action="store_true", help="leave out Stable-Baselines3")
    parser.add_argument("--against", metavar="COMMIT|FOLDER", help="time another zoo-core in turn with this one")
    parser.add_argument("--sbx", metavar="PYTHON", help="an interpreter that has sbx-rl")
    parser.add_argument("--rllib", metavar="PYTHON", help="an interpreter that has ray[rllib]")
    parser.add_argument("--save", action="store_true", help="update results/speed.json")
    parser.add_argument("--table", action="store_true", help="print the saved results")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"unknown rows: {', '.join(sorted(unknown))}")
    if options.turns < 1:
        parser.error("--turns must be at least 1")
    if options.no_peer and (options.sbx or options.rllib):
        parser.error("--sbx and --rllib are timed beside Stable-Baselines3: leave out --no-peer")
    if (options.save or options.table) and (options.no_peer or options.against):
        parser.error("the saved table is of this checkout and its peers: leave out --no-peer and --against")
    if options.save and (options.turns < TURNS or options.seconds < SECONDS):
        parser.error(f"--save takes at least {TURNS} turns of {SECONDS:g} seconds")
    return options


def start_sides(options: argparse.Namespace, stack: contextlib.ExitStack) -> dict[str, Side]:
    enter = stack.enter_context
    sides = {"ours": enter(Side("ours", enter(checkout())))}
    if options.against:
        sides["other"] = enter(Side("ours", enter(checkout(options.against))))
    if not options.no_peer:
        sides["sb3"] = enter(Side("sb3", {}))
    if options.sbx:
        sides["sbx"] = enter(Side("sbx_jax", {}, options.sbx))
    if options.rllib:
        variables = closed_variables(enter(cluster_folder()), secrets.token_hex(32))
        sides["rllib"] = enter(Side("rllib", variables, options.rllib))
    return sides


def main() -> None:
    options = parse_options()
    columns = ["Row", "zoo-core", *([options.against, "Over that (range)"] if options.against else ())]
    columns += [] if options.no_peer else PEER_COLUMNS
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    if options.table:
        saved = load_results("speed")
        table = {name: saved[name] for name in options.rows or ROWS if name in saved}
        print("\n".join(table_line(name, found) for name, found in table.items()))
    else:
        table = {}
        with contextlib.ExitStack() as stack:
            sides = start_sides(options, stack)
            for name in options.rows or ROWS:
                table[name] = measure(ROWS[name], options.turns, options.seconds, sides)
                print(table_line(name, table[name]), flush=True)
                if options.save:
                    save_result("speed", name, table[name])
    print_shortfalls(table, ROWS)


if __name__ == "__main__":
    main()

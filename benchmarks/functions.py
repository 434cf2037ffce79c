"""Times single functions of the fast path on this checkout and on the first release, in turns, on one thread.

    python benchmarks/functions.py [ROW...] [--turns N] [--against COMMIT|FOLDER]

A call is all that a trainer waits for: guards, copies and the program. The program is the computation alone, which in
the first release is ONNX Runtime's, or plain PyTorch where that release had no trace. A gain is the median ratio of
the turns, and a program misses if its gain is more than 15% under the prototype's. Run it on an idle machine.
"""

import argparse
import contextlib
from statistics import median

from speed_sides.process import ROOT, Side, checkout

FIRST_RELEASE = "67f694c"
SECONDS = 0.12
ROWS = {
    "act-1": (("acting", 1), 7.6 / 0.6),
    "act-8": (("acting", 8), 10.3 / 2.0),
    "ppo-64": (("first_update", "ppo-default"), 119 / 48),
    "ppo-256": (("first_update", "ppo-batched"), 319 / 191),
    "dqn-32": (("first_update", "dqn"), 53 / 15),
    "sac-small": (("first_update", "sac-small"), 478 / 178),
    "sac": (("first_update", "sac"), 8700 / 8000),
    "convolution": (("convolution",), 2330 / 520),
    "lstm": (("lstm",), 2540 / 1030),
}
"""What builds each in `speed_sides/functions.py`, and the microseconds before and after of a prototype on a Zen 3."""
HEADER = """\
| Function | Program, us | Gain (range) | Prototype's gain | Call, us | Gain (range) | First call, s |
|---|---|---|---|---|---|---|"""


def measure(name: str, turns: int, sides: list[Side]) -> str:
    builder, prototype = ROWS[name]
    first_calls = [side.call("prepare", *builder) for side in sides]
    cells = [name]
    for kind in ("program", "call"):
        pairs = [[side.call("time_calls", kind, SECONDS) for side in sides] for _ in range(turns)]
        gains = [old / new for old, new in pairs]
        cells.append(" to ".join(f"{1e6 * median(times):,.1f}" for times in zip(*pairs, strict=True)))
        cells.append(f"**{median(gains):.2f}x** ({min(gains):.2f} to {max(gains):.2f})")
        if kind == "program":
            cells.append(f"{prototype:.2f}x" + (" (miss)" if median(gains) < 0.85 * prototype else ""))
    cells.append(" to ".join(f"{seconds:.2f}" for seconds in first_calls))
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of: {', '.join(ROWS)}")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--against", metavar="COMMIT|FOLDER", default=FIRST_RELEASE)
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"unknown rows: {', '.join(sorted(unknown))}")
    if options.turns < 1:
        parser.error("--turns must be at least 1")
    with contextlib.ExitStack() as stack:
        checkouts = [stack.enter_context(checkout(source)) for source in (options.against, ROOT)]
        sides = [stack.enter_context(Side("functions", variables)) for variables in checkouts]
        print(f"Each pair of times is from {options.against} to this checkout.\n\n{HEADER}")
        for name in options.rows or ROWS:
            print(measure(name, options.turns, sides), flush=True)


if __name__ == "__main__":
    main()

"""How much faster two workers are than one on HalfCheetah, for `es` and `a3c`. Run it on an idle machine."""

import statistics

from speed_rows import Row
from speed_sides.ours import time_row

ROWS = [
    Row("es", "HalfCheetah-v5", 16_000, 1.7, 0, {"population": 16}, "", {}),
    Row("a3c", "HalfCheetah-v5", 3_000, 1.4, 0, {}, "", {}),
]

if __name__ == "__main__":
    for row in ROWS:
        pairs = [[time_row(row, 5, 1, workers).rate for workers in (1, 2)] for _ in range(3)]
        one, two = (statistics.median(rates) for rates in zip(*pairs, strict=True))
        ratios = ", ".join(f"{b / a:.2f}" for a, b in pairs)
        print(f"{row.algorithm}: {one:,.0f} and {two:,.0f} steps a second; ratios {ratios}; target {row.target}")

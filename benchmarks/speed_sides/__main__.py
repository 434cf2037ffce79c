"""Answers requests from `speed.py`, in the virtual environment of the library named on the command line."""

import importlib
import json
import os
import sys
import warnings

from speed_rows import ROWS

if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints is not an answer
    warnings.simplefilter("ignore")
    side = importlib.import_module(f"speed_sides.{sys.argv[1]}")
    for line in sys.stdin:
        name, threads, workers = json.loads(line)
        print(json.dumps(side.time_row(ROWS[name], threads, workers)), file=answers, flush=True)

"""Answers a `Side`'s calls with the functions of the module that the command line names."""

import importlib
import os
import pickle
import sys
import warnings

if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints is not an answer
    warnings.simplefilter("ignore")
    side = importlib.import_module(f"speed_sides.{sys.argv[1]}")
    while sys.stdin.buffer.peek():
        function, args = pickle.load(sys.stdin.buffer)
        pickle.dump(getattr(side, function)(*args), answers)
        answers.flush()

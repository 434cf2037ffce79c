"""Makes and reads DIMACS files of 3-SAT formulas.

python formulas.py DIR      # writes DIR/train and DIR/validation and DIR/test
"""

import argparse
import functools
from pathlib import Path

import numpy as np

WIDTH = 3
SETS = {"train": 200, "validation": 20, "test": 200}


class Formula:
    """A literal is a variable's number, negative for its negation."""

    def __init__(self, clauses):
        distinct = [tuple(dict.fromkeys(clause)) for clause in clauses]
        self.clauses = [clause for clause in distinct if not any(-literal in clause for literal in clause)]
        self.variables = max((abs(literal) for clause in self.clauses for literal in clause), default=0)
        self.occurrences = {sign * variable: [] for variable in range(1, self.variables + 1) for sign in (1, -1)}
        for number, clause in enumerate(self.clauses):
            for literal in clause:
                self.occurrences[literal].append(number)


def planted(rng, variables=50, count=213):
    """Random clauses that a hidden assignment satisfies, so there is always a solution."""
    hidden, clauses = rng.choice([-1, 1], variables), []
    while len(clauses) < count:
        chosen, signs = rng.choice(variables, WIDTH, replace=False), rng.choice([-1, 1], WIDTH)
        if (signs == hidden[chosen]).any():
            clauses.append((signs * (chosen + 1)).tolist())
    return Formula(clauses)


def write(formula, path):
    lines = [" ".join(map(str, [*clause, 0])) for clause in formula.clauses]
    path.write_text("\n".join([f"p cnf {formula.variables} {len(lines)}", *lines, ""]))


@functools.lru_cache(maxsize=1024)
def read(path):
    """Cached, because every member of a generation is given the same files. Nothing may change the result."""
    text = Path(path).read_text(encoding="utf-8-sig", errors="replace")
    lines = [line.strip() for line in text.splitlines()]
    if "%" in lines:  # how SATLIB's files end
        lines = lines[: lines.index("%")]
    clauses = [[]]
    for word in " ".join(line for line in lines if not line.startswith(("c", "p"))).split():
        if not word.removeprefix("-").isdecimal():
            raise ValueError(f"{path} is not a DIMACS file: {word[:20]!r} is not a literal.")
        if literal := int(word):
            clauses[-1].append(literal)
        else:
            clauses.append([])
    formula = Formula(clauses if clauses[-1] else clauses[:-1])
    if not formula.clauses or not all(1 <= len(clause) <= WIDTH for clause in formula.clauses):
        raise ValueError(f"{path} must hold clauses of 1 to {WIDTH} literals.")
    return formula


def main():
    parser = argparse.ArgumentParser(description="Writes training, validation and test formulas.")
    parser.add_argument("folder", type=Path)
    folder, rng = parser.parse_args().folder, np.random.default_rng(0)
    for name, count in SETS.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            write(planted(rng), folder / name / f"{number:03}.cnf")


if __name__ == "__main__":
    main()

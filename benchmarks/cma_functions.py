"""Counts the evaluations that `strategy=cma` takes to bring the usual test functions below 1e-8.

    python benchmarks/cma_functions.py [--save]

With the package `cmaes` installed, its CMA and SepCMA get the same starts and populations.
"""

import argparse
import importlib.util
import itertools
import math
from collections.abc import Callable, Iterator
from statistics import median

import numpy as np
from saved_results import save_result

from zoo_es.cma import CMA
from zoo_es.config import ESConfig
from zoo_es.noise import NoiseTable, Perturbations

TARGET, MOST_EVALUATIONS, SEEDS = 1e-8, 100_000, 5
Function = Callable[[np.ndarray], np.ndarray]


def sphere(x: np.ndarray) -> np.ndarray:
    return np.square(x).sum(1)


def ellipsoid(x: np.ndarray) -> np.ndarray:
    return np.square(x) @ np.logspace(0, 6, x.shape[1])


def rotated_ellipsoid(x: np.ndarray) -> np.ndarray:
    return ellipsoid(x @ np.linalg.qr(np.random.default_rng(0).standard_normal((x.shape[1],) * 2))[0])


def cigar(x: np.ndarray) -> np.ndarray:
    return x[:, 0] ** 2 + 1e6 * sphere(x[:, 1:])


def rosenbrock(x: np.ndarray) -> np.ndarray:
    return (100 * np.square(x[:, 1:] - x[:, :-1] ** 2) + np.square(1 - x[:, :-1])).sum(1)


def rastrigin(x: np.ndarray) -> np.ndarray:
    return (np.square(x) + 10 - 10 * np.cos(2 * np.pi * x)).sum(1)


CASES = [  # the function, its size, the form, the start, sigma, and the population if it is not the usual one
    (sphere, 10, "full", 3, 2, None),
    (ellipsoid, 10, "full", 3, 2, None),
    (rotated_ellipsoid, 10, "full", 3, 2, None),
    (cigar, 10, "full", 3, 2, None),
    (rosenbrock, 10, "full", 0, 0.5, None),
    (rastrigin, 10, "full", 3, 2, 400),
    (sphere, 100, "diagonal", 3, 2, None),
    (ellipsoid, 100, "diagonal", 3, 2, None),
]


def ours(function: Function, start: np.ndarray, sigma: float, members: int, form: str, seed: int) -> Iterator[float]:
    rng = np.random.default_rng(seed)
    noise = NoiseTable.generate(rng, ESConfig().noise_size, len(start))
    strategy = CMA(ESConfig(population=members, sigma=sigma, covariance=form), start, noise)
    while True:
        population = strategy.sample(rng)
        points = population.weights(noise) if isinstance(population, Perturbations) else population
        strategy.evolve(population, -(values := function(points.astype(np.float64))))
        yield values.min()


def theirs(function: Function, start: np.ndarray, sigma: float, members: int, form: str, seed: int) -> Iterator[float]:
    import cmaes

    optimizer = (cmaes.CMA if form == "full" else cmaes.SepCMA)(start, sigma, seed=seed, population_size=members)
    while True:
        points = np.array([optimizer.ask() for _ in range(members)])
        optimizer.tell(list(zip(points, values := function(points), strict=True)))
        yield values.min()


def evaluations(bests: Iterator[float], members: int) -> float:
    generations = enumerate(itertools.islice(bests, MOST_EVALUATIONS // members), 1)
    return next((count * members for count, best in generations if best < TARGET), math.inf)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--save", action="store_true", help="update results/cma_functions.json")
    options = parser.parse_args()
    sides = {"ours": ours} | ({"cmaes": theirs} if importlib.util.find_spec("cmaes") else {})
    for function, size, form, start, sigma, population in CASES:
        members, found = population or 4 + int(3 * math.log(size)), {}
        for name, side in sides.items():
            runs = [side(function, np.full(size, float(start)), sigma, members, form, seed) for seed in range(SEEDS)]
            counts = [evaluations(run, members) for run in runs]
            solved = [count for count in counts if count < math.inf]
            found[name] = {"median": median(solved) if solved else None, "solved": len(solved)}
        print(row := f"{function.__name__} {size} {form}", found, flush=True)
        if options.save:
            save_result("cma_functions", row, found)


if __name__ == "__main__":
    main()

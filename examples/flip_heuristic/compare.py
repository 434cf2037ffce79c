"""Compares a learnt flip heuristic with a random one and with WalkSAT, from the same first assignments."""

import argparse
from pathlib import Path

import numpy as np
from flips import Flips

import zoo_core

WALKSAT_NOISE = 0.5


def random_flip(observation, mask, rng):
    return rng.integers(mask.sum())


def walksat(observation, mask, rng):
    breaks = observation[mask, 0]
    if breaks.min() > 0 and rng.random() < WALKSAT_NOISE:
        return rng.integers(len(breaks))
    return rng.choice(np.flatnonzero(breaks == breaks.min()))


def learnt(run):
    agent = zoo_core.load_policy(run)
    return lambda observation, mask, rng: agent.act(observation, {"action_mask": mask})


def search(heuristic, paths, max_flips):
    """The flips taken on each formula, and whether it was solved."""
    env, rng, results = Flips(max_flips), np.random.default_rng(len(paths)), []
    for seed, path in enumerate(paths):
        observation, info = env.reset(seed=seed, options={"task": str(path)})
        solved = out_of_flips = False
        while not (solved or out_of_flips):
            observation, _, solved, out_of_flips, info = env.step(heuristic(observation, info["action_mask"], rng))
        results.append((env.flips, solved))
    return np.array(results).T


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a run folder or a policy file")
    parser.add_argument("formulas", type=Path, help="a folder of .cnf files that training never saw")
    parser.add_argument("--max-flips", type=int, default=1000)
    options = parser.parse_args()
    if len(paths := sorted(options.formulas.glob("*.cnf"))) < 2:
        parser.error(f"{options.formulas} needs two or more .cnf files; formulas.py makes some")
    heuristics = {"random": random_flip, "WalkSAT": walksat, "learnt": learnt(options.run)}
    print("| Heuristic | Solved | Median flips | Mean flips (standard error) |\n|---|---|---|---|")
    for name, heuristic in heuristics.items():
        flips, solved = search(heuristic, paths, options.max_flips)
        mean = f"{flips.mean():.0f} ({flips.std(ddof=1) / len(flips) ** 0.5:.0f})"
        print(f"| {name} | {solved.sum()} of {len(paths)} | {np.median(flips):.0f} | {mean} |")


if __name__ == "__main__":
    main()

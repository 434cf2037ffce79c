"""`zoo record`."""

import statistics
from typing import Annotated

import typer

from zoo_core.cli.console import (
    Debug,
    EnvArgs,
    Json,
    MaxSteps,
    PlayEnv,
    PlaySeed,
    Stochastic,
    TrustCode,
    command,
    typed_path,
)
from zoo_core.registry.text import parse_assignments


def record(
    policy: Annotated[
        str,
        typer.Argument(
            metavar="POLICY", help="What acts: a run's folder, a policy file, `random`, or a function as file.py:name."
        ),
    ],
    episodes: Annotated[int, typer.Option(metavar="N", help="How many episodes to play.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="A new or empty folder for the dataset.")],
    env: PlayEnv = None,
    env_args: EnvArgs = None,
    seed: PlaySeed = 0,
    stochastic: Stochastic = False,
    max_steps: MaxSteps = None,
    append: Annotated[
        bool, typer.Option("--append", help="Add the episodes to the dataset that is already in DIR.")
    ] = False,
    trust_code: TrustCode = False,
    as_json: Json = False,
    debug: Debug = False,
) -> None:
    """Play episodes and write them as a Minari dataset."""
    with command(as_json, debug) as output:
        import zoo_core

        result = zoo_core.record(
            policy,
            env,
            episodes=episodes,
            out=out,
            seed=seed,
            env_args=parse_assignments(env_args or (), "--env-arg"),
            deterministic=not stochastic,
            max_steps=max_steps,
            append=append,
            trust_code=trust_code,
        )
        returns, folder = result.returns, typed_path(result.path)
        mean = statistics.fmean(returns)
        output.data = {"dataset": result.path, "mean_return": mean, "returns": returns, "lengths": result.lengths}
        output.text = (
            f"Recorded {len(returns):,} episodes and {sum(result.lengths):,} steps, with a mean return of {mean:,.2f} "
            f"(from {min(returns):,.2f} to {max(returns):,.2f}).\n"
            f"The dataset is in {folder}. Next:\n  zoo train bc [ENV] --dataset {folder}"
        )

"""`zoo record`."""

import statistics
from typing import Annotated

import typer

from zoo_core.cli.console import Debug, Json, TrustCode, command, typed_path
from zoo_core.registry.text import parse_assignments


def record(
    policy: Annotated[str, typer.Argument(metavar="POLICY", help="A run, a policy file, `random`, or file.py:name.")],
    episodes: Annotated[int, typer.Option(metavar="N", help="How many to play.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="A new or empty folder for the dataset.")],
    env: Annotated[str | None, typer.Option("--env", metavar="ENV", help="By default, the one it trained on.")] = None,
    env_args: Annotated[
        list[str] | None, typer.Option("--env-arg", metavar="KEY=VALUE", help="An argument for the environment.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="S", help="Chooses the episodes.")] = 0,
    stochastic: Annotated[bool, typer.Option("--stochastic", help="A saved policy explores as in training.")] = False,
    max_steps: Annotated[int | None, typer.Option(metavar="N", help="Cap on an episode; by default 10,000.")] = None,
    append: Annotated[bool, typer.Option("--append", help="Add to the dataset that is in DIR.")] = False,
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

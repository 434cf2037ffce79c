"""`zoo check`."""

import dataclasses
import textwrap
from typing import TYPE_CHECKING, Annotated

import typer

from zoo_core.api import InputError
from zoo_core.api.errors import unknown
from zoo_core.cli.console import Debug, EnvArgs, Json, command
from zoo_core.registry.text import parse_assignments, split_commas

if TYPE_CHECKING:
    from zoo_core.testing.case import Result

_WIDTH = 110


def check(
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="What to check: a name from `zoo list`, or file.py:name.")
    ] = None,
    env: Annotated[
        str | None,
        typer.Option(
            "--env",
            metavar="ENV",
            help="The environment to check. With NAME, the one to try a preprocessor or a factory on.",
        ),
    ] = None,
    env_args: EnvArgs = None,
    preprocess: Annotated[
        str | None, typer.Option(metavar="A,B", help="The preprocessors to wrap the environment in.")
    ] = None,
    only: Annotated[str | None, typer.Option(metavar="A,B", help="Run only the checks with these names.")] = None,
    seed: Annotated[int, typer.Option(metavar="S", help="The seed that all the checks' randomness follows from.")] = 0,
    as_json: Json = False,
    debug: Debug = False,
) -> None:
    """Test that a plugin keeps the core's rules, or find what is wrong with an environment."""
    with command(as_json, debug) as output:
        from zoo_core.testing import cases, env_cases
        from zoo_core.testing.case import run_in_order

        args = parse_assignments(env_args or (), "--env-arg")
        if name is not None and preprocess is not None:
            raise InputError("--preprocess is for checking an environment. To check a preprocessor, give it as NAME.")
        if name is not None:
            found = cases(name, seed=seed, env=env, env_args=args)
        elif env is not None:
            found = env_cases(env, seed=seed, env_args=args, preprocess=split_commas(preprocess or "") or None)
        else:
            raise InputError("Say what to check: `zoo check NAME` or `zoo check --env ENV`.")
        names = [case.name for case in found]
        wanted = split_commas(only or "") or names
        if missing := [each for each in wanted if each not in names]:
            raise unknown("check", missing[0], names)

        results = []
        for result in run_in_order(case for case in found if case.name in wanted):
            results.append(result)
            print(_describe(result), flush=True)
        statuses = [result.status for result in results]
        output.status = int("failed" in statuses)
        output.data = {"passed": not output.status, "checks": [dataclasses.asdict(result) for result in results]}
        counts = [f"{statuses.count(status)} {status}" for status in sorted(set(statuses))]
        output.text = f"{name or env}: {', '.join(counts)}"


def _describe(result: "Result") -> str:
    if result.status != "failed":
        return f"{result.status:8}{result.name:19}{result.seen}".rstrip()
    parts = {"Rule": result.rule, "Seen": result.seen, "Likely cause": result.cause}
    lines = [line for title, text in parts.items() for line in f"{title}: {text}".splitlines()]
    wrapped = [textwrap.fill(line, _WIDTH, subsequent_indent="  ", break_long_words=False) for line in lines]
    return f"FAILED  {result.name}\n" + textwrap.indent("\n".join(wrapped), " " * 8)

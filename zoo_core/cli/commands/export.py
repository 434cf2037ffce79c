"""`zoo export`."""

import dataclasses
from typing import Annotated

import typer

from zoo_core.cli.console import Debug, Json, SavedPolicy, TrustCode, command, table, typed_path


def export(
    policy: SavedPolicy,
    onnx: Annotated[str, typer.Option(metavar="FILE", help="The ONNX model to write.")],
    env: Annotated[
        str | None, typer.Option("--env", metavar="NAME", help="Which environment it is for, if it trained in several.")
    ] = None,
    trust_code: TrustCode = False,
    as_json: Json = False,
    debug: Debug = False,
) -> None:
    """Write a policy as an ONNX model, and check that the model acts as the policy does."""
    with command(as_json, debug) as output:
        import zoo_core

        result = zoo_core.export(policy, onnx, env=env, trust_code=trust_code)
        rows = [("input", *item) for item in result.inputs.items()]
        rows += [("output", *item) for item in result.outputs.items()]
        lines = [
            f"Wrote {typed_path(result.path)}. It acts as the policy does on {result.checked} test observations.",
            table(("", "NAME", "TYPE"), rows),
        ]
        if result.preprocess:
            lines.append(f"These stay outside the model; wrap the environment in them: {', '.join(result.preprocess)}")
        output.data, output.text = dataclasses.asdict(result), "\n".join(lines)

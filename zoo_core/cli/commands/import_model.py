"""`zoo import`."""

from typing import Annotated

import typer

from zoo_core.cli.console import Debug, EnvArgs, Json, command, typed_path
from zoo_core.registry.text import parse_assignments


def import_model(
    model: Annotated[
        str, typer.Argument(metavar="MODEL.zip", help="The file that Stable-Baselines3's `model.save` wrote.")
    ],
    env: Annotated[str, typer.Option("--env", metavar="ENV", help="The environment that it was trained on.")],
    out: Annotated[str, typer.Option(metavar="FILE", help="The policy file to write.")],
    vec_normalize: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="The file that `VecNormalize.save` wrote, or `none` if the model had none."),
    ] = None,
    env_arg: EnvArgs = None,
    preprocess: Annotated[
        str | None,
        typer.Option(metavar="CHAIN", help="Preprocessors that do what the model's wrappers did in training."),
    ] = None,
    as_json: Json = False,
    debug: Debug = False,
) -> None:
    """Turn a Stable-Baselines3 model into a policy file."""
    with command(as_json, debug) as output:
        import zoo_core

        arguments = parse_assignments(env_arg or (), "--env-arg")
        path = zoo_core.import_sb3(
            model, env, out, vec_normalize=vec_normalize, env_args=arguments, preprocess=preprocess
        )
        output.data, output.text = {"path": path}, f"Wrote {typed_path(path)}. Next:\n  zoo eval {typed_path(path)}"

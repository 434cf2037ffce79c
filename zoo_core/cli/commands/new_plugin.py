"""`zoo new-plugin`."""

from pathlib import Path
from typing import Annotated

import typer

from zoo_core.cli.console import Debug, Json, command, typed_path


def new_plugin(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The new algorithm's name, such as my-algo.")],
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="A new or empty folder to write to. By default ./NAME.")
    ] = None,
    as_json: Json = False,
    debug: Debug = False,
) -> None:
    """Write an installable plugin with a small algorithm that learns."""
    with command(as_json, debug) as output:
        from zoo_core.testing.scaffold import write_plugin

        folder = Path(out or name).expanduser().absolute()
        names = write_plugin(name, folder)
        output.data = {"directory": folder, **names}
        typed = typed_path(folder)
        # Without a slash, pip would look the name up in its index.
        path = f"./{typed}" if folder.parent == Path.cwd() else typed
        output.text = (
            f"Wrote {typed}. The algorithm is in {names['package']}/trainer.py. Next:\n"
            f"  pip install -e {path}\n  zoo train {name} CartPole-v1\n  zoo check {name}"
        )

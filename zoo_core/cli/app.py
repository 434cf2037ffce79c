"""The list of commands."""

from importlib import metadata
from typing import Annotated

import typer

from zoo_core.cli.commands import (
    catalogue,
    check,
    evaluate,
    experiments,
    export,
    import_model,
    new_plugin,
    record,
    train,
)

app = typer.Typer(
    help="Train, compare and publish reinforcement-learning agents.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("list")(catalogue.list_pieces)
app.command("describe")(catalogue.describe)
app.command("train")(train.train)
app.command("resume")(train.resume)
app.command("eval")(evaluate.evaluate)
app.command("record")(record.record)
app.command("export")(export.export)
app.command("import")(import_model.import_model)
app.command("run")(experiments.run)
app.command("bench")(experiments.bench)
app.command("report")(experiments.report)
app.command("check")(check.check)
app.command("new-plugin")(new_plugin.new_plugin)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"zoo-core {metadata.version('zoo-core')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    pass

"""`zoo run`, `zoo bench` and `zoo report`."""

import contextlib
import dataclasses
import shlex
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from zoo_core.cli.console import Debug, Json, Output, TrustCode, command, typed_path

if TYPE_CHECKING:
    from zoo_core.experiments.progress import Progress
    from zoo_core.experiments.spec import Spec

Out = Annotated[Path | None, typer.Option(metavar="DIR", help="The experiment's folder. By default runs/NAME.")]
Baseline = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Compare with the earlier runs in this folder, and exit with 1 if clearly worse."),
]
Parallel = Annotated[
    int | None, typer.Option(metavar="N", help="How many runs train at once. By default, as many as the cores allow.")
]
Executor = Annotated[
    str | None, typer.Option(metavar="NAME", help="Where the runs train: `process`, `ray` or `inline`.")
]
Address = Annotated[str | None, typer.Option(metavar="A", help="The address of a Ray cluster to train on.")]

_BAR_SECONDS = 0.5
_LINE_SECONDS = 30.0


def run(
    spec: Annotated[
        Path,
        typer.Argument(
            metavar="SPEC", help="The experiment as a TOML, YAML or JSON file, or the run.json of a run to repeat."
        ),
    ],
    out: Out = None,
    baseline: Baseline = None,
    parallel: Parallel = None,
    executor: Executor = None,
    address: Address = None,
    trust_code: TrustCode = False,
    as_json: Json = False,
    debug: Debug = False,
) -> None:
    """Run the experiment that a spec file describes, or finish one that was stopped."""
    with command(as_json, debug) as output:
        from zoo_core.experiments.spec import load_spec

        loaded = load_spec(spec, _placement(parallel, executor, address), trust_code)
        _run_and_print(loaded, out, baseline, ["run", str(spec)], output)


def bench(
    suite: Annotated[str, typer.Argument(metavar="SUITE", help="A name from `zoo list suites`, or a spec file.")],
    algo: Annotated[
        list[str] | None, typer.Option(metavar="A", help="An algorithm to run. By default, all that fit.")
    ] = None,
    seeds: Annotated[
        int | None, typer.Option(metavar="N", help="How many seeds each algorithm gets in each environment.")
    ] = None,
    baseline: Baseline = None,
    out: Out = None,
    parallel: Parallel = None,
    executor: Executor = None,
    address: Address = None,
    as_json: Json = False,
    debug: Debug = False,
) -> None:
    """Run every installed algorithm that fits on a suite of environments."""
    with command(as_json, debug) as output:
        from zoo_core.experiments.spec import load_suite

        changes = _placement(parallel, executor, address) | ({} if seeds is None else {"seeds": seeds})
        words = ["bench", suite, *(word for name in algo or () for word in ("--algo", name))]
        words += [] if seeds is None else ["--seeds", str(seeds)]
        _run_and_print(load_suite(suite, algo or (), changes), out, baseline, words, output)


def report(
    folders: Annotated[
        list[Path],
        typer.Argument(metavar="DIR...", help="The folders of runs or experiments, or folders that hold some."),
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The HTML page to write. The CSV and JSON files go beside it.")
    ] = None,
    trust_code: TrustCode = False,
    as_json: Json = False,
    debug: Debug = False,
) -> None:
    """Compare runs: print a table, and write CSV, JSON and an HTML page."""
    with command(as_json, debug) as output:
        from zoo_core.experiments import reporting

        result = reporting.report(*folders, out=out, trust_code=trust_code)
        output.data = {"files": result.files, **result.data}
        output.text = f"{result.text}\n\nThe report is {typed_path(result.files['html'])}, with CSV and JSON beside it."


def _placement(runs: int | None, executor: str | None, address: str | None) -> dict[str, Any]:
    given = {"runs": runs, "executor": executor, "address": address}
    return {"parallel": {key: value for key, value in given.items() if value is not None}}


def _run_and_print(spec: "Spec", out: Path | None, baseline: Path | None, words: list[str], output: Output) -> None:
    from zoo_core.experiments.experiment import run_spec

    try:
        result = run_spec(spec, out, baseline, shlex.join(["zoo", *words]), _showing)
    except KeyboardInterrupt:
        print("Stopped. The same command finishes what is missing.", file=sys.stderr)
        raise
    output.status = 1 if result.failures or result.regressions else 0
    output.data = {
        **({"files": result.report.files, **result.report.data} if result.report else {}),
        "directory": result.directory,
        "failures": [dataclasses.asdict(failure) for failure in result.failures],
        "skipped": [dataclasses.asdict(skip) for skip in result.skipped],
        "regressions": result.regressions,
        "preset": result.preset,
    }
    lines = [result.report.text, "", f"Report: {typed_path(result.report.files['html'])}"] if result.report else []
    lines.append(f"Curves: tensorboard --logdir {typed_path(result.directory)}")
    if result.preset:
        lines.append(f"The best setting, for `zoo train`: --preset {typed_path(result.preset)}")
    if result.failures:
        lines.append(f"Failed runs: {len(result.failures)}. The first: {result.failures[0].error}")
    if result.regressions:
        lines.append(f"Clear regressions against the baseline: {len(result.regressions)}.")
    output.text = "\n".join(lines)


@contextlib.contextmanager
def _showing(progress: "Progress") -> Iterator[None]:
    """A live bar on a terminal, and a line now and then in a log."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    live, ended = sys.stderr.isatty(), threading.Event()
    columns = (BarColumn(), TaskProgressColumn(), TextColumn("{task.description}"))
    bar = Progress(*columns, console=Console(stderr=True), auto_refresh=False, transient=True)
    task = bar.add_task("", total=1)

    def show() -> None:
        while not ended.wait(_BAR_SECONDS if live else _LINE_SECONDS):
            if live:
                bar.update(task, completed=progress.fraction, description=str(progress), refresh=True)
            else:
                print(f"[{progress}] {progress.fraction:.0%}", file=sys.stderr, flush=True)

    with bar if live else contextlib.nullcontext():
        (thread := threading.Thread(target=show, daemon=True)).start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

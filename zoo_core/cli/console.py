"""What every command shares: results on stdout, everything else on stderr, and errors as exit statuses."""

import contextlib
import json
import logging
import os
import shlex
import sys
import traceback
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from zoo_core.api import InputError, ZooError
from zoo_core.settings.flags import on_command_line

Json = Annotated[
    bool, typer.Option("--json", help="Print the result as JSON on stdout, and everything else on stderr.")
]
Debug = Annotated[bool, typer.Option("--debug", help="Show tracebacks, and which functions were compiled.")]
TrustCode = Annotated[bool, typer.Option("--trust-code", help="Let a saved file import the local code that it names.")]
SavedPolicy = Annotated[
    str, typer.Argument(metavar="DIR|FILE|URL", help="A run's folder or a policy file, on this machine or at a URL.")
]
EnvArgs = Annotated[
    list[str] | None,
    typer.Option("--env-arg", metavar="KEY=VALUE", help="A keyword argument that the environment is made with."),
]
PlayEnv = Annotated[
    str | None,
    typer.Option("--env", metavar="ENV", help="The environment to play in. By default, the one the policy trained on."),
]
PlaySeed = Annotated[int, typer.Option(metavar="S", help="The seed that chooses the episodes.")]
Stochastic = Annotated[
    bool, typer.Option("--stochastic", help="Sample a saved policy's actions, in place of taking the likeliest ones.")
]
MaxSteps = Annotated[
    int | None,
    typer.Option(metavar="N", help="Cut an episode off after this many steps. By default the run's limit, or 10,000."),
]


class Output:
    """A command's result, printed when it ends: `data` with `--json`, else `text`."""

    data: Any = None
    text: str = ""
    status: int = 0


@contextlib.contextmanager
def command(as_json: bool, debug: bool) -> Iterator[Output]:
    output = Output()
    try:
        with on_command_line(), _logging(debug), _stdout_to_stderr() if as_json else contextlib.nullcontext():
            yield output
    except KeyboardInterrupt as stop:
        output.status = getattr(stop, "exit_status", 130)
        output.data = output.data or {"error": "stopped by a signal"}
    except Exception as error:
        if debug:
            traceback.print_exc()
        message = str(error) if isinstance(error, ZooError) else _unexpected(error)
        print(f"Error: {message}", file=sys.stderr)
        output.data, output.status = {"error": message}, 2 if isinstance(error, InputError) else 1
    if as_json:
        print(json.dumps(output.data, default=str))
    elif output.text:
        encoding = sys.stdout.encoding or "utf-8"  # which may lack a character of some name
        print(output.text.encode(encoding, "backslashreplace").decode(encoding))
    if output.status:
        raise typer.Exit(output.status)


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def typed_path(path: Path) -> str:
    """A path as the user would type it in a shell."""
    with contextlib.suppress(ValueError):
        path = path.relative_to(Path.cwd())
    text = f"./{path}" if str(path).startswith("-") else str(path)
    return shlex.quote(text) if os.name == "posix" else f'"{text}"'


def _unexpected(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} (in {frame.filename}, line {frame.lineno}). --debug shows the traceback."


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time: a live progress bar swaps sys.stderr to print above itself.
        with contextlib.suppress(OSError):  # a terminal or a pipe that has closed must not cost the checkpoint
            print(f"{'Warning: ' if record.levelno >= logging.WARNING else ''}{record.getMessage()}", file=sys.stderr)


@contextlib.contextmanager
def _logging(debug: bool) -> Iterator[None]:
    logger, handler = logging.getLogger("zoo"), _Handler()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG if debug else logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Down to the file descriptor, since simulators written in C print too."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        if os.name == "posix":
            import ctypes

            ctypes.CDLL(None).fflush(None)
        os.dup2(kept, 1)
        os.close(kept)

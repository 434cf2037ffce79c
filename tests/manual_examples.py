"""Runs the examples of one page of the manual, top to bottom, in this process.

- A block whose fence has a title, as in ```python title="maze.py", is written to that file and not run.
- Other `python` blocks share one namespace. In `sh` blocks, the `zoo ...`, `python FILE` and `cd` commands are run.
- `<!-- not run: REASON -->` just before a fence leaves the block out.
- `<!-- fails: TEXT -->` just before a fence means that the block must fail, with TEXT in its message or output.
"""

import contextlib
import io
import os
import re
import runpy
import shlex
import socket
import sys
import textwrap
import types
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import gymnasium

from zoo_core.cli.app import app

SHELLS = ("sh", "bash", "shell")
_BLOCK = re.compile(
    r"(?:^ *<!-- (?P<mark>not run|fails): (?P<note>[^\n]+?) -->\n+)?"
    r"^(?P<fence> *`{3,})(?P<language>\w*)(?P<options>[^\n]*)\n(?P<text>.*?)^(?P=fence) *$",
    re.M | re.S,
)


class ExampleFailed(Exception):
    pass


class Example(NamedTuple):
    line: int
    """Of its opening fence."""
    language: str
    file: str | None
    text: str
    failure: str | None
    """What it must say as it fails."""


def examples_in(page):
    text, found = page.read_text("utf-8"), []
    for block in _BLOCK.finditer(text):
        title = re.search(r'title="([^"]+)"', block["options"])
        if block["mark"] != "not run" and (title or block["language"] in ("python", *SHELLS)):
            line, code = text.count("\n", 0, block.start("text")), textwrap.dedent(block["text"])
            found.append(Example(line, block["language"], title and title[1], code, block["note"]))
    return found


def run_page(page, folder):
    with _working_in(folder), _without_network():
        for example in examples_in(page):
            output, error = io.StringIO(), None
            try:
                with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
                    _run(example, page, folder)
            except Exception as raised:
                error = raised
            print(output.getvalue(), end="")
            said = f"{type(error).__name__}: {error}\n{output.getvalue()}"
            if error and not (example.failure and example.failure in said):
                raise ExampleFailed(f"{page.name}:{example.line}: {said}") from error
            if example.failure and not error:
                raise ExampleFailed(f"{page.name}:{example.line}: it should have failed, and did not")


def _run(example, page, folder):
    if example.file:
        (path := Path(example.file).absolute()).parent.mkdir(parents=True, exist_ok=True)
        if path.exists():
            _forget_modules_in(folder)
        path.write_text(example.text, "utf-8")
        sys.path_importer_cache.pop(str(path.parent), None)
    elif example.language == "python":
        # The blank lines make tracebacks point into the page.
        exec(compile("\n" * example.line + example.text, str(page), "exec"), vars(sys.modules["__main__"]))
    else:
        for words in _commands(example.text):
            _run_command(words)


def _commands(script):
    """The words of each command, less its redirections."""
    for line in script.replace("\\\n", " ").splitlines():
        tokens = shlex.shlex(line, posix=True, punctuation_chars=True)
        tokens.whitespace_split = True
        words = []
        for token in tokens:
            if token in ("&&", "||", "|", ";", "&"):
                yield words
                words = []
            elif token in (">", ">>"):
                next(tokens)
            else:
                words.append(token)
        yield words


def _run_command(words):
    match words:
        case ["zoo", *arguments] | ["python", "-m", "zoo_core", *arguments]:
            with _succeeding(words):
                app(arguments, prog_name="zoo")
        case ["python", file, *arguments] if not file.startswith("-"):
            with _succeeding(words), mock.patch.object(sys, "argv", [file, *arguments]):
                runpy.run_path(file, run_name="__main__")
        case ["cd", folder]:
            os.chdir(folder)
        case _ if "zoo" in words:
            raise ExampleFailed(f"`{shlex.join(words)}` would go unchecked. Begin it with `zoo`, or mark it not run.")


@contextlib.contextmanager
def _succeeding(words):
    try:
        yield
    except SystemExit as stop:
        if stop.code:
            raise ExampleFailed(f"`{shlex.join(words)}` exited with {stop.code}") from None


@contextlib.contextmanager
def _working_in(folder):
    """As a new interpreter that is started there would be. Libraries stay loaded, since many cannot load twice."""
    variables = {"MPLBACKEND": "agg", "WANDB_MODE": "offline", "MINARI_DATASETS_PATH": str(folder / ".minari")}
    main, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    registered = set(gymnasium.registry)
    try:
        with (
            contextlib.chdir(folder),
            mock.patch.dict(os.environ, variables),
            mock.patch.object(sys, "path", [str(folder), *sys.path]),
            mock.patch.object(sys, "dont_write_bytecode", True),
        ):
            yield
    finally:
        sys.modules["__main__"] = main
        # A library registers its environments only when it is first imported, so those stay.
        for name in set(gymnasium.registry) - registered:
            if _is_the_pages(gymnasium.registry[name].entry_point, folder):
                del gymnasium.registry[name]
        _forget_modules_in(folder)


def _is_the_pages(entry_point, folder):
    module = entry_point.partition(":")[0] if isinstance(entry_point, str) else getattr(entry_point, "__module__", "")
    return module == "__main__" or (folder / f"{module}.py").exists()


def _forget_modules_in(folder):
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(f"{folder}{os.sep}"):
            del sys.modules[name]


@contextlib.contextmanager
def _without_network():
    """An attempt fails the page even if a library swallows the error."""
    attempts, connect = [], socket.socket.connect

    def refuse(*address, **_):
        attempts.append(address)
        raise OSError("Examples may not use the network.")

    def connect_locally(self, address):
        return refuse(address) if self.family in (socket.AF_INET, socket.AF_INET6) else connect(self, address)

    with mock.patch.object(socket.socket, "connect", connect_locally), mock.patch.object(socket, "getaddrinfo", refuse):
        yield
    if attempts:
        raise ExampleFailed(f"An example tried to use the network: {attempts[0]}")

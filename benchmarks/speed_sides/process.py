"""A process for each side of a comparison, so that none inherits another's modules or thread pools."""

import configparser
import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]


class Side(contextlib.AbstractContextManager):
    """Runs a module of this package under `python`, with more environment `variables`."""

    def __init__(self, module: str, variables: Mapping[str, str], python: str = sys.executable) -> None:
        self.module, variables = module, {**os.environ, **variables}
        variables.pop("GOMP_SPINCOUNT", None)  # importing zoo_core set it, and the peers keep their own defaults
        command = [os.path.abspath(python), "-m", "speed_sides", module]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(command, env=variables, cwd=ROOT / "benchmarks", **pipes)

    def call(self, function: str, *args: Any) -> Any:
        pickle.dump((function, args), self._process.stdin)
        self._process.stdin.flush()
        try:
            return pickle.load(self._process.stdout)
        except EOFError:
            raise SystemExit(f"The {self.module} side failed; see above.") from None

    def __exit__(self, *_: object) -> None:
        self._process.communicate()


@contextlib.contextmanager
def checkout(source: str | Path = ROOT) -> Iterator[dict[str, str]]:
    """The variables that make a process use the zoo-core in a folder, or that of a commit of this repository."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(source).resolve()
        if not (folder / "pyproject.toml").is_file():
            folder = Path(scratch)
            command = ["git", "-C", ROOT, "archive", source, "pyproject.toml", "zoo_core", "plugins"]
            archive = subprocess.run(command, stdout=subprocess.PIPE)
            if archive.returncode:
                raise SystemExit(f"{source} is neither a checkout of zoo-core nor a commit of this repository.")
            subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        _write_metadata(tomllib.loads((folder / "pyproject.toml").read_text())["project"], Path(scratch))
        yield {"PYTHONPATH": os.pathsep.join(map(str, (scratch, folder, folder / "plugins")))}


def _write_metadata(project: Mapping[str, Any], folder: Path) -> None:
    """Hides the installed entry points, which may name plugins that this checkout does not have."""
    (info := folder / f"zoo_core-{project['version']}.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: {project['version']}\n")
    points = configparser.ConfigParser()
    points.read_dict(project["entry-points"])
    with (info / "entry_points.txt").open("w") as file:
        points.write(file)

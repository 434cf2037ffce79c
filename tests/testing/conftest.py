import itertools
import sys

import pytest
from typer.testing import CliRunner

from zoo_core.cli.app import app
from zoo_core.registry import discovery
from zoo_core.testing.scaffold import write_plugin

_numbers = itertools.count()


@pytest.fixture
def zoo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *args: CliRunner().invoke(app, [str(arg) for arg in args])


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Writes the scaffold with (file, old, new) edits, and makes it an installed plugin for this test."""
    packages = []

    def build(*edits, name=None, folder=None):
        name, folder = name or f"trial{next(_numbers)}", folder or tmp_path / "plugin"
        packages.append(package := write_plugin(name, folder)["package"])
        for file, old, new in edits:
            path = folder / package / file
            assert path.read_text().count(old) == 1, old
            path.write_text(path.read_text().replace(old, new))
        info = folder / f"{package}-0.1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 0.1\n")
        (info / "entry_points.txt").write_text(f"[zoo.plugins]\n{package} = {package}.manifest\n")
        monkeypatch.syspath_prepend(folder)
        discovery._installed.cache_clear()
        return name

    yield build
    discovery._installed.cache_clear()
    for module in [module for module in sys.modules if module.partition(".")[0] in packages]:
        del sys.modules[module]

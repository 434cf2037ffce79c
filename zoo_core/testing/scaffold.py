"""Writes a new plugin from the files in `template/`."""

import importlib.util
import re
from importlib import resources
from pathlib import Path
from string import Template

from zoo_core.api import API_VERSION, InputError
from zoo_core.registry.discovery import KINDS, installed

_LONGEST_NAME = 40
_FILES = (
    "README.md",
    "pyproject.toml",
    "{package}/__init__.py",
    "{package}/config.py",
    "{package}/manifest.py",
    "{package}/presets.toml",
    "{package}/trainer.py",
    "tests/test_plugin.py",
)


def write_plugin(name: str, folder: Path) -> dict[str, str]:
    """Gives the names of the algorithm, its package and its distribution."""
    names = _names(name)
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder} is already there and is not an empty folder. Choose another with --out.")
        for file in _FILES:
            path = folder / file.format(**names)
            template = (resources.files("zoo_core.testing") / "template" / f"{path.name}.tmpl").read_text("utf-8")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(Template(template).substitute(names, api_version=API_VERSION), "utf-8")
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another folder with --out.") from error
    return names


def _names(name: str) -> dict[str, str]:
    if len(name) > _LONGEST_NAME or not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", name):
        raise InputError(
            f"{name[:80]!r} cannot name a plugin. Use up to {_LONGEST_NAME} letters, digits and single hyphens, "
            "beginning with a letter, as in my-algo. --out chooses the folder."
        )
    # The prefix keeps a name such as `random` from hiding another package.
    package = "zoo_" + name.lower().replace("-", "_").removeprefix("zoo_")
    if taken := [entry for kind in KINDS for entry in installed().providers(kind, name)]:
        raise InputError(f"The {taken[0].kind} {taken[0].qualified_name} has that name already. Choose another.")
    spec = importlib.util.find_spec(package)
    if spec is not None and spec.origin is not None:
        raise InputError(f"A package named {package} is already installed. Choose another name.")
    return {"name": name, "package": package, "distribution": package.replace("_", "-")}

"""The benchmark suites that ship with zoo-core. Importing this loads nothing heavy."""

import tomllib
from pathlib import Path

from zoo_core.api.errors import unknown

_FOLDER = Path(__file__).with_name("suite_specs")


def list_suites() -> dict[str, str]:
    """Each suite's summary, by name."""
    return {path.stem: tomllib.loads(path.read_text("utf-8"))["summary"] for path in sorted(_FOLDER.glob("*.toml"))}


def find_suite(name: str) -> Path:
    """The spec file of a shipped suite, or the user's own."""
    if name in list_suites():
        return _FOLDER / f"{name}.toml"
    if Path(name).suffix:
        return Path(name)
    raise unknown("suite", name, list_suites())

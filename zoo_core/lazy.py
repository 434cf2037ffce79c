"""Names that a package offers without importing their heavy modules until one is used."""

import importlib
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import Any


def lazy_names(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """The package's `__getattr__`. `homes` gives each name's module, within the package."""

    def find(name: str) -> Any:
        if name not in homes:
            if name.isidentifier() and find_spec(f"{package}.{name}"):
                return importlib.import_module(f"{package}.{name}")
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{package}.{homes[name]}"), name)

    return find

"""Imports a Python file as the module that it is, inside its package if it has one."""

import ast
import hashlib
import importlib
import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType

from zoo_core.api.errors import InputError

_loaded: dict[Path, ModuleType] = {}


def load_file(path: Path) -> ModuleType:
    """Under its own name where that is free, so that other files, pickles and child processes find the same module."""
    if (module := _loaded.get(path)) is not None and sys.modules.get(module.__name__) is module:
        return module
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path, which is taken from the current folder.")
    stem = path.parent if path.name == "__init__.py" else path.with_suffix("")
    root = path.parents[_packages_above(path)]
    for folder in (root, path.parent, Path.cwd()):  # the last two as `python file.py` and `python -m` have them
        if str(folder) not in sys.path:
            sys.path.append(str(folder))
    importlib.invalidate_caches()
    names = stem.relative_to(root).parts
    if _is_importable_as(names, path):
        module = importlib.import_module(".".join(names))
    else:
        module = _load_under_another_name(root, names, path)
    _loaded[path] = module
    return module


def send_files_by_value() -> None:
    """For workers on other machines, which may not have the files: their classes and functions travel whole."""
    import cloudpickle

    for module in _loaded.values():
        if sys.modules.get(module.__name__) is module:
            cloudpickle.register_pickle_by_value(module)


def _packages_above(path: Path) -> int:
    """A folder is one if it has an `__init__.py`, or if the file imports from it as from a package."""
    folders, depth = [folder.name for folder in path.parents[:-1]], 0
    for node in ast.walk(ast.parse(path.read_bytes(), path)):
        if isinstance(node, ast.ImportFrom) and node.level:
            depth = max(depth, min(node.level, len(folders)))
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for name in [node.module or ""] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names]:
                top = name.partition(".")[0]
                if top in folders and _means_folder(top, path.parents[folders.index(top)], path.parent):
                    depth = max(depth, folders.index(top) + 1)
    while depth < len(folders) and (path.parents[depth] / "__init__.py").is_file():
        depth += 1
    return depth


def _means_folder(name: str, folder: Path, beside: Path) -> bool:
    if (beside / f"{name}.py").exists() or (beside / name).is_dir():
        return False
    spec = _find(name)
    return spec is None or str(folder) in (spec.submodule_search_locations or ())


def _find(name: str) -> importlib.machinery.ModuleSpec | None:
    try:
        return importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None


def _is_importable_as(names: tuple[str, ...], path: Path) -> bool:
    """Level by level, so that no package of the same name elsewhere is imported on the way."""
    if any("." in name for name in names):
        return False
    place = (path.parent if path.name == "__init__.py" else path).parents[len(names) - 1]
    for level in range(1, len(names) + 1):
        if (spec := _find(".".join(names[:level]))) is None:
            return False
        if level == len(names):
            return spec.origin is not None and Path(spec.origin).resolve() == path
        place /= names[level - 1]
        if place not in [Path(folder).resolve() for folder in spec.submodule_search_locations or ()]:
            return False
    return False


def _load_under_another_name(root: Path, names: tuple[str, ...], path: Path) -> ModuleType:
    """Its own is taken, as by another env.py or by the standard library. It goes into a package made for its root."""
    import cloudpickle

    package = f"zoo_local_{hashlib.sha256(os.fsencode(root)).hexdigest()[:12]}"
    if package not in sys.modules:
        holder = importlib.machinery.ModuleSpec(package, None, is_package=True)
        holder.submodule_search_locations = [str(root)]
        sys.modules[package] = importlib.util.module_from_spec(holder)
        cloudpickle.register_pickle_by_value(sys.modules[package])  # workers cannot import it by this name
    name = ".".join([package, *(name.replace(".", "-") for name in names)])
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module

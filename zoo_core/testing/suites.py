"""Which checks a name or an environment gets."""

from collections.abc import Mapping, Sequence
from typing import Any

from zoo_core.api import AlgorithmSpec, Callback, EnvFactory, Executor, InputError, Observer, Preprocessor
from zoo_core.api.errors import unknown
from zoo_core.registry import references
from zoo_core.registry.discovery import KINDS, installed
from zoo_core.registry.text import parse_call
from zoo_core.testing.case import Case, case
from zoo_core.testing.checks.declarations import manifest, signatures, targets

_BASES = {
    "algorithm": AlgorithmSpec,
    "preprocessor": Preprocessor,
    "env factory": EnvFactory,
    "executor": Executor,
    "observer": Observer,
    "callback": Callback,
}


def cases(piece: Any, *, seed: int = 0, env: Any = None, env_args: Mapping[str, Any] | None = None) -> list[Case]:
    """Return the checks for a plugin's piece, given as an installed name, as `file.py:name` or as an object.

    `env` is the environment to try a preprocessor or an environment factory on.
    """
    _check_seed(seed)
    name, parameters = parse_call(piece) if isinstance(piece, str) else (piece, {})
    kinds = [kind for kind in KINDS if isinstance(name, str) and installed().providers(kind, name)]
    found = [case(manifest, kind, name) for kind in kinds[:1]]
    kind = kinds[0] if kinds else _local_kind(name)
    if parameters and kind != "preprocessor":
        raise InputError(f"Only preprocessors take parameters here. Check {name} without them.")
    if (env is not None or env_args) and kind not in ("preprocessor", "env factory"):
        raise InputError(f"The {kind} {name} is checked on environments of its own. Give either NAME or --env.")
    found.append(case(targets, kind, references.find(kind, name)))

    # These load PyTorch, which `zoo new-plugin` and a mistyped name should not wait for.
    from zoo_core.testing.checks import algorithms, executors, sources

    if kind == "algorithm":
        found += algorithms.cases(name, seed)
    elif kind == "preprocessor":
        found += sources.preprocessor_cases(piece, env, env_args or {}, seed)
    elif kind == "env factory":
        found += sources.factory_cases(name, env, env_args or {}, seed)
    elif kind == "executor":
        found += executors.cases(name)
    elif kind == "observer":
        found.append(case(signatures, references.find(kind, name), Observer, needs="targets"))
    return found


def env_cases(
    env: Any,
    *,
    seed: int = 0,
    env_args: Mapping[str, Any] | None = None,
    preprocess: Sequence[Any] | None = None,
) -> list[Case]:
    """Return the checks for an environment, given in any form that `zoo_core.train` takes."""
    from zoo_core.testing.checks import diagnosis

    _check_seed(seed)
    return diagnosis.cases(env, env_args or {}, preprocess, seed)


def _check_seed(seed: int) -> None:
    if not 0 <= seed < 2**63:
        raise InputError(f"The seed {seed} is out of range. Give a whole number from 0 to 2**63 - 1.")


def _local_kind(name: Any) -> str:
    if isinstance(name, str) and not references.is_local("algorithm", name):
        if name.endswith(".py"):
            raise InputError(f"Say what in the file to check: {name}:NAME")
        known = [entry.spec.name for kind in KINDS for entry in installed().entries(kind)]
        remedy = "`zoo list` shows what is installed. For an environment, write `zoo check --env ENV`."
        raise unknown("name", name, known, remedy + installed().failures())
    piece = references.load(name)
    for kind, (_, spec_type) in KINDS.items():
        base = _BASES.get(kind, spec_type)
        if isinstance(piece, spec_type | base) or (isinstance(piece, type) and issubclass(piece, base)):
            return kind
    raise InputError(
        f"{name!r} is not an AlgorithmSpec, a preprocessor, an env factory, an executor, an observer or a callback. "
        "For an environment, write `zoo check --env ENV`."
    )

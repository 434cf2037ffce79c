"""What a spec file may say, checked without importing any algorithm."""

import contextlib
import itertools
import logging
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from zoo_core.api import Config, InputError
from zoo_core.api.errors import blaming, unknown
from zoo_core.experiments.naming import flatten
from zoo_core.experiments.suites import find_suite
from zoo_core.registry.discovery import installed
from zoo_core.settings.documents import read_document
from zoo_core.settings.roster import RANDOM, Roster
from zoo_core.settings.run import RunSettings, gather_roster, plain
from zoo_core.settings.urls import Url, is_url
from zoo_core.storage.files import check_format
from zoo_core.storage.folder import RunFolder, settings_in
from zoo_core.storage.trust import check_saved

_log = logging.getLogger("zoo")
MAX_RUNS = 10_000
TABLES = ("config", "env_args", "eval_env_args")


class Parallel(Config):
    runs: PositiveInt | None = Field(
        None, le=MAX_RUNS, description="How many runs train at once. By default, as many as the cores allow."
    )
    executor: str | None = Field(None, description="Where the runs train: `process`, `ray` or `inline`.")
    address: str | None = Field(None, description="The address of a Ray cluster to train on.")


class Range(Config):
    low: float = Field(description="The smallest value to try.")
    high: float = Field(description="The largest value to try.")
    log: bool = Field(False, description="Whether to sample on a logarithmic scale.")
    type: Literal["int", "float"] | None = Field(
        None, description="Whether to try whole or real numbers. By default, the type of the setting."
    )

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and above 0 with log")
        return self


class Search(Config):
    space: dict[str, Any] = Field(
        min_length=1,
        description="For each setting to tune, a list of choices or a range such as `{low = 1, high = 9}`.",
    )
    trials: PositiveInt = Field(20, description="How many candidates to try.")
    batch: PositiveInt = Field(4, description="How many candidates are proposed together, and so can train at once.")
    objective: Literal["final", "mean"] = Field(
        "final", description="Judge a candidate by its `final` evaluation, or by the `mean` of all its evaluations."
    )
    prune: bool = Field(True, description="Stop candidates that fall behind the median of earlier batches.")
    final_seeds: PositiveInt = Field(
        5, description="On how many fresh seeds the winner is compared with the original settings."
    )

    @property
    def dimensions(self) -> dict[str, Range | list[Any]]:
        dimensions: dict[str, Range | list[Any]] = {}
        for key, value in self.space.items():
            if not value or not isinstance(value, dict | list):
                raise InputError(f"search.space.{key} should be a list of choices, or a range: {{low = 1, high = 9}}.")
            dimensions[key] = value if isinstance(value, list) else Range.parse(value, f"search.space.{key}")
        return dimensions


class Outline(Config):
    """The keys of a spec that are not a run's settings."""

    name: str = Field(
        "experiment",
        min_length=1,
        description="The title of the report, and the name of the default folder under `runs/`.",
    )
    summary: str = Field("", description="One line on what the experiment is for.")
    algorithms: Any = Field(
        None,
        description="A list of algorithms, or `all`. An item may be a table of an `algorithm`, a `name` and run "
        "settings.",
    )
    envs: Any = Field(
        None,
        description="A list of environments. An item may be a table of an `env`, a `name`, a `reference` return and "
        "run settings.",
    )
    seeds: PositiveInt | tuple[Annotated[NonNegativeInt, Field(lt=2**62)], ...] = Field(
        1, description="How many seeds each combination is trained with, or a list of the seeds."
    )
    skip_unfit: bool = Field(
        False, description="Skip an algorithm that cannot run in an environment, in place of refusing the spec."
    )
    grid: dict[str, Any] = Field(
        {}, description="For each setting to vary, a list of its values. Every combination is trained."
    )
    search: dict[str, Any] | None = Field(None, description="A table that asks for a search for the best settings.")
    parallel: dict[str, Any] = Field({}, description="A table that says how many runs train at once, and where.")


class _Label(Config):
    name: str | None = Field(None, min_length=1, description="What reports call it.")
    reference: float | None = Field(None, description="The return, or objective, that counts as a score of 1.")


@dataclass(frozen=True)
class Entry:
    """An item of `algorithms` or `envs`, with the run settings that go with it."""

    name: str | None
    reference: float | None
    settings: Mapping[str, Any]


@dataclass(frozen=True)
class Spec:
    origin: str
    """The file, for messages."""
    document: Mapping[str, Any]
    """As JSON data, which is itself a spec."""
    outline: Outline
    shared: Mapping[str, Any]
    algorithms: list[Entry]
    envs: list[Entry]
    grid: Mapping[str, list[Any]]
    seeds: tuple[int, ...]
    search: Search | None
    parallel: Parallel

    def grid_points(self) -> list[dict[str, Any]]:
        return [dict(zip(self.grid, values, strict=True)) for values in itertools.product(*self.grid.values())]


def load_spec(source: str | Path | Mapping[str, Any], changes: Mapping[str, Any], trust_code: bool = False) -> Spec:
    """A spec from a file or a dict, with `changes` in place of its own keys."""
    if isinstance(source, Mapping):
        return _parse("The spec", source, changes)
    path = Path(source).expanduser()
    return _parse(str(path), _read(path, trust_code), changes)


def load_suite(name: str, algorithms: Sequence[str], changes: Mapping[str, Any]) -> Spec:
    """A spec that takes every installed algorithm unless it, or the user, names some."""
    path = find_suite(name).expanduser()
    document = _read(path, trust_code=False)
    listed = document.pop("algorithm", None) or document.pop("algorithms", "all")
    if algorithms:
        tables = [item for item in listed if isinstance(item, dict)] if isinstance(listed, list) else []
        listed = []
        for wanted in dict.fromkeys(algorithms):  # with the settings that the suite gives them
            listed += [table for table in tables if wanted in (table.get("name"), table.get("algorithm"))] or [wanted]
    return _parse(name, {"skip_unfit": True, **document, "algorithms": listed}, changes)


def _read(path: Path, trust_code: bool) -> dict[str, Any]:
    document = read_document(path)
    if "format" in document:  # a run.json, whose preset is already merged in and whose mirror is taken
        check_format(document["format"], path)
        record = RunFolder(path.parent).read_record() if path == RunFolder(path.parent).record else document
        if any("config." in change["key"] and "callback" not in change for change in record.get("changes", ())):
            _log.warning(f"The run of {path} changed its settings on the way. This one has the last from the start.")
        document = settings_in(record)
        check_saved(document, path, trust_code or not RunFolder(path.parent).downloaded.exists())
        document |= {"preset": "none", "upload": None, "name": f"{path.resolve().parent.name}-again"}
    return {"name": path.stem, **_beside(document, path.parent)}


def _beside(value: Any, folder: Path, key: str = "") -> Any:
    """Paths are taken from the spec's own folder where they exist there, else from the current one."""
    if isinstance(value, dict):
        return {name: _beside(item, folder, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_beside(item, folder, key) for item in value]
    if isinstance(value, str) and (match := re.match(r".+?\.py(?=:)|.+", value)):
        names_file = key in ("init_from", "policy", "dataset") or (key == "preset" and "." in value) or ".py:" in value
        with contextlib.suppress(OSError, ValueError):
            if names_file and value != RANDOM and (path := folder / match[0]).exists():
                return f"{path.resolve()}{value[match.end() :]}"
    return value


def _merged(base: Mapping[str, Any], more: Mapping[str, Any], tables: tuple[str, ...] = TABLES) -> dict[str, Any]:
    both = [key for key in tables if isinstance(base.get(key), dict) and isinstance(more.get(key), dict)]
    return {**base, **more, **{key: base[key] | more[key] for key in both}}


def layered(*layers: Mapping[str, Any]) -> RunSettings:
    """Later layers win. Tables such as `config` are merged key by key."""
    # A fixed share of the machine keeps results the same however many runs train at once.
    values: dict[str, Any] = {"threads": 1, "workers": 1}
    for layer in layers:
        values = _merged(values, layer)
    return RunSettings.parse(values)


def nested(point: Mapping[str, Any]) -> dict[str, Any]:
    """A grid point as run settings. A bare key that is not a run's setting is the algorithm's."""
    settings: dict[str, Any] = {}
    for key, value in point.items():
        table, _, inner = key.partition(".")
        if table in TABLES and inner:
            settings.setdefault(table, {})[inner] = value
        else:
            (settings if key in RunSettings.model_fields else settings.setdefault("config", {}))[key] = value
    return settings


def _parse(origin: str, document: Mapping[str, Any], changes: Mapping[str, Any]) -> Spec:
    with blaming(origin):
        return _build(origin, _merged(document, changes, tables=(*TABLES, "parallel")))


def _build(origin: str, document: dict[str, Any]) -> Spec:
    if "bodies" in document and "agents" not in document:
        raise InputError("`bodies` places agents in environments. List the `agents` too, or remove it.")
    _check_keys(document, [*Outline.model_fields, *RunSettings.model_fields, *Roster.model_fields])
    written, document = document, gather_roster(document) if "agents" in document else document
    outline = Outline.parse({key: value for key, value in document.items() if key in Outline.model_fields}, "spec")
    shared = {key: value for key, value in document.items() if key in RunSettings.model_fields}
    first_seed = RunSettings.parse({**shared, "algorithm": None, "env": None}).seed
    if "all" in (document.get("algorithm"), document.get("algorithms")):
        outline = outline.model_copy(update={"skip_unfit": True})
    if not document.get("roster"):
        no_env = "dataset" in {*document, *outline.grid} and "envs" not in document and document.get("env") is None
        algorithms = _entries(document, "algorithm")
        envs = [Entry(None, None, {})] if no_env else _entries(document, "env")
    elif outline.search is not None or outline.algorithms is not None:
        raise InputError("A spec with `agents` is one run for each seed. Remove `search` and `algorithms`.")
    else:
        algorithms = envs = [Entry(None, None, {})]
    grid = flatten(outline.grid)
    for key, values in grid.items():
        if key in ("algorithm", "env", "seed"):
            raise InputError(f"grid.{key} cannot be varied here. List the values under `{key}s`, above the grid.")
        if not isinstance(values, list | tuple) or not values:
            raise InputError(f"grid.{key} should be a list of the values to try, such as [1, 2].")

    replicates = outline.seeds if isinstance(outline.seeds, int) else len(outline.seeds)
    trials = len(algorithms) * len(envs) * math.prod(map(len, grid.values()))
    search = None if outline.search is None else Search.parse(outline.search, "search")
    if search and search.dimensions and trials > 1:
        raise InputError("A search tunes one algorithm in one environment. Remove the others, and the grid.")
    runs = search.trials * replicates + 2 * search.final_seeds if search else trials * replicates
    if runs > MAX_RUNS:
        count = f"{runs:,}" if runs < 10**12 else "over a trillion"
        raise InputError(f"It asks for {count} runs, and the limit is {MAX_RUNS:,}. Use fewer seeds or settings.")
    if isinstance(outline.seeds, int):
        seeds = tuple(range(first_seed, first_seed + outline.seeds))
    elif "seed" in document or len(set(seeds := outline.seeds)) < max(replicates, 1):
        raise InputError("A list of `seeds` names each seed once, and takes the place of `seed`.")
    data = _without_credentials(plain({key: value for key, value in written.items() if key != "parallel"}))
    parallel = Parallel.parse(outline.parallel, "parallel")
    return Spec(origin, data, outline, shared, algorithms, envs, grid, seeds, search, parallel)


def _without_credentials(value: Any, key: str = "") -> Any:
    """The spec is saved, and shown in a report that is meant to be passed on."""
    if isinstance(value, dict):
        return {name: _without_credentials(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_without_credentials(item, key) for item in value]
    return str(Url.parse(value)) if key == "upload" and is_url(value) else value


def _check_keys(table: Mapping[str, Any], known: list[str]) -> None:
    for key in table:
        if key not in known:
            raise unknown("key", str(key), known, "An algorithm's own settings go under [config].")


def _entries(document: Mapping[str, Any], key: str) -> list[Entry]:
    if (key in document) == (f"{key}s" in document):
        raise InputError(f"Give exactly one of `{key}` and `{key}s`, above the first [table].")
    items = document.get(key, document.get(f"{key}s"))
    if key == "algorithm" and items == "all":
        items = [installed().shortest_name(entry) for entry in installed().entries("algorithm")]
    entries = []
    for item in items if isinstance(items, list | tuple) else [items]:
        table = dict(item) if isinstance(item, Mapping) else {key: item}
        barred = (
            "seed",
            "roster",
            "env" if key == "algorithm" else "algorithm",
            "reference" if key == "algorithm" else "",
        )
        with blaming(f"in `{key}s`"):
            _check_keys(
                table, [name for name in (*_Label.model_fields, *RunSettings.model_fields) if name not in barred]
            )
            label = _Label.parse({name: table.pop(name) for name in _Label.model_fields if name in table}, key)
            RunSettings.parse({"algorithm": None, "env": None, **table})
        if not table.get(key) or isinstance(table[key], int | float | list | dict):
            raise InputError(f'{item!r} does not name an {key}. Write a name in quotes, or {{{key} = "NAME", ...}}.')
        entries.append(Entry(label.name, label.reference, table))
    if not entries:
        raise InputError(f"`{key}s` is empty. List at least one.")
    return entries

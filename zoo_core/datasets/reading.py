"""Finds a Minari dataset on this machine and reads its episodes.

Minari's own ways to open one make the environment that it names if it declares no spaces, and that imports and calls
whatever the file says. So its storage class is built here, and the environment's spec is only ever read as text.
"""

import functools
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from zoo_core.api import InputError
from zoo_core.api.errors import import_extra
from zoo_core.datasets.episodes import ARRAY_SPACES, Flaw, RawDataset, RawEpisode, checked, naming_flaws
from zoo_core.envs.spaces import KeyPath, choices_of, name_of
from zoo_core.envs.wrappers import MASK
from zoo_core.registry import references

GUESSED_SPACES = "zoo_guessed_spaces"
"""In the metadata: the roles whose spaces were only worked out from the values."""
MASKS_FROM_METHOD = "zoo_masks_from_method"
"""In the metadata: the masks came from the environment's `action_masks()`."""
ENV_ORIGIN = "zoo_env_origin"
"""In the metadata: as JSON, the `id` and `kwargs` of an environment that has no spec, with its name for the id."""
_METADATA = "metadata.json"
_FRESH_COPY = "Get a fresh copy, or record it again."


def import_minari() -> Any:
    import_extra("h5py", extra="datasets", purpose="A dataset")
    return import_extra("minari", extra="datasets", purpose="A dataset")


def data_folder(reference: str | os.PathLike[str]) -> Path:
    """Of a dataset's folder, or else of an id in Minari's own store."""
    text, store = os.fspath(reference), os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")
    path = Path(text).expanduser()
    near = path.parent if path.is_file() and path.name in (_METADATA, "main_data.hdf5") else path
    for folder in (path / "data", near, Path(store).expanduser() / text / "data"):
        if (folder / _METADATA).is_file():
            return folder.resolve()
    if path.exists():
        raise InputError(
            f"{text} is not a Minari dataset, which is a folder that holds data/{_METADATA}. Make one with "
            "`zoo record`, or from arrays with zoo_core.create_dataset."
        )
    raise InputError(
        f"There is no dataset {text}, as a folder or as an id in {store}. Nothing is downloaded unasked: a published "
        "one is fetched with `minari download ID`."
    )


def open_dataset(reference: Any) -> RawDataset:
    """From a folder, an id, or a `MinariDataset`, which may be a selection of episodes."""
    if isinstance(reference, RawDataset):
        return reference
    minari = import_minari()
    selected = isinstance(reference, minari.MinariDataset)
    if references.is_placeholder(reference):
        raise InputError("The run's dataset was a Python object, which is not saved. Pass it again as `dataset`.")
    if not (selected or isinstance(reference, str | os.PathLike)):
        raise InputError(
            f"A dataset is a folder, an id or a MinariDataset, not a {type(reference).__name__}. Write arrays to one "
            "with zoo_core.create_dataset."
        )
    folder = data_folder(reference.storage.data_path if selected else reference)
    name = str(folder.parent if folder.name == "data" else folder)
    try:
        metadata = json.loads((folder / _METADATA).read_bytes())
        texts = metadata.get("observation_space"), metadata.get("action_space")
        declared = [text and minari.serialization.deserialize_space(text) for text in texts]
        numbers = reference.episode_indices.tolist() if selected else range(metadata["total_episodes"])
        steps = reference.total_steps if selected else int(metadata["total_steps"])
        version, _ = metadata.get("minari_version", minari.__version__), metadata["data_format"]
    except Exception as error:
        raise InputError(f"{folder / _METADATA} is damaged ({_cause(error)}). {_FRESH_COPY}") from error
    if str(version) not in minari.supported_dataset_versions:
        raise InputError(f"{name} is of Minari {version}, which Minari {minari.__version__} does not read. Upgrade it.")
    if steps < 1 or not len(numbers):
        raise InputError(f"{name} holds no steps. Record some episodes first.")
    read = functools.partial(_episodes, folder, name, metadata, declared, numbers, steps)
    return RawDataset(name, declared[0], declared[1], len(numbers), steps, read, metadata)


def recorded_env(dataset: RawDataset) -> tuple[str | None, dict[str, Any]]:
    """The id and the arguments of the environment that it says it came from."""
    try:
        spec = json.loads(dataset.metadata.get("env_spec") or dataset.metadata[ENV_ORIGIN])
        return str(spec["id"]), dict(spec.get("kwargs") or {})
    except (LookupError, TypeError, ValueError):
        return None, {}


def require_fit(dataset: RawDataset, observation_space: spaces.Space, action_space: spaces.Space) -> None:
    """Values that fit are not enough: actions between -1 and 1 also lie within an environment's -2 and 2."""
    for role, space in (("observation", observation_space), ("action", action_space)):
        own = getattr(dataset, f"{role}_space")
        guessed = own is None or role in dataset.metadata.get(GUESSED_SPACES, ())
        if not guessed and (path := _difference(own, space, role == "action", ())) is not None:
            where = f", which differ at {name_of(path)!r}" if path else ""
            raise InputError(
                f"{dataset.name} does not fit the environment from episode 0, step 0 on: its {role}s are {own}, and "
                f"the environment's are {space}{where}. Use the environment that it was recorded in, with the same "
                "arguments and wrappers."
            )


def _difference(own: Any, other: Any, with_bounds: bool, path: KeyPath) -> KeyPath | None:
    if isinstance(other, spaces.Dict | spaces.Tuple):
        children: list[dict[Any, Any]] = [
            dict(s.spaces if isinstance(s, spaces.Dict) else enumerate(getattr(s, "spaces", ()))) for s in (own, other)
        ]
        if children[0].keys() != children[1].keys():
            return path
        found = (_difference(children[0][key], child, with_bounds, (*path, key)) for key, child in children[1].items())
        return next((each for each in found if each is not None), None)
    if not isinstance(other, ARRAY_SPACES):
        return path if isinstance(own, ARRAY_SPACES) else None
    if not isinstance(own, ARRAY_SPACES) or own.shape != other.shape:
        return path
    if isinstance(own, spaces.Box) and isinstance(other, spaces.Box):
        same_bounds = np.allclose(own.low, other.low) and np.allclose(own.high, other.high)
        same = same_bounds if with_bounds else (own.dtype.kind == "f") == (other.dtype.kind == "f")
    else:
        same = type(own) is type(other) and np.array_equal(choices_of(own), choices_of(other))
    return None if same else path


def _episodes(
    folder: Path,
    name: str,
    metadata: Mapping[str, Any],
    declared: Sequence[Any],
    numbers: Sequence[int],
    steps: int,
    *wanted: spaces.Space,
) -> Iterator[RawEpisode]:
    stored = [space if own is None else own for own, space in zip(declared, wanted, strict=True)]
    tables = _tables(folder, metadata, stored, numbers)
    for count, number in enumerate(numbers, 1):
        with naming_flaws(name, number):
            try:
                table = next(tables)
                episode = _from_table(table, number)
            except ImportError as error:
                raise InputError(f"{name} cannot be read: {error}.") from error
            except (Flaw, MemoryError):
                raise
            except Exception as error:
                raise Flaw(None, f"its file is cut off or damaged ({_cause(error)})", _FRESH_COPY) from error
            steps -= len(episode.rewards)
            if steps < 0 or (steps and count == len(numbers)):
                more = "more" if steps < 0 else "fewer"
                raise Flaw(None, f"by here the file holds {more} steps than {_METADATA} says", _FRESH_COPY)
            episode = checked(episode, *wanted)
        if len(episode.rewards):
            yield episode


def _tables(
    folder: Path, metadata: Mapping[str, Any], stored: Sequence[spaces.Space], numbers: Sequence[int]
) -> Iterator[dict[str, Any]]:
    from minari.dataset._storages import get_minari_storage

    build = functools.partial(get_minari_storage(metadata["data_format"]), folder, *stored)
    storage = build(jpeg_encoding=metadata.get("jpeg_encoding", True))
    if "jpeg_encoding" not in metadata:  # Minari has stored images both ways without saying which.
        try:
            next(iter(storage.get_episodes(numbers[:1])))
        except (OSError, TypeError):
            storage = build(jpeg_encoding=False)
    # Minari pairs Arrow's batches with episodes, so a long episode would pass its end off as the next one.
    for group in [numbers] if storage.FORMAT == "hdf5" else ([number] for number in numbers):
        yield from storage.get_episodes(group)


def _from_table(table: Mapping[str, Any], number: int) -> RawEpisode:
    rewards, terminations, truncations = (np.ravel(table[key]) for key in ("rewards", "terminations", "truncations"))
    if len(lengths := {len(rewards), len(terminations), len(truncations)}) > 1:
        raise Flaw(min(lengths), "the rewards, terminations and truncations differ in length", _FRESH_COPY)
    if (early := np.logical_or(terminations, truncations)[:-1]).any():
        raise Flaw(int(early.argmax()), "the episode ends here, but more steps follow", "Store each episode apart.")
    masks = (table.get("infos") or {}).get(MASK)
    return RawEpisode(table["observations"], table["actions"], rewards, bool(terminations[-1:].any()), masks, number)


def _cause(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"

"""Writes episodes as a Minari dataset."""

import contextlib
import json
import logging
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from zoo_core.api import InputError, RunError
from zoo_core.datasets.episodes import ARRAY_SPACES, RawEpisode
from zoo_core.datasets.reading import import_minari, open_dataset, require_fit
from zoo_core.envs.spaces import KeyPath, name_of
from zoo_core.envs.wrappers import MASK

_log = logging.getLogger("zoo")
_LONGEST_TEXT = 100_000


def write_dataset(
    out: str | os.PathLike[str],
    episodes: Iterable[RawEpisode],
    env: gymnasium.Env,
    metadata: Mapping[str, Any],
    append: bool = False,
) -> Path:
    """`env` has the spaces of the checked `episodes`. If they end in an error, those before it are kept."""
    minari, folder = import_minari(), Path(out).expanduser().absolute()
    stored = _storable(env.observation_space, ()), _storable(env.action_space, ())
    data, stopped = folder / "data", list[BaseException]()
    if append := append and data.exists():
        require_fit(existing := open_dataset(folder), *stored)
        if existing.observation_space is None or existing.action_space is None:
            raise InputError(f"{folder} declares no spaces, so nothing can be added to it. Choose another --out.")
        masked = next(existing.read(existing.observation_space, existing.action_space)).masks is not None
        episodes = _masked_alike(episodes, masked, folder)
    elif folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        remedy = "Choose another --out, or add to it with --append." if data.exists() else "Choose another --out."
        raise InputError(f"{folder} is not a new or empty folder. {remedy}")

    with _in_place_of(data) as partial:
        if append:
            shutil.copytree(data, partial, dirs_exist_ok=True)
            storage = minari.dataset.minari_storage.MinariStorage.read(partial)
        else:
            # JPEG would change the pixels, and so what a policy learns from.
            storage = minari.dataset.minari_storage.MinariStorage.new(partial, *stored, _spec(env), jpeg_encoding=False)
            name = re.sub(r"[^-\w]+", "-", folder.name)
            name += "" if re.search(r".-v\d+$", name) else "-v0"
            storage.update_metadata({"dataset_id": name, "minari_version": minari.__version__, **metadata})
        before = storage.total_episodes
        storage.update_episodes(_buffers(episodes, stopped))
        if stopped and storage.total_episodes == before:
            raise stopped[0]
        added = storage.total_episodes - before
    if stopped:
        _log.warning(f"The {added:,} episodes that were complete are kept in {folder}. --append adds more.")
        raise stopped[0]
    return folder


@contextlib.contextmanager
def _in_place_of(data: Path) -> Iterator[Path]:
    partial, old = data.with_suffix(".partial"), data.with_suffix(".old")
    made = [folder for folder in data.parents if not folder.exists()]
    try:
        partial.mkdir(parents=True)
    except FileExistsError:
        raise InputError(f"{partial} is being written, or was left by a killed recording. If so, remove it.") from None
    except OSError as error:
        raise InputError(f"Cannot write {data.parent}: {error.strerror}. Choose another --out.") from error
    try:
        try:
            yield partial
            if data.exists():
                data.rename(old)
            partial.rename(data)
        except OSError as error:
            raise RunError(f"Could not write {data.parent}: {error}. Make room, or choose another --out.") from error
    except BaseException:
        shutil.rmtree(partial, ignore_errors=True)
        with contextlib.suppress(OSError):
            for folder in made:
                folder.rmdir()
        raise
    shutil.rmtree(old, ignore_errors=True)


def _buffers(episodes: Iterable[RawEpisode], stopped: list[BaseException]) -> Iterator[Any]:
    from minari.data_collector import EpisodeBuffer

    try:
        for episode in episodes:
            last = np.arange(len(episode.rewards)) == len(episode.rewards) - 1
            in_observation = isinstance(episode.observations, dict) and MASK in episode.observations
            yield EpisodeBuffer(
                observations=episode.observations,
                actions=episode.actions,
                rewards=episode.rewards,
                terminations=last & episode.terminated,
                truncations=last & (not episode.terminated),
                infos={} if episode.masks is None or in_observation else {MASK: episode.masks.astype(np.int8)},
            )
    except (Exception, KeyboardInterrupt) as error:
        stopped.append(error)


def _masked_alike(episodes: Iterable[RawEpisode], masked: bool, folder: Path) -> Iterator[RawEpisode]:
    for episode in episodes:
        if (episode.masks is not None) != masked:
            raise InputError(f"Only one of {folder} and the new episodes has action masks. Choose another --out.")
        yield episode


def _storable(space: Any, path: KeyPath) -> spaces.Space:
    """MiniGrid's missions are text, in a space that Minari does not know."""
    if isinstance(space, spaces.Dict):
        for key in (key for key in space.spaces if not isinstance(key, str) or "/" in key or key in ("", ".")):
            raise InputError(f"Minari cannot store a part that is called {key!r}. Name it with text that has no slash.")
        return spaces.Dict({key: _storable(child, (*path, key)) for key, child in space.items()})
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([_storable(child, (*path, index)) for index, child in enumerate(space.spaces)])
    if isinstance(space, (*ARRAY_SPACES, spaces.Text)):
        return space
    if isinstance(space.sample(), str):
        return spaces.Text(_LONGEST_TEXT, min_length=0, charset="".join(map(chr, range(32, 127))))
    raise InputError(f"Minari cannot store the {type(space).__name__} at {name_of(path)!r}. Wrap it into a Box.")


def _spec(env: gymnasium.Env) -> Any:
    """With it, Minari can make the environment again. One that holds Python objects cannot be written."""
    with contextlib.suppress(TypeError, ValueError):
        if env.spec is not None and json.loads(env.spec.to_json()):
            return env.spec
    return None

"""Fetches a run or a policy from a remote store. Whatever comes from there is not trusted."""

import contextlib
import dataclasses
import logging
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from zoo_core.api import InputError, RunError, ZooError
from zoo_core.registry.discovery import installed
from zoo_core.settings.urls import Url
from zoo_core.storage.checkpoints import Checkpoints
from zoo_core.storage.files import PARTIAL_SUFFIX
from zoo_core.storage.folder import RunFolder
from zoo_core.storage.policy_file import PolicyFile, read_policy
from zoo_core.storage.remote.store import CHECKPOINT, RUN_FILE, Store

_log = logging.getLogger("zoo")
_ATTEMPTS = 3


def download_policy(url: str) -> PolicyFile:
    """The policy file at `url`, or the final policy of the run there (its best, while there is no final one)."""
    store = Store(url)
    names = [""] if store.url.place.endswith(".safetensors") else ["policy.safetensors", "best.safetensors"]
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "policy.safetensors")
        with _reading(store):
            if not any(_fetch(store, name, path) for name in names):
                raise InputError(f"There is no policy at {store.url}. Give the URL of a run or of a .safetensors file.")
        try:
            return dataclasses.replace(read_policy(path), path=str(store.url))
        except InputError as error:
            raise type(error)(str(error).replace(str(path), str(store.url))) from None


@contextlib.contextmanager
def downloaded_run(url: str, out: str | Path | None) -> Iterator[Path]:
    """A new folder with the run at `url`. It goes again if the resume is refused, so the command can be repeated."""
    store = Store(url)
    folder = RunFolder.claim(out, store.url.place.rpartition("/")[2] or "run")
    with folder.locked():
        folder.require_empty()
        try:
            folder.downloaded.write_text(f"{store.url}\n", encoding="utf-8")
            with _reading(store):
                _fetch_run(store, folder)
        except BaseException:
            folder.discard()
            raise
    _log.info(f"Downloaded {store.url} to {folder.path}")
    fetched = set(Checkpoints(folder.checkpoints).paths())
    try:
        yield folder.path
    except InputError:
        with contextlib.suppress(InputError), folder.locked():
            if set(Checkpoints(folder.checkpoints).paths()) <= fetched:
                folder.discard()
        raise


def unusable_addresses(saved: Mapping[str, Any], changes: Mapping[str, Any], folder: RunFolder) -> dict[str, Any]:
    """The saved addresses that a resume leaves alone, as settings that switch them off."""
    reasons = {}
    if isinstance(saved.get("upload"), str) and Url.parse(saved["upload"]).lacks_credentials:
        reasons["upload"] = "The credentials in the upload URL were not saved, so nothing is uploaded"
    if folder.downloaded.exists():
        reasons["upload"] = "A downloaded run does not upload to the URL that it names"
        reasons["address"] = "A downloaded run does not join the cluster that it names"
    unusable: dict[str, Any] = dict.fromkeys(key for key in reasons if saved.get(key) and key not in changes)
    for key in unusable:
        _log.warning(f"{reasons[key]}. Pass --{key} for that.")
    if folder.downloaded.exists() and "observers" not in changes and isinstance(named := saved.get("observers"), list):
        sending = [entry for entry in installed().entries("observer") if entry.spec.uses_network]
        names = [name for entry in sending for name in (entry.spec.name, entry.qualified_name) if name in named]
        if names:
            unusable["observers"] = [name for name in named if name not in names]
            _log.warning(f"A downloaded run does not report to {' or '.join(names)}. Name it in `observers` for that.")
    return unusable


def _fetch_run(store: Store, folder: RunFolder) -> None:
    folder.checkpoints.mkdir()
    # A run that is still going on may delete a checkpoint between the listing and the download.
    for _ in range(_ATTEMPTS):
        names = store.sizes()
        if "run.json" not in names:
            raise InputError(f"There is no run at {store.url}: it has no run.json. Give the URL that --upload had.")
        checkpoints = sorted(filter(CHECKPOINT.fullmatch, names), reverse=True)
        if all([_fetch(store, name, folder.path / name) for name in checkpoints][:1]):
            break
    else:
        raise RunError(f"The checkpoints at {store.url} are replaced faster than they download. Stop that run first.")
    # Logs come after the checkpoints, so as to cover them, and run.json last: with it the folder is a run.
    others = [name for name in store.sizes() if RUN_FILE.fullmatch(name) and not CHECKPOINT.fullmatch(name)]
    for name in sorted(others, key=lambda name: name == "run.json"):
        (folder.path / name).parent.mkdir(exist_ok=True)
        _fetch(store, name, folder.path / name)


def _fetch(store: Store, name: str, target: Path) -> bool:
    partial = target.with_name(target.name + PARTIAL_SUFFIX)
    try:
        store.fetch(name, partial)
        if partial.is_dir():  # fsspec copies a folder as an empty one
            partial.rmdir()
        partial.replace(target)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


@contextlib.contextmanager
def _reading(store: Store) -> Iterator[None]:
    try:
        yield
    except ZooError:
        raise
    except Exception as error:
        # Not chained: the library's own message and traceback may hold credentials.
        raise RunError(
            f"Could not download {store.url} ({store.explain(error)}). Check the URL and the credentials."
        ) from None

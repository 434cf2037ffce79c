"""Brings a remote copy up to date with a run's folder, in an order that leaves it resumable at every moment."""

import contextlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from zoo_core.api import InputError
from zoo_core.storage.files import PARTIAL_SUFFIX, atomic_write
from zoo_core.storage.folder import RunFolder
from zoo_core.storage.remote.store import CHECKPOINT, CLAIM, RUN_FILE, Store

Stamp = tuple[int, int]
_LINK = f"uploading{PARTIAL_SUFFIX}"


class RemoteOccupiedError(InputError):
    """The remote folder holds something that this run must not overwrite."""


class Mirror:
    def __init__(self, folder: RunFolder, store: Store, keep: int | str) -> None:
        if store.url.scheme == "file" and Path(store.url.place).resolve() == folder.path.resolve():
            raise InputError(f"--upload names the run's own folder, {folder.path}. Choose another place for the copy.")
        self.folder, self.store, self._keep = folder, store, keep
        run = folder.identity or _read_claim(self._local).get("run") or uuid.uuid4().hex
        self._claim = {"run": run, "writer": uuid.uuid4().hex}
        self._claimed = False
        self._at_start = self._stamps()
        self._sent: dict[str, Stamp] = {}

    @property
    def _local(self) -> Path:
        return self.folder.own().path

    def pending(self) -> list[str]:
        """The files whose present contents have not been uploaded."""
        return [name for name, stamp in self._stamps().items() if self._sent.get(name) != stamp]

    def check(self) -> dict[str, int]:
        """The remote files and their sizes. Raises `RemoteOccupiedError` unless this run may write there."""
        remote, url = self.store.sizes(), self.store.url
        if remote in ({}, {CLAIM: 0}):  # an empty claim is one whose writing was cut short, as by a full disk
            return remote
        claim = _parse_claim(self.store.read(CLAIM)) if CLAIM in remote else {}
        if claim.get("run") != self._claim["run"]:
            held = "another run" if claim or "run.json" in remote else "other files"
            raise RemoteOccupiedError(f"{url} already holds {held}. Give --upload a new or empty folder.")
        if claim == self._claim:
            return remote
        if self._claimed:
            raise RemoteOccupiedError(f"Another copy of this run has taken over {url}. Give --upload a new folder.")
        own = max(_checkpoints(self._at_start), default="")
        for name in _checkpoints(remote):
            if name > own and not (self._local / name).with_suffix(".damaged").exists():
                raise RemoteOccupiedError(
                    f"{url} holds a later checkpoint of this run. Carry on from there with `zoo resume URL --out "
                    "DIR`, or give --upload a new folder, or `none`."
                )
        return remote

    def advance(self, progress: Callable[[], None]) -> bool:
        """Upload the small files that changed, then the newest checkpoint not yet sent. Says if others are waiting."""
        remote = self.check()
        if not self._claimed or not remote.get(CLAIM):
            self._take(remote)
        self._sent = {name: stamp for name, stamp in self._sent.items() if name in remote}
        waiting = _checkpoints(self.pending())
        # The checkpoint is chosen first and sent last, so the logs and the policy are never behind it.
        with self._held(waiting[-1]) if waiting else contextlib.nullcontext() as held:
            for name in sorted(self.pending(), key=lambda name: name != "run.json"):
                if not CHECKPOINT.fullmatch(name):
                    stamp, data = _stamp(self._local / name), (self._local / name).read_bytes()
                    self._confirm()
                    self.store.write(name, data)
                    self._sent[name] = stamp
                    progress()
            if held is not None:
                self._confirm()
                self.store.send(waiting[-1], held, progress)
                self._sent[waiting[-1]] = _stamp(held)
        self._prune(remote)
        return len(waiting) > 1

    def _confirm(self) -> None:
        """Before each change, since the remote folder may have been removed, or claimed by two runs at once."""
        with contextlib.suppress(FileNotFoundError):
            if _parse_claim(self.store.read(CLAIM)) == self._claim:
                return
        self.check()
        raise FileNotFoundError(f"{CLAIM} is gone from the remote folder")

    def _take(self, remote: dict[str, int]) -> None:
        data = json.dumps(self._claim).encode()
        with atomic_write(self._local / CLAIM) as file:
            file.write(data)
        (self.store.write if CLAIM in remote else self.store.create)(CLAIM, data)
        self._claimed = True
        for name in _checkpoints(self._at_start):
            if remote.get(name) == self._at_start[name][0]:
                self._sent[name] = self._at_start[name]

    def _prune(self, remote: dict[str, int]) -> None:
        if not isinstance(self._keep, int) or not (sent := _checkpoints(self._sent)):
            return
        local = self._stamps()
        for name in [name for name in _checkpoints({*remote, *sent}) if name <= sent[-1]][: -self._keep]:
            if name not in local:
                self._confirm()
                self.store.delete(name)
                self._sent.pop(name, None)

    @contextlib.contextmanager
    def _held(self, name: str) -> Iterator[Path | None]:
        """A second name for a checkpoint, which training may delete while it is on its way."""
        link = self._local / _LINK
        link.unlink(missing_ok=True)
        try:
            with contextlib.suppress(FileNotFoundError):
                try:
                    os.link(self._local / name, link)
                except OSError:
                    shutil.copy2(self._local / name, link)
            yield link if link.exists() else None
        finally:
            (self._local / _LINK).unlink(missing_ok=True)

    def _stamps(self) -> dict[str, Stamp]:
        stamps, local = {}, self._local
        for path in sorted([*local.glob("*"), *local.glob("checkpoints/*"), *local.glob("policies/*")]):
            name = path.relative_to(local).as_posix()
            if name != CLAIM and RUN_FILE.fullmatch(name):
                with contextlib.suppress(FileNotFoundError):
                    stamps[name] = _stamp(path)
        return stamps


def _stamp(path: Path) -> Stamp:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _checkpoints(names: Iterable[str]) -> list[str]:
    """Oldest first."""
    return sorted(filter(CHECKPOINT.fullmatch, names))


def _read_claim(folder: Path) -> dict[str, str]:
    return _parse_claim((folder / CLAIM).read_bytes()) if (folder / CLAIM).exists() else {}


def _parse_claim(data: bytes) -> dict[str, str]:
    try:
        return dict(json.loads(data))
    except (ValueError, TypeError):
        return {}

"""Mirrors a run from a thread of its own, so that a slow or failing store never holds training up."""

import contextlib
import logging
import threading
import time
from collections.abc import Mapping

from zoo_core.api import Observer
from zoo_core.settings.run import RunSettings
from zoo_core.storage.folder import FolderLostError, RunFolder
from zoo_core.storage.remote.mirror import Mirror, RemoteOccupiedError
from zoo_core.storage.remote.store import Store

_log = logging.getLogger("zoo")
FIRST_LOOK_SECONDS = 5.0
LOG_SECONDS = 30.0
"""Between checkpoints, the logs and the best policy go up this often."""
RETRY_SECONDS = (1.0, 2.0, 4.0, 8.0, 15.0, 30.0)
LAST_ATTEMPTS = 3
SILENCE_SECONDS = 60.0
"""Once training has ended, an upload is given up when nothing has moved for this long."""


class Uploader(Observer):
    """Making one refuses a remote folder that is taken, if the store answers in time. It writes nothing yet."""

    def __init__(self, folder: RunFolder, settings: RunSettings) -> None:
        self._store = Store(settings.upload or "")
        self._mirror = Mirror(folder, self._store, settings.keep_checkpoints)
        self._wanted, self._closing = threading.Event(), threading.Event()
        self._next_logs = self._moved = 0.0
        self._problem = ""
        self._abandoned = False
        self._thread = threading.Thread(target=self._work, name="zoo upload", daemon=True)
        self._look_first()

    def record(self, step: int, metrics: Mapping[str, float]) -> None:
        if (now := time.monotonic()) >= self._next_logs:
            self._next_logs = now + LOG_SECONDS
            self._ask()

    def checkpoint(self, step: int) -> None:
        self._ask()

    def close(self) -> None:
        # A run that failed before its first figure is discarded, and must leave the remote folder free.
        if self._thread.ident is not None:
            with contextlib.suppress(FolderLostError):
                self.finish()

    def finish(self) -> None:
        """Wait for the rest to go up, for as long as it moves, and say how that went."""
        url, folder = self._store.url, self._mirror.folder.location()
        self._closing.set()
        self._ask()
        self._note_progress()
        try:
            self._thread.join(min(2.0, SILENCE_SECONDS))
            if self._thread.is_alive():
                _log.info(f"Finishing the upload to {url}. Ctrl-C leaves it as it is.")
            while self._thread.is_alive() and time.monotonic() - self._moved < SILENCE_SECONDS:
                self._thread.join(0.1)
        finally:
            self._abandoned = True
            if pending := self._mirror.pending():
                _log.warning(
                    f"Not uploaded to {url}: {', '.join(pending)} ({self._problem or 'the store did not finish'}). "
                    f"The run is whole in {folder}; `zoo resume` on that folder uploads the rest."
                )
            else:
                _log.info(f"Uploaded to {url}")

    def _look_first(self) -> None:
        errors: list[Exception] = []

        def look() -> None:
            try:
                self._mirror.check()
            except Exception as error:
                errors.append(error)

        thread = threading.Thread(target=look, name="zoo upload", daemon=True)
        thread.start()
        thread.join(FIRST_LOOK_SECONDS)
        for error in list(errors):
            if isinstance(error, RemoteOccupiedError):
                raise error
            self._note_failure(error)

    def _ask(self) -> None:
        self._wanted.set()
        if self._thread.ident is None:
            self._thread.start()

    def _work(self) -> None:
        failures = last_failures = 0
        while last_failures < LAST_ATTEMPTS and self._wanted.wait() and not self._abandoned:
            self._wanted.clear()
            last = self._closing.is_set()
            try:
                more = self._mirror.advance(self._note_progress)
            except FolderLostError:
                return
            except RemoteOccupiedError as error:
                self._problem = str(error).rstrip(".")
                _log.warning(f"{error} This run goes on without uploading.")
                return
            except Exception as error:
                self._note_failure(error)
                self._wanted.set()
                if last:
                    last_failures += 1
                    time.sleep(RETRY_SECONDS[0] if last_failures < LAST_ATTEMPTS else 0)
                else:
                    self._closing.wait(RETRY_SECONDS[min(failures, len(RETRY_SECONDS) - 1)])
                failures += 1
                continue
            if self._problem:
                _log.info(f"The upload to {self._store.url} works again.")
            self._problem, failures = "", 0
            if last and not more:
                return
            if more or self._closing.is_set():
                self._wanted.set()

    def _note_progress(self) -> None:
        self._moved = time.monotonic()

    def _note_failure(self, error: Exception) -> None:
        known, self._problem = self._problem, self._store.explain(error)
        if not known and not self._abandoned:
            _log.warning(f"Could not upload to {self._store.url} ({self._problem}). It will be tried again.")

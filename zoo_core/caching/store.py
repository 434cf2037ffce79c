"""A folder of files named by a hash of everything that their contents depend on."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

from platformdirs import user_cache_dir

MAX_BYTES = 256_000_000
_DIGEST_BYTES = hashlib.sha256().digest_size


def key_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def read(key: str) -> bytes | None:
    """None unless the entry is whole. It will be run, so it must also be this user's or root's."""
    with contextlib.suppress(OSError), (_folder() / key).open("rb") as file:
        owner, stored = os.fstat(file.fileno()).st_uid, file.read()
        contents = stored[_DIGEST_BYTES:]
        if (owner == 0 or owner == os.getuid()) and stored[:_DIGEST_BYTES] == _checksum(key, contents):
            return contents
    return None


def write(key: str, contents: bytes) -> None:
    with contextlib.suppress(OSError):
        folder = _folder()
        folder.mkdir(0o700, parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(prefix=key, dir=folder)
        try:
            with open(descriptor, "wb") as file:
                file.write(_checksum(key, contents) + contents)
            os.replace(partial, folder / key)
        finally:
            Path(partial).unlink(missing_ok=True)
        if key < "04":  # Listing the folder is slow, so only one write in 64 does.
            trim(MAX_BYTES)


def trim(limit: int) -> None:
    """Delete the oldest entries until at most `limit` bytes are left."""
    entries = [(path.stat(), path) for path in _folder().glob("[0-9a-f]" * 2 * _DIGEST_BYTES + "*")]
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        if (limit := limit - status.st_size) < 0:
            path.unlink(missing_ok=True)


def _folder() -> Path:
    try:
        root = Path(os.environ.get("ZOO_CACHE_DIR") or user_cache_dir("zoo-core", appauthor=False)).expanduser()
    except RuntimeError:
        raise FileNotFoundError("this user has no home") from None
    return root / "machine-code"


def _checksum(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()

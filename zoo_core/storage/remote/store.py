"""A run's files in a remote store, through fsspec."""

import errno
import functools
import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from zoo_core.api import InputError
from zoo_core.api.errors import import_extra, unknown
from zoo_core.registry.text import parse_value
from zoo_core.settings.roster import NAME
from zoo_core.settings.urls import S3_SCHEMES, Url
from zoo_core.storage.files import PARTIAL_SUFFIX

CLAIM = "upload.json"
"""Says which run a remote folder belongs to. The run's own folder has one too."""
CHECKPOINT = re.compile(r"checkpoints/step-([0-9]{12})\.zip")
RUN_FILE = re.compile(
    rf"(run|upload)\.json|metrics\.jsonl|(policy|best|initial|policies/{NAME})(?:\.{NAME})?\.safetensors"
    rf"|events\.out\.tfevents\.[0-9]+\.zoo|{CHECKPOINT.pattern}"
)
"""The only names that ever travel, so a listing cannot choose where a download writes."""
_WEB = ("http", "https")
_WHOLE_OBJECTS = (*S3_SCHEMES, "gs", "gcs", "az", "abfs", "memory")
"""Stores in which a file appears only once it is complete."""
_S3_PART_BYTES = 1 << 24
_UNSUPPORTED = (errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL)
"""How s3fs reports the answers of a store that has no conditional writes."""
RETRY_SECONDS = (0.1, 0.3, 1.0, 2.0)
_LASTING = (FileNotFoundError, FileExistsError, NotADirectoryError, PermissionError, ValueError, TypeError)
P = ParamSpec("P")
T = TypeVar("T")


def _retried(request: Callable[P, T]) -> Callable[P, T]:
    """Each request has its own attempts, so a store that fails now and then still takes and gives a whole run."""

    @functools.wraps(request)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        for pause in RETRY_SECONDS:
            try:
                return request(*args, **kwargs)
            except Exception as error:
                if isinstance(error, _LASTING) or _lacks_login(error) or getattr(error, "errno", 0) == errno.ENOSPC:
                    raise
            time.sleep(pause)
        return request(*args, **kwargs)

    return call


class Store:
    """Making one reaches no network. Its methods raise whatever the store's library does; see `explain`."""

    def __init__(self, text: str) -> None:
        import fsspec

        self.url = url = Url.parse(text)
        if not text.strip() or not url.place:
            raise InputError("The URL names no place. Write it as in s3://bucket/folder or file:///folder.")
        if url.scheme in S3_SCHEMES:
            import_extra("s3fs", extra="s3", purpose="An s3:// URL")
        try:
            fsspec.get_filesystem_class(url.scheme)
        except ValueError:
            raise unknown("kind of URL", url.scheme, fsspec.available_protocols(), "Try s3:// or file://.") from None
        except ImportError as error:
            raise InputError(f"{url.scheme}:// needs a package that is missing. {error}.") from None
        self._connection: tuple[Any, str] | None = None

    def explain(self, error: BaseException) -> str:
        reason = self.url.scrub(f"{type(error).__name__}: {error}").rstrip(".")
        if _lacks_login(error):
            reason += "; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or for an instance's role "
            reason += "AWS_EC2_METADATA_DISABLED=false"
        return reason

    def sizes(self) -> dict[str, int]:
        """The size of each entry of the folder and of its `checkpoints` and `policies`, by relative name."""
        sizes = self._list("")
        for folder in ("checkpoints", "policies"):
            if sizes.pop(folder, None) is not None:
                sizes |= {f"{folder}/{name}": size for name, size in self._list(folder).items()}
        return {name: size for name, size in sizes.items() if not name.endswith(PARTIAL_SUFFIX)}

    @_retried
    def read(self, name: str) -> bytes:
        return bytes(self._files.cat_file(self._path(name)))

    @_retried
    def fetch(self, name: str, target: Path) -> None:
        self._files.get_file(self._path(name), str(target))

    @_retried
    def create(self, name: str, data: bytes) -> None:
        """Raises `FileExistsError` if somebody else was first, in the stores that can tell."""
        self._make_folder(name)
        try:
            self._files.pipe_file(self._path(name), data, mode="create")
        except (NotImplementedError, ValueError, OSError) as error:
            if isinstance(error, OSError) and error.errno not in _UNSUPPORTED:
                raise
            # s3fs reports MinIO's refusal to overwrite as it does a condition that a store does not know.
            if self._files.exists(self._path(name)):
                raise FileExistsError(errno.EEXIST, "Another run was first", name) from None
            self.write(name, data)

    def write(self, name: str, data: bytes) -> None:
        self._replace(name, lambda path: self._files.pipe_file(path, data))

    def send(self, name: str, source: Path, progress: Callable[[], None]) -> None:
        from fsspec.callbacks import Callback

        options: dict[str, Any] = {"callback": Callback(hooks={"progress": lambda *_, **__: progress()})}
        if self.url.scheme in S3_SCHEMES:
            options |= {"chunksize": _S3_PART_BYTES, "max_concurrency": 2}
        self._replace(name, lambda path: self._files.put_file(str(source), path, **options))

    @_retried
    def delete(self, name: str) -> None:
        self._files.rm_file(self._path(name))

    @_retried
    def _replace(self, name: str, write: Callable[[str], object]) -> None:
        path = self._path(name)
        if self.url.scheme in _WHOLE_OBJECTS:
            write(path)
            return
        self._make_folder(name)
        write(path + PARTIAL_SUFFIX)
        # fsspec's `mv` may copy and delete, and takes brackets in a name for a pattern.
        (os.replace if self.url.scheme == "file" else self._files.mv)(path + PARTIAL_SUFFIX, path)

    def _make_folder(self, name: str) -> None:
        if self.url.scheme not in _WHOLE_OBJECTS:  # there, it would make a bucket
            self._files.makedirs(self._path(name).rpartition("/")[0], exist_ok=True)

    @_retried
    def _list(self, folder: str) -> dict[str, int]:
        path = self._path(folder)
        try:
            entries = self._files.ls(path, detail=True)
        except FileNotFoundError:
            return {}
        named = {entry["name"].rstrip("/"): entry for entry in entries}
        return {
            name.rpartition("/")[2]: entry.get("size") or 0
            for name, entry in named.items()
            if name != path or entry.get("size")  # some stores list the folder itself
        }

    def _path(self, name: str) -> str:
        root = self._connect()[1]
        path = f"{root}/{name}" if name else root
        return f"{path}?{self.url.query}" if self.url.scheme in _WEB and self.url.query else path

    @property
    def _files(self) -> Any:
        return self._connect()[0]

    def _connect(self) -> tuple[Any, str]:
        self._connection = self._connection or _connect(self.url)
        return self._connection


def _lacks_login(error: BaseException) -> bool:
    return type(error).__name__ == "NoCredentialsError"


def _connect(url: Url) -> tuple[Any, str]:
    import fsspec

    if url.scheme == "file":
        return fsspec.filesystem("file"), Path(url.place).as_posix()
    # Left alone, botocore asks the cloud's metadata address for credentials.
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    options: dict[str, Any] = {"skip_instance_cache": True, "use_listings_cache": False}
    if url.scheme not in _WEB:
        options |= {key: parse_value(v) if v.lower() in ("true", "false") else v for key, v in url.options.items()}
    login = f"{url.userinfo}@" if url.userinfo else ""
    if url.scheme in S3_SCHEMES:
        # We retry ourselves: botocore's pauses draw on the global random state, which belongs to the run.
        options.setdefault("config_kwargs", {"retries": {"total_max_attempts": 1}})
        if login:
            (options["key"], options["secret"]), login = url.login, ""
    return fsspec.core.url_to_fs(f"{url.scheme}://{login}{url.place}", **options)

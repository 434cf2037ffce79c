"""Joins a Ray cluster, or starts one that talks to nothing outside this machine."""

import contextlib
import logging
import os
import secrets
import signal
import site
import socket
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from unittest import mock
from urllib.parse import urlsplit

from zoo_core.api import InputError

_CONNECT_SECONDS = 5.0
HOME_VARIABLES = ("HOME", "USERPROFILE")


@contextlib.contextmanager
def session(ray: ModuleType, address: str | None) -> Iterator[None]:
    """A connection to Ray. One that the user's own code has made is used as it is, and left open."""
    if ray.is_initialized():
        yield
        return
    with contextlib.ExitStack() as stack:
        with _own_sigterm_handler():
            if address in (None, "local"):
                folder = stack.enter_context(cluster_folder())
                stack.callback(_leave, ray)
                with closed_to_network(ray, folder):
                    ray.init("local", include_dashboard=False, logging_level=logging.ERROR, _temp_dir=str(folder))
            else:
                stack.callback(_leave, ray)
                _join(ray, str(address))
        yield


@contextlib.contextmanager
def cluster_folder() -> Iterator[Path]:
    # Ray puts sockets in here, and a socket's path must be short.
    parent = "/tmp" if os.access("/tmp", os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix="zoo", dir=parent, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@contextlib.contextmanager
def closed_to_network(ray: ModuleType, home: Path) -> Iterator[None]:
    """Nodes started in this block listen only on loopback, report to nobody and have `home` as their home."""
    # Without this file a head asks the cloud metadata addresses where it runs, even with usage statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
    variables = dict.fromkeys(HOME_VARIABLES, str(home)) | {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every system, this means "loopback only"
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "PYTHONUSERBASE": site.getuserbase(),  # `pip install --user` stays importable
    }
    # This process read its own copies of those settings when it imported Ray.
    constants = {"ENABLE_RAY_CLUSTER": False, "RAY_ENABLE_UV_RUN_RUNTIME_ENV": False}
    with (
        mock.patch.dict(os.environ, variables),
        mock.patch.multiple(ray._private.ray_constants, create=True, **constants),
    ):
        _forget_token(ray)
        yield


def _join(ray: ModuleType, address: str) -> None:
    try:
        if address != "auto":
            # Ray itself would retry a mistyped address for minutes.
            parts = urlsplit(address if "://" in address else f"//{address}")
            if not parts.hostname or (parts.port is None and not parts.scheme):
                raise ValueError("it is not of the form HOST:PORT")
            socket.create_connection((parts.hostname, parts.port or 10001), _CONNECT_SECONDS).close()
        ray.init(address, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"Could not join the Ray cluster at {address}: {str(error).rstrip('.')}. Give --address or RAY_ADDRESS "
            "the HOST:PORT that `ray start --head` printed, or set neither for a cluster on this machine."
        ) from error


def _leave(ray: ModuleType) -> None:
    with _own_sigterm_handler():
        ray.shutdown()
    _forget_token(ray)


def _forget_token(ray: ModuleType) -> None:
    """Ray keeps the first cluster's token for the life of the process, and the next cluster has another."""
    if loader := getattr(ray._raylet, "AuthenticationTokenLoader", None):
        loader.instance().reset_cache()


@contextlib.contextmanager
def _own_sigterm_handler() -> Iterator[None]:
    """Ray replaces the handler with one that exits, which would lose the last checkpoint."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)

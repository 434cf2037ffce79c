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
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from zoo_core.api import InputError
from zoo_core.executors import ray_internals
from zoo_core.executors.process import ProcessExecutor

_CONNECT_SECONDS = 5.0
HOME_VARIABLES = ("HOME", "USERPROFILE")


@contextlib.contextmanager
def session(ray: ModuleType, address: str | None) -> Iterator[None]:
    """A connection to Ray. One that the user's own code has made is used as it is, and left open."""
    if ray.is_initialized():
        yield
        return
    with contextlib.ExitStack() as stack:
        stack.enter_context(ray_internals.output_on_stderr(ray))
        joining: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
        if address is None or address == "local":
            folder = stack.enter_context(cluster_folder())
            token = secrets.token_hex(32)
            # In a worker of our own, all of Ray's processes end with the driver, and no terminal signals them.
            keeper = stack.enter_context(contextlib.closing(ProcessExecutor(restarts=0)))
            [address] = keeper.start([partial(_Head, folder, token)]).map("address")
            joining = on_loopback(ray, token)
        stack.callback(_leave, ray)
        with _own_sigterm_handler(), joining:
            _join(ray, str(address))
        yield


@contextlib.contextmanager
def cluster_folder() -> Iterator[Path]:
    """A home for a cluster's nodes, with their logs and sockets."""
    parent = "/tmp" if os.access("/tmp", os.W_OK) else None  # a socket's path must be short
    with tempfile.TemporaryDirectory(prefix="zoo", dir=parent, ignore_cleanup_errors=True) as folder:
        # Without this file a head asks the cloud metadata addresses where it runs, even with usage statistics off.
        Path(folder, "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
        yield Path(folder)


def closed_variables(folder: Path, token: str) -> dict[str, str]:
    """The environment of a node that listens only on loopback, reports to nobody and lives in a `cluster_folder`."""
    return dict.fromkeys(HOME_VARIABLES, str(folder)) | {
        "RAY_TMPDIR": str(folder),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every system, this means "loopback only"
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_AUTH_TOKEN": token,
        "PYTHONUSERBASE": site.getuserbase(),  # what `pip install --user` put in the real home stays importable
    }


@contextlib.contextmanager
def on_loopback(ray: ModuleType, token: str) -> Iterator[None]:
    """Join a closed cluster in this block."""
    with ray_internals.loopback_only(ray), ray_internals.token(ray, token):
        yield


class _Head:
    def __init__(self, folder: Path, token: str) -> None:
        os.environ.update(closed_variables(folder, token))
        import ray

        self._cluster: Any = ray.init(
            "local", include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR
        )

    def address(self) -> str:
        return str(self._cluster.address_info["gcs_address"])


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
    ray_internals.forget_token(ray)


@contextlib.contextmanager
def _own_sigterm_handler() -> Iterator[None]:
    """Ray replaces the handler with one that exits, which would lose the last checkpoint."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)

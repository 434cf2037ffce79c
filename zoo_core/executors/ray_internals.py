"""Every use of a private name of Ray. A name that an older Ray lacks is passed over; the tests pin them all."""

import contextlib
import os
from collections.abc import Iterator, MutableMapping
from types import ModuleType
from typing import Any


def loopback_only(ray: ModuleType) -> contextlib.AbstractContextManager[None]:
    """Ray read these settings when it was imported, so environment variables come too late."""
    return _replaced(vars(ray._private.ray_constants), ENABLE_RAY_CLUSTER=False, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False)


@contextlib.contextmanager
def token(ray: ModuleType, value: str) -> Iterator[None]:
    with _replaced(os.environ, RAY_AUTH_TOKEN=value):
        forget_token(ray)
        yield


def forget_token(ray: ModuleType) -> None:
    """Ray keeps the first cluster's token for the life of the process, and the next cluster has another."""
    if loader := getattr(ray._raylet, "AuthenticationTokenLoader", None):
        loader.instance().reset_cache()


def output_on_stderr(ray: ModuleType) -> contextlib.AbstractContextManager[None]:
    """Ray prints its notices and the workers' output to standard output, which may be a JSON document."""
    names = vars(ray._private.worker)
    printer = names.get("print_to_stdstream")
    if printer is None:
        return contextlib.nullcontext()

    def to_stderr(data: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        printer(data | {"is_err": True}, *args, **kwargs)

    return _replaced(names, print_to_stdstream=to_stderr)


@contextlib.contextmanager
def _replaced(names: MutableMapping[str, Any], **values: Any) -> Iterator[None]:
    before = {name: names[name] for name in values if name in names}
    names.update(values)
    try:
        yield
    finally:
        for name in values.keys() - before.keys():
            names.pop(name, None)
        names.update(before)

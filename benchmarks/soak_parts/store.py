"""moto's S3 server on loopback, in a process of its own, which can be made to fail its next requests."""

import contextlib
import logging
import multiprocessing
import os
from collections.abc import Iterator
from typing import Any

_FORK = multiprocessing.get_context("fork")


@contextlib.contextmanager
def s3_server() -> Iterator[Any]:
    """Gives a shared number: that many requests will fail. Until the end, `s3://bucket` is this server's."""
    failing, (ours, theirs) = _FORK.Value("i", 0), _FORK.Pipe()
    (server := _FORK.Process(target=_serve, args=(failing, theirs), daemon=True)).start()
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        del os.environ[name]
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true",
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{ours.recv()}",
        AWS_ACCESS_KEY_ID="dummy",
        AWS_SECRET_ACCESS_KEY="dummy",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    )
    try:
        yield failing
    finally:
        server.kill()
        server.join()


def _serve(failing: Any, pipe: Any) -> None:
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
    store = create_backend_app("s3")
    store.test_client().put("/bucket")

    def answer(request: dict[str, Any], respond: Any) -> Any:
        with failing.get_lock():
            left, failing.value = failing.value, max(0, failing.value - 1)
        if not left:
            return store(request, respond)
        respond(("500 Internal Server Error", "503 Service Unavailable")[left % 2], [("Connection", "close")])
        return [b""]

    server = make_server("127.0.0.1", 0, answer, threaded=True)
    pipe.send(server.port)
    server.serve_forever()

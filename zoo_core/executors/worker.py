"""The main program of a worker process."""

import contextlib
import os
import pickle
import signal
import socket
import sys
import threading

from zoo_core.executors.channel import Channel, Gate

STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1")]
"""Those on which a run checkpoints and stops."""
ATTACH = b"attach"
"""Starts a message that brings shared memory. No pickle starts this way."""


def serve(descriptor: int) -> None:
    _die_with_driver()
    for number in STOP_SIGNALS:
        # A scheduler signals every process of a job, but the driver needs its workers for one last checkpoint.
        # A handler, unlike SIG_IGN, is not inherited by the programs that an environment starts.
        signal.signal(number, lambda *_: None)
    from zoo_core.executors.host import Host

    connection = socket.socket(fileno=descriptor)
    connection.set_inheritable(False)
    connection.setblocking(True)
    channel, gate, host = Channel(connection), Gate(), Host()
    with contextlib.suppress(ConnectionError):
        while True:
            if not gate.wait([channel], None):
                continue
            message, memory = channel.receive()
            if message.startswith(ATTACH):
                pickle.loads(message[len(ATTACH) :]).attach(memory)
            else:
                channel.send(host.answer(message))


def _die_with_driver() -> None:
    """Standard input is a pipe that the driver holds and never writes to, so it closes when the driver ends."""
    lifeline = os.dup(0)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    if sys.platform == "linux":
        import fcntl

        # The kernel does the killing, which also ends native code that never lets another thread run.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    threading.Thread(target=_watch, args=(lifeline,), daemon=True).start()


def _watch(lifeline: int) -> None:
    os.read(lifeline, 1)
    if sys.platform != "win32":
        os.killpg(os.getpgrp(), signal.SIGKILL)
    os._exit(1)

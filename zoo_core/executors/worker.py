"""The main program of a worker process."""

import contextlib
import os
import pickle
import queue
import signal
import socket
import sys
import threading
from collections.abc import Callable
from functools import partial

from zoo_core.executors.channel import Channel, Gate

STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1")]
"""Those on which a run checkpoints and stops."""
ATTACH = b"attach"
"""Starts a message that brings shared memory. No pickle starts this way."""
READ_AHEAD = b"read ahead"
"""The message after which calls may come before the last one is answered."""
_SWITCH_SECONDS = 500e-6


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
    channel, host = Channel(connection), Host()
    receive: Callable[[], tuple[bytearray, int | None]] = partial(_receive, channel, Gate())
    send: Callable[[bytes], None] = channel.send
    with contextlib.suppress(ConnectionError):
        while True:
            message, memory = receive()
            if message.startswith(ATTACH):
                pickle.loads(message[len(ATTACH) :]).attach(memory)
            elif message == READ_AHEAD:
                mailbox = _Mailbox(channel)
                receive, send = mailbox.receive, mailbox.send
            else:
                send(host.answer(message))


def _receive(channel: Channel, gate: Gate) -> tuple[bytearray, int | None]:
    while not gate.wait([channel], None):
        pass
    return channel.receive()


class _Mailbox:
    """Reads and writes in threads, so that a message too large for the socket holds up neither worker nor driver."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._incoming = queue.SimpleQueue[tuple[bytearray, int | None] | None]()
        self._outgoing = queue.SimpleQueue[bytes]()
        self.send = self._outgoing.put
        sys.setswitchinterval(_SWITCH_SECONDS)  # or an answer waits 5 ms for an environment that is written in Python
        for work in (self._read, self._write):
            threading.Thread(target=work, daemon=True).start()

    def receive(self) -> tuple[bytearray, int | None]:
        if (message := self._incoming.get()) is None:
            raise ConnectionError("the channel is closed")
        return message

    def _read(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                self._incoming.put(self._channel.receive())
        self._incoming.put(None)

    def _write(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                self._channel.send(self._outgoing.get())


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

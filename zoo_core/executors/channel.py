"""Messages between the driver and a worker process, and the gate at which each waits for the other."""

import os
import select
import socket
import struct
import time
from collections.abc import Sequence

SPIN_SECONDS = 500e-6
"""Waking a sleeping process can cost as much as a step of an environment, so a wait begins by polling."""

_HEADER = struct.Struct("<Q?")
_ONE_WRITE = 1 << 16


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection

    def send(self, message: bytes, descriptor: int | None = None) -> None:
        header = _HEADER.pack(len(message), descriptor is not None)
        if len(message) < _ONE_WRITE:
            self.socket.sendall(header + message)
        else:
            self.socket.sendall(header)
            self.socket.sendall(message)
        if descriptor is not None:
            socket.send_fds(self.socket, [b"\0"], [descriptor])

    def receive(self) -> tuple[bytearray, int | None]:
        """A message and the descriptor sent with it. Raises `OSError` if the other side is gone."""
        length, has_descriptor = _HEADER.unpack(self._read(_HEADER.size))
        message = self._read(length)
        if not has_descriptor:
            return message, None
        descriptors = socket.recv_fds(self.socket, 1, 1)[1]
        if not descriptors:
            raise ConnectionError("the channel is closed")
        os.set_inheritable(descriptors[0], False)
        return message, descriptors[0]

    def _read(self, length: int) -> bytearray:
        data = bytearray(length)
        filled = self.socket.recv_into(data)
        while filled < length:
            if not (count := self.socket.recv_into(memoryview(data)[filled:])):
                raise ConnectionError("the channel is closed")
            filled += count
        return data


class Gate:
    """Waits for channels. It polls only while recent waits were short, so a crowded machine is not made worse."""

    def __init__(self) -> None:
        self._spin = False

    def wait(self, channels: Sequence[Channel], timeout: float | None) -> list[int]:
        """The descriptors of those that can be read."""
        readable = _Readable([channel.socket.fileno() for channel in channels])
        limit = time.perf_counter() + SPIN_SECONDS
        ready = readable.within(0)
        while not ready and self._spin and time.perf_counter() < limit:
            ready = readable.within(0)
        ready = ready or readable.within(timeout)
        self._spin = time.perf_counter() < limit
        return ready


class _Readable:
    """`select` refuses descriptors past 1023, and Windows has no `poll`."""

    def __init__(self, descriptors: list[int]) -> None:
        self._descriptors = descriptors
        self._poll = select.poll() if hasattr(select, "poll") else None
        if self._poll is not None:
            for descriptor in descriptors:
                self._poll.register(descriptor, select.POLLIN)

    def within(self, seconds: float | None) -> list[int]:
        seconds = 1.0 if seconds is None else min(seconds, 1.0)  # Windows sees Ctrl-C only between waits
        if self._poll is None:
            return select.select(self._descriptors, [], [], seconds)[0]
        return [descriptor for descriptor, _ in self._poll.poll(seconds * 1000)]

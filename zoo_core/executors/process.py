"""Workers that are processes on this machine."""

import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zoo_core.api import Published
from zoo_core.executors.arrays import ArrayHandle, Broadcast, Segment
from zoo_core.executors.channel import Channel, Gate
from zoo_core.executors.host import WORKER_ENVIRONMENT
from zoo_core.executors.pool import Pool, PoolExecutor, WorkerLost
from zoo_core.executors.worker import ATTACH, READ_AHEAD

# Unlike multiprocessing, this neither forks a threaded process nor imports the user's main module again.
_PROGRAM = (
    "import sys; channel, *sys.path[:] = sys.argv[1:]; del sys.argv[1:]; "
    "from zoo_core.executors.worker import serve; serve(int(channel))"
)
_STANDARD_ERROR = 2
_EXIT_SECONDS = 1.0


class ProcessExecutor(PoolExecutor):
    def __init__(self, *, address: str | None = None, deadline: float | None = None, restarts: int = 3) -> None:
        super().__init__(address=address, deadline=deadline, restarts=restarts)
        self.segments: list[tuple[Segment, int | None]] = []

    def unbuilt_pool(self, builders: Sequence[Callable[[], Any]], seed: int) -> Pool:
        return _ProcessPool(self, builders, seed)

    def publish(self, array: np.ndarray) -> Published:
        handle, memory = self._allocate(array.shape, array.dtype, array.nbytes, writable=False)
        memory[...] = array
        return handle

    def share(self, size: int) -> ArrayHandle:
        """Zeroed bytes that the driver and its workers can all write to."""
        return self._allocate((size,), np.dtype(np.uint8), size, writable=True)[0]

    def _allocate(
        self, shape: tuple[int, ...], dtype: np.dtype, size: int, *, writable: bool
    ) -> tuple[ArrayHandle, np.ndarray]:
        if dtype.hasobject:
            raise TypeError("An array of Python objects cannot be shared between processes")
        segment = Segment(self._new_handle(), shape, dtype, size, writable)
        self.segments.append((segment, descriptor := segment.create()))
        return segment.handle, segment.attach(descriptor)

    def close(self) -> None:
        try:
            super().close()
        finally:
            while self.segments:
                if (descriptor := self.segments.pop()[1]) is not None:
                    os.close(descriptor)


class _Process:
    def __init__(self, deadline: float | None) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self.popen = subprocess.Popen(
                [sys.executable, "-u", "-c", _PROGRAM, str(theirs.fileno()), *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=_STANDARD_ERROR,  # the driver's standard output may be a JSON document
                env=os.environ | WORKER_ENVIRONMENT,
                **_apart_from_terminal(theirs),
            )
        ours.settimeout(deadline)
        self.channel = Channel(ours)
        self.segments_sent = 0

    def exit_reason(self) -> str:
        try:
            code = self.popen.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            return "stopped answering"
        return f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"

    def stop(self) -> None:
        """Give an idle worker a moment to exit in good order, then end it and whatever it started."""
        self.channel.socket.close()
        self.exit_reason()
        if sys.platform != "win32":
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.kill()
        self.popen.communicate()


def _apart_from_terminal(inherited: socket.socket) -> dict[str, Any]:
    """The options that start a process in a group of its own, out of Ctrl-C's reach, holding one socket."""
    if sys.platform == "win32":
        inherited.set_inheritable(True)
        startup = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [inherited.fileno()]})
        return {"startupinfo": startup, "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"pass_fds": [inherited.fileno()], "start_new_session": True}


class _ProcessPool(Pool):
    def __init__(self, executor: ProcessExecutor, builders: Sequence[Callable[[], Any]], seed: int) -> None:
        super().__init__(executor, builders, seed)
        self._executor = executor
        self._processes: dict[int, _Process] = {}
        self._gate = Gate()
        self._free_slots: dict[int, list[ArrayHandle]] = {}

    def launch(self, index: int) -> None:
        self._processes[index] = _Process(self._executor.deadline)

    def read_ahead(self, index: int) -> None:
        self.transmit(index, READ_AHEAD)

    def broadcast(self, array: np.ndarray) -> Broadcast:
        free = self._free_slots.setdefault(array.nbytes, [])
        slot = free.pop() if free else self._executor.share(array.nbytes)
        slot.get()[...] = array
        weakref.finalize(sent := Broadcast(slot), free.append, slot)
        return sent

    def transmit(self, index: int, request: bytes, attached: Broadcast | None = None) -> None:
        process = self._processes[index]
        try:
            for segment, descriptor in self._executor.segments[process.segments_sent :]:
                process.channel.send(ATTACH + pickle.dumps(segment), descriptor)
                process.segments_sent += 1
            process.channel.send(request)
        except (ConnectionError, TimeoutError):
            process.popen.kill()

    def ready(self, indices: list[int], timeout: float | None) -> list[int]:
        channels = [self._processes[index].channel for index in indices]
        if readable := self._gate.wait(channels, timeout):
            return [i for i, channel in zip(indices, channels, strict=True) if channel.socket.fileno() in readable]
        for index in indices:
            # A child that a dead worker had forked would hold the channel open for ever.
            if self._processes[index].popen.poll() is not None:
                with contextlib.suppress(OSError):
                    self._processes[index].channel.socket.shutdown(socket.SHUT_RDWR)
        return []

    def fetch(self, index: int) -> Any:
        process = self._processes[index]
        try:
            answer, _ = process.channel.receive()
        except OSError:
            raise WorkerLost(process.exit_reason()) from None
        except BaseException:
            process.channel.socket.shutdown(socket.SHUT_RDWR)  # the rest of the message would be read as a new one
            raise
        return pickle.loads(answer)

    def stop(self, index: int) -> None:
        self._processes.pop(index).stop()

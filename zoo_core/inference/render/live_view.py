"""Shows the policy in a window while it trains. Another process plays it, so training neither waits nor changes."""

import contextlib
import itertools
import logging
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any

import cloudpickle
import torch

from zoo_core.api import InputError, Observer, Policy, VectorEnv, ZooError
from zoo_core.api.seeding import derive_seed, separate_globals
from zoo_core.inference.render.frames import drawing, quiet_devices
from zoo_core.inference.render.window import WindowClosed, open_window, window_mode
from zoo_core.settings.plan import BodyPlan

_log = logging.getLogger("zoo")
REFRESH_SECONDS = 1.0
_REFRESH_SHARE = 0.02
_START_SECONDS = 120.0
# The import path comes first: the environment may live beside the user's script.
_PROGRAM = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    "from zoo_core.inference.render.live_view import serve; serve()"
)


class LiveView(Observer):
    """Making one opens the window, or raises an `InputError`."""

    _process: Any

    def __init__(self, plan: BodyPlan, snapshot: Callable[[], Policy], opponents: Sequence[Policy] = ()) -> None:
        """`opponents` are the policies inside the plan's environment whose weights change."""
        source = plan.source.for_evaluation(plan.settings.eval_env_args)
        title = f"{plan.algorithm.spec.name} in training"
        setup = cloudpickle.dumps((source, opponents, window_mode(source), title, plan.settings.eval_max_steps))
        self._snapshot, self._opponents, self._next_refresh = snapshot, opponents, 0.0
        # In a session of its own, so that Ctrl-C is the trainer's to handle.
        self._process = subprocess.Popen(
            [sys.executable, "-Pc", _PROGRAM], stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
        timer = threading.Timer(_START_SECONDS, self._process.kill)
        try:
            timer.start()
            self._send(pickle.dumps(sys.path) + setup)
            if (answer := self._answer()) != "ready":
                raise InputError(answer or "The window's process ended as it started. Leave --render out.")
            self._refresh(None)
        except BaseException:
            self.close()
            raise
        finally:
            timer.cancel()

    def record(self, step: int, metrics: Mapping[str, float]) -> None:
        if time.monotonic() < self._next_refresh or self._sender.is_alive():
            return
        if self._process.poll() is None:
            self._refresh(step)
            return
        self._next_refresh = float("inf")
        problem = self._answer()
        _log.log(logging.WARNING if problem else logging.INFO, f"The window has closed; training goes on. {problem}")

    def close(self) -> None:
        if self._process.poll() is None:
            self._process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(3)
            self._process.kill()
            self._process.wait()
        for pipe in (self._process.stdin, self._process.stdout):
            with contextlib.suppress(OSError):
                pipe.close()

    def _answer(self) -> str:
        return self._process.stdout.readline().decode().strip()

    def _refresh(self, step: int | None) -> None:
        start = time.monotonic()
        with separate_globals(0):
            weights = [opponent.state_dict() for opponent in self._opponents]
            self._send(cloudpickle.dumps((step, self._snapshot().cpu(), weights)))
        self._next_refresh = start + max(REFRESH_SECONDS, (time.monotonic() - start) / _REFRESH_SHARE)

    def _send(self, message: bytes) -> None:
        def write() -> None:
            with contextlib.suppress(OSError, ValueError):  # the window has gone
                self._process.stdin.write(message)
                self._process.stdin.flush()

        self._sender = threading.Thread(target=write, name="zoo window", daemon=True)
        self._sender.start()


class _Inbox:
    """Holds the newest policy. The pipe closes when the trainer ends, however it ends, and then so do we."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self.newest: tuple[int | None, Policy, list[dict[str, Any]]] = pickle.load(pipe)
        threading.Thread(target=self._listen, args=(pipe,), daemon=True).start()

    def _listen(self, pipe: IO[bytes]) -> None:
        try:
            while True:
                self.newest = pickle.load(pipe)
        finally:
            os._exit(0)


def serve() -> None:
    """The window's process."""
    answers = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    torch.set_num_threads(1)
    try:
        source, opponents, mode, title, max_steps = pickle.load(sys.stdin.buffer)
        with quiet_devices(), contextlib.ExitStack() as stack:
            windows = [stack.enter_context(open_window(title))] if mode == "rgb_array" else []
            env = stack.enter_context(contextlib.closing(drawing(source, mode, windows).open([0], native=False)))
            env.play([0])
            print("ready", file=answers, flush=True)
            inbox = _Inbox(sys.stdin.buffer)

            def newest() -> Policy:
                step, policy, weights = inbox.newest
                for opponent in opponents if weights else ():  # emptied, so they are loaded once
                    opponent.load_state_dict(weights.pop(0))
                for window in windows if step else ():
                    window.title = f"{title}: step {step:,}"
                return policy.eval()

            for episode in itertools.count():
                _play(env, newest, episode, max_steps)
    except (WindowClosed, EOFError):
        pass
    except Exception as error:
        known = isinstance(error, ZooError)
        message = str(error) if known else f"The window failed: {type(error).__name__}: {error}. Leave --render out."
        print(" ".join(message.split()), file=answers, flush=True)
    os._exit(0)  # the listener holds the lock of stdin, which an orderly exit would wait for


@torch.no_grad()
def _play(env: VectorEnv, newest: Callable[[], Policy], episode: int, max_steps: int) -> None:
    options = newest().evaluation_options()
    env.play([derive_seed("window", episode)], [options[episode % len(options)]] if options else None)
    state = torch.zeros(env.rows, newest().state_size)
    for _ in range(max_steps):
        masks = None if env.masks is None else torch.from_numpy(env.masks)
        actions, state = newest()(torch.from_numpy(env.observations), masks, state, None)
        env.step(actions.numpy())
        state[torch.from_numpy(env.resets | ~env.active)] = 0
        if not env.active.any():
            return

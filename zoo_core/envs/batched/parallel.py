"""Steps shares of the copies side by side: one in the driver and the others in workers."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from zoo_core.api import EnvCall, Episode, Executor, Extra, Published, Spaces, VectorEnv
from zoo_core.api.layouts import extra_arrays
from zoo_core.envs.batched.rows import step_arrays
from zoo_core.envs.batched.shares import EpisodeNumbers, begin_after, lost_state, split_rows, warn_cut_off
from zoo_core.envs.batched.vector import LocalVectorEnv
from zoo_core.envs.source import Source
from zoo_core.executors.process import ProcessExecutor

_CACHE_LINE = 64


class ParallelVectorEnv(VectorEnv):
    """Gives the results of `source.open(range(copies))`, bit for bit, whatever the number of workers.

    The driver counts as one of the `workers`, unless the executor has a deadline: nothing could hold the driver to
    that. Results travel in shared memory where the executor has it, and in messages elsewhere. Extra fields
    always travel in messages.
    """

    fixed_arrays = True

    def __init__(self, source: Source, copies: int, executor: Executor, workers: int) -> None:
        self.spaces = source.spaces
        self.copies = self.rows = copies
        self.masks = self.successor_masks = None
        self._arrays = _all_arrays(self.spaces, copies)
        memory = None
        if isinstance(executor, ProcessExecutor):
            memory = executor.share(sum(_padded(array.nbytes) for array in self._arrays.values()))
            blank, self._arrays = self._arrays, _laid_out(self._arrays, memory.get())
            for name, array in blank.items():
                self._arrays[name][...] = array
        self._actions = self._arrays.pop("actions")
        for name, array in self._arrays.items():
            setattr(self, name, array)
        self._shared = memory is not None
        self._numbers = EpisodeNumbers(copies)
        self.shares = split_rows(copies, workers)
        self._flagged: list[slice] = []
        self._fields: Mapping[str, Extra] = {}
        self._changes: list[dict[str, Any]] = [{}] * copies
        """What the trainer has changed in each worker's copies, for that worker's replacement."""
        self.own: LocalVectorEnv | None = None
        self.own_rows = self.shares.pop(0) if executor.deadline is None else slice(0, 0)
        with contextlib.ExitStack() as opened:
            if self.own_rows.stop:
                self.own = _open(source, self.own_rows, self._arrays)
                opened.callback(self.own.close)
            builders = [partial(_StepWorker, source, copies, rows, memory) for rows in self.shares]
            self._workers = executor.start(builders, seed=source.seed)
            opened.callback(self._workers.close)
            self._opened = opened.pop_all()

    def record_extras(self, fields: Mapping[str, Extra]) -> None:
        self._fields, self.extras = fields, extra_arrays(fields, self.rows)
        if self.own is not None:
            self.own.record_extras(fields)

    def dispatch(self, request: EnvCall) -> list[tuple[int, Any]]:
        """One share at a time, so that an error leaves no call in flight."""
        answers = [] if self.own is None else self.own.dispatch(request)
        for index, rows in enumerate(self.shares):
            self._workers.send(index, "dispatch", request, self._changes[rows])
            found, self._changes[rows] = self._workers.receive(index)[1]
            answers += found
        return answers

    def reset(self) -> None:
        self._everywhere("reset", lambda rows: self._numbers.current[rows].tolist(), begin_after)
        self._numbers.current += 1

    def step(self, actions: np.ndarray) -> list[Episode]:
        self._actions[...] = actions
        self._clear_cut_offs()
        for index, rows in enumerate(self.shares):
            self._workers.send(index, "step", None if self._shared else actions[rows])
        episodes = []
        if self.own is not None and (finished := self.own.step(actions[self.own_rows])):
            episodes = self._numbers.finished(finished, 0)
        if self._fields:
            self._show_own_extras()
        for index, rows in enumerate(self.shares):
            if (finished := self._receive(index)) is None:
                self.cut_off(index)
            elif finished:
                episodes += self._numbers.finished(finished, rows.start)
        return episodes

    @property
    def can_run_apart(self) -> bool:
        """Whether `own` and the other `shares` may each take many steps by themselves. A deadline is for one step."""
        return self._shared and self.own is not None and not self._fields

    def send_to(self, index: int, function: Callable[..., Any], *args: Any) -> None:
        """Start `function(env, kept, *args)` on a worker's copies. `kept` is a dict that stays in the worker."""
        self._clear_cut_offs()
        self._workers.send(index, "apply", function, args)

    def receive_from(self, index: int) -> Any:
        """What the function gave, or None if the worker was lost, and its share must be `cut_off`."""
        return self._workers.receive(index)[1]

    def count(self, episodes: Sequence[Episode], share: slice) -> list[Episode]:
        """Note the episodes that a share finished by itself; gives them with their rows in the whole batch."""
        return self._numbers.finished(episodes, share.start)

    def state_dict(self) -> dict[str, Any]:
        states = [] if self.own is None else self.own.state_dict()["copies"]
        for rows, share in zip(self.shares, self._workers.map("state"), strict=True):
            known = zip(self._numbers.current[rows].tolist(), self._changes[rows], strict=True)
            states += share or [lost_state(number) | changes for number, changes in known]
        return {"copies": states}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._everywhere(
            "load", lambda rows: {"copies": state["copies"][rows]}, lambda env, part: env.load_state_dict(part)
        )
        self._changes = [{"changes": saved["changes"]} if "changes" in saved else {} for saved in state["copies"]]
        self._numbers.restored(state["copies"], self.resets)

    def close(self) -> None:
        self._opened.close()

    def _everywhere(
        self, method: str, argument: Callable[[slice], Any], here: Callable[[VectorEnv, Any], None]
    ) -> None:
        for index, rows in enumerate(self.shares):
            self._workers.send(index, method, argument(rows), self._fields, self._changes[rows])
        if self.own is not None:
            here(self.own, argument(self.own_rows))
            self._show_own_extras()
        for index in range(len(self.shares)):
            self._receive(index)

    def _receive(self, index: int) -> Any:
        result, arrays, extras = self._workers.receive(index)[1]
        for name, values in arrays.items():
            self._arrays[name][self.shares[index]] = values
        for name, values in extras.items():
            self.extras[name][self.shares[index]] = values
        return result

    def _show_own_extras(self) -> None:
        if self.own is not None:
            for name in self._fields:
                self.extras[name][self.own_rows] = self.own.extras[name]

    def _clear_cut_offs(self) -> None:
        while self._flagged:  # a share clears only the flags that it has set itself
            rows = self._flagged.pop()
            self.truncated[rows] = self.resets[rows] = False

    def cut_off(self, index: int) -> None:
        """End a replaced worker's episodes at their last observations, and begin new ones."""
        rows = self.shares[index]
        warn_cut_off(rows)
        last = self.observations[rows].copy(), None if self.masks is None else self.masks[rows].copy()
        after = {name: self.extras[name][rows].copy() for name, field in self._fields.items() if not field.before_step}
        self._workers.send(index, "reset", self._numbers.current[rows].tolist(), self._fields, self._changes[rows])
        self._receive(index)
        for name, values in after.items():
            self.extras[name][rows] = values
        self._numbers.current[rows] += 1
        self.successors[rows] = last[0]
        if self.successor_masks is not None:
            self.successor_masks[rows] = last[1]
        self.truncated[rows] = self.resets[rows] = True
        self._flagged.append(rows)


class _StepWorker:
    """A worker's copies. A replacement is not `started`, and answers None until it has been reset."""

    def __init__(self, source: Source, copies: int, rows: slice, memory: Published | None) -> None:
        arrays = _all_arrays(source.spaces, copies)
        if memory is not None:
            arrays = _laid_out(arrays, memory.get())
        self._actions = arrays.pop("actions")[rows]
        self._env = _open(source, rows, arrays)
        self._sent = {} if memory is not None else {name: array[rows] for name, array in arrays.items()}
        self._extras: dict[str, np.ndarray] = {}
        self._started = False
        self._kept: dict[Any, Any] = {}

    def reset(self, episodes: Sequence[int], fields: Mapping[str, Extra], changes: Sequence[Mapping[str, Any]]) -> Any:
        self._start(fields, changes)
        begin_after(self._env, episodes)
        return None, self._sent, self._extras

    def load(self, state: Mapping[str, Any], fields: Mapping[str, Extra], changes: Sequence[Mapping[str, Any]]) -> Any:
        self._start(fields, changes)
        self._env.load_state_dict(state)
        return None, self._sent, self._extras

    def step(self, actions: np.ndarray | None) -> Any:
        if not self._started:
            return None, {}, {}
        return self._env.step(self._actions if actions is None else actions), self._sent, self._extras

    def apply(self, function: Callable[..., Any], args: Sequence[Any]) -> Any:
        return function(self._env, self._kept, *args) if self._started else None

    def dispatch(self, request: EnvCall, changes: Sequence[Mapping[str, Any]]) -> Any:
        if not self._started:
            self._env.take_changes(changes)
        return self._env.dispatch(request), self._env.changes()

    def state(self) -> list[dict[str, Any]] | None:
        return self._env.state_dict()["copies"] if self._started else None

    def close(self) -> None:
        self._env.close()

    def _start(self, fields: Mapping[str, Extra], changes: Sequence[Mapping[str, Any]]) -> None:
        if fields:
            self._env.record_extras(fields)
            self._extras = self._env.extras
        if not self._started and any(changes):
            self._env.take_changes(changes)
        self._started = True


def _open(source: Source, rows: slice, arrays: Mapping[str, np.ndarray]) -> LocalVectorEnv:
    env = source.open(range(rows.start, rows.stop), arrays={name: array[rows] for name, array in arrays.items()})
    assert isinstance(env, LocalVectorEnv)
    return env


def _all_arrays(spaces: Spaces, rows: int) -> dict[str, np.ndarray]:
    return step_arrays(spaces, rows) | {"actions": np.zeros((rows, spaces.action.width), spaces.action.dtype)}


def _laid_out(like: Mapping[str, np.ndarray], memory: np.ndarray) -> dict[str, np.ndarray]:
    arrays, start = {}, 0
    for name, array in like.items():
        arrays[name] = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
        start += _padded(array.nbytes)
    return arrays


def _padded(size: int) -> int:
    return -(-size // _CACHE_LINE) * _CACHE_LINE

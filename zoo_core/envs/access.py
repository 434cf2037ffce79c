"""What a trainer asks of one environment, and a log of the changes with which to restore it."""

import copy
import inspect
import math
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from zoo_core.api import EnvCall, unknown

BEFORE_RESET = -1


class EnvHandle:
    """Finds attributes in `layers`, outermost first.

    A copy is restored by replaying its episode, so a change is logged with the step at which it was made. Changes from
    before the episode are all repeated before its reset.
    """

    def __init__(self, layers: Iterable[Any]) -> None:
        self._layers = list(layers)
        self._owners: dict[str, Any] = {}
        self._changed_in_episode = False
        self._log: list[tuple[int, EnvCall]] = []
        self._to_redo: deque[tuple[int, EnvCall]] = deque()
        self._originals: dict[str, Any] = {}
        self._last_number = 0

    def get(self, name: str) -> Any:
        return getattr(self._owner(name), name)

    def apply(self, request: EnvCall, step: int) -> Any:
        """Values are copied both ways, so that an environment here behaves like one in a worker."""
        if 0 < request.number <= self._last_number:
            return None
        name, (args, kwargs) = request.name, copy.deepcopy((request.args, request.kwargs))
        result = None
        if request.kind == "set":
            self._originals.setdefault(name, self.get(name))
            setattr(self._owner(name), name, *args)
        elif request.kind == "map":
            return self._map(name, args)
        else:
            result = self.get(name) if request.kind == "get" else self.get(name)(*args, **kwargs)
        if request.remember:
            self._log.append((step, copy.deepcopy(request._replace(copies=None))))
            if request.kind == "set":
                self._log = without_overwritten(self._log)
            self._changed_in_episode, self._last_number = True, request.number or self._last_number
        return copy.deepcopy(result)

    def begin_episode(self) -> None:
        if self._changed_in_episode:
            self._log = without_overwritten([(BEFORE_RESET, request) for _, request in self._log])
            self._changed_in_episode = False

    def state_dict(self) -> dict[str, Any]:
        """To merge into the copy's own state, which it leaves as it is if nothing was changed."""
        return {"changes": [(step, *request) for step, request in self._log]} if self._log else {}

    def load_state_dict(self, state: Mapping[str, Any]) -> bool:
        """Undo what was set here, and queue the saved changes for `redo`. Gives whether there are any."""
        for name, value in reversed(self._originals.items()):
            setattr(self._owner(name), name, value)
        self._originals, self._log, self._last_number = {}, [], 0
        self._to_redo = deque((step, EnvCall(*request)) for step, *request in state.get("changes", ()))
        return bool(self._to_redo)

    def redo(self, until: float = math.inf) -> None:
        while self._to_redo and self._to_redo[0][0] <= until:
            step, request = self._to_redo.popleft()
            self.apply(request, step)

    def _map(self, name: str, columns: Sequence[Sequence[Any]]) -> list[Any] | None:
        if name not in self._owners and not any(hasattr(layer, name) for layer in self._layers):
            return None
        try:
            return list(map(self.get(name), *columns))
        except NotImplementedError:
            return None

    def _owner(self, name: str) -> Any:
        if name not in self._owners:
            self._owners[name] = self._find_owner(name)
        return self._owners[name]

    def _find_owner(self, name: str) -> Any:
        # Statically first: a wrapper that forwards reads would keep a write to itself.
        for layer in self._layers:
            if inspect.getattr_static(layer, name, self) is not self:
                return layer
        for layer in reversed(self._layers):
            if hasattr(layer, name):
                return layer
        known = [each for each in dir(self._layers[-1]) if not each.startswith("_")]
        raise unknown("environment attribute", name, known, "Give the environment that attribute.")


def without_overwritten(changes: Sequence[tuple[int, EnvCall]]) -> list[tuple[int, EnvCall]]:
    """Drops each value that is set again at the same step, unless a call in between may have read it."""
    kept, set_later = [], set[tuple[Any, ...]]()
    for step, request in reversed(changes):
        if request.kind != "set":
            set_later.clear()
        elif (key := (step, request.name, request.copies)) in set_later:
            continue
        else:
            set_later.add(key)
        kept.append((step, request))
    return kept[::-1]


def dispatch_to(copies: Sequence[Any], request: EnvCall) -> list[tuple[int, Any]]:
    """`EnvAccess.dispatch` for copies that have an `index`, a `handle` and a `change_step`."""
    chosen = [each for each in copies if request.copies is None or each.index in request.copies]
    return [(each.index, each.handle.apply(request, each.change_step)) for each in chosen]

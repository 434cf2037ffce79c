"""The test, made before every use of a trace, that all it was recorded from is still as it was."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor

from zoo_core.accel.guards.facts import Fact, broken, compile_test, equal, stamp_reader
from zoo_core.accel.guards.probe import Probe
from zoo_core.accel.guards.survey import same_bytes
from zoo_core.accel.torch_internals import TENSOR_HOOKS

if TYPE_CHECKING:
    from zoo_core.accel.flat import FlatParameters

_MAX_MOVES = 8


class Guard:
    """`holds()` says whether the trace may run. It stays the same function, so a caller may keep it.

    Most facts have a stamp. While no stamp has moved, one comparison vouches for all of those. An object whose stamp
    keeps moving for another reason, as a trainer's does when it counts steps, has its facts tested in full.
    """

    def __init__(self, read: list[Tensor], flat: "FlatParameters | None") -> None:
        self._read = read
        self._includers: WeakSet[Guard] = WeakSet()
        self._moves: Counter[int] = Counter()
        self._facts = [
            equal("the default dtype", "{}()", (torch.get_default_dtype,), torch.get_default_dtype()),
            equal("autocast", "{}('cpu')", (torch.is_autocast_enabled,), torch.is_autocast_enabled("cpu")),
        ]
        self._facts += _gradient_facts(flat) if flat else []
        self._tensors = [*read, *([flat.gradients] if flat else [])]
        self.holds = compile_test([], self._recheck)
        self._arm()

    def watch(self, probe: Probe) -> None:
        """Add the Python state that the function was seen to read."""
        addresses = {tensor.data_ptr() for tensor in self._read}
        # The trace reads an array's own memory, unless PyTorch had to copy it.
        copied = [each for each in probe.shared_arrays if each.ctypes.data not in addresses]
        # What the trace read may be `.data` or another alias of the tensor that the user holds.
        self._tensors += [each for each in probe.tensors if each.data_ptr() in addresses]
        held = set(map(id, probe.tensors))
        aliased = {each.data_ptr() for each in probe.tensors}
        tensors = [each for each in self._tensors if id(each) in held or each.data_ptr() not in aliased]
        self._facts += [*probe.facts, *[same_bytes("an array", each) for each in copied]]
        for each in {id(each): each for each in tensors}.values():
            self._facts.append(Fact("a tensor's memory", "{}() == {}", (each.data_ptr, each.data_ptr())))
        self._arm()

    def include(self, other: "Guard") -> None:
        """Hold only while `other` does. The facts that both have are tested once."""
        known = {(fact.template, *map(id, fact.objects)) for fact in self._facts}
        self._facts += [fact for fact in other._facts if (fact.template, *map(id, fact.objects)) not in known]
        other._includers.add(self)
        self._arm()

    def revoke(self) -> None:
        """Fail from now on, for those who have kept `holds`."""
        self._facts = [Fact("the trace", "False", ())]
        self._arm()
        for guard in self._includers:
            guard.revoke()

    def changed_value(self) -> str:
        """The name of a value that has changed."""
        return next((fact.label for fact in broken(self._facts)), "a value")

    def _arm(self) -> None:
        terms = [fact for fact in self._facts if not fact.stamp]
        self._unstamped = compile_test(terms)
        self._stamps = sorted({fact.stamp for fact in self._facts} - {0})
        self._tests: dict[int, Callable[[], bool]] = {}
        if self._stamps:
            self._memory, self._indices = stamp_reader(self._stamps)
            self._expected = bytearray(self._memory[self._indices])
            terms.insert(0, Fact("stamps", "{} == {}[{}]", (self._expected, self._memory, self._indices)))
        test = compile_test(terms, self._recheck)
        self.holds.__globals__.update(test.__globals__)
        self.holds.__code__ = test.__code__

    def _recheck(self) -> bool:
        if not self._stamps or not self._unstamped():
            return False
        now = self._memory[self._indices]
        moved = [self._stamps[index] for index in np.flatnonzero(now != np.frombuffer(self._expected, now.dtype))]
        for stamp in moved:
            if stamp not in self._tests:
                self._tests[stamp] = compile_test(fact for fact in self._facts if fact.stamp == stamp)
            if not self._tests[stamp]():
                return False
        self._expected[:] = now.tobytes()
        self._moves.update(moved)
        if restless := {stamp for stamp in moved if self._moves[stamp] >= _MAX_MOVES}:
            self._facts = [fact._replace(stamp=0) if fact.stamp in restless else fact for fact in self._facts]
            self._arm()
        return True


def _gradient_facts(flat: "FlatParameters") -> Iterator[Fact]:
    for each, view in zip(flat.parameters, flat.gradient_views, strict=True):
        yield equal("requires_grad", "{}.requires_grad", (each,), each.requires_grad)
        if each.requires_grad:
            hooks = dict(getattr(each, TENSOR_HOOKS) or {})
            place = "{}." + TENSOR_HOOKS
            yield Fact("a parameter's hooks", place + " == {}" if hooks else "not " + place, (each, hooks))
            # This one mends itself, since the trace is still right after a `zero_grad()`.
            yield Fact("grad", "({}.grad is {} or not {}())", (each, view, flat.attach_gradients))

"""Watches the operators that PyTorch executes, forward and backward, and stops at what a trace cannot hold."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from zoo_core.accel import sequences
from zoo_core.accel.capture import recurrent
from zoo_core.accel.capture.operators import Operator, Untraceable, tensors_in
from zoo_core.accel.capture.state import Mutable, Snapshot
from zoo_core.accel.capture.structure import flatten
from zoo_core.accel.eager import EagerFunction, Outcome, to_numpy
from zoo_core.accel.ir.layout import Layout
from zoo_core.accel.ir.operators.recurrent import CELLS
from zoo_core.accel.torch_internals import OperatorMode

_ESCAPES = ("numpy", "tolist", "__array__", "__dlpack__")
READS_A_TENSOR = "reads a tensor's value in Python ({}), which a trace would freeze; use torch.where for branches"


class Place(NamedTuple):
    """Where a tensor's elements lie. Autograd makes new Python objects for one tensor, so this is its identity."""

    storage: int
    layout: Layout
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: Tensor) -> "Place":
        storage = tensor.untyped_storage().data_ptr()
        return cls(storage, Layout(tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())), tensor.dtype)


def is_literal(op: Operator, args: tuple) -> bool:
    """Whether the operator brings in `torch.tensor(numbers)`. It also brings in NumPy memory, which can change."""
    return op.name == "lift_fresh" and args[0].untyped_storage().resizable()


class Recording:
    """One eager call. Two calls with equal `steps` and equal `outside` tensors compute the same function.

    `execute(op, args, kwargs)` runs each operator, so that the caller can translate or check it on the way.
    What the call does to outside tensors and generators is undone at its end.
    """

    def __init__(self, inputs: list[Tensor], execute: Callable[[Operator, tuple, dict], Any] | None = None) -> None:
        self.inputs = inputs
        self.steps: list[Hashable] = []
        self.outside: list[Tensor] = []
        self.changed: dict[Hashable, Mutable] = {}
        self.written: list[np.ndarray] = []
        """What the call left in each tensor of `changed`."""
        self.busy = False
        self._undo: list[Snapshot] = []
        self._execute = execute or (lambda op, args, kwargs: op.call(*args, **kwargs))
        self._slots: dict[Place, int] = {}
        # Nothing is freed until the end, so no address comes to mean two tensors.
        self._alive: list[Tensor] = []
        self._remember(inputs)
        self._own = {place.storage for place in self._slots}

    def run(self, eager: EagerFunction, args: tuple[Any, ...]) -> Outcome:
        try:
            with _FunctionWatcher(self), OperatorMode(self._dispatch):
                outcome = eager.evaluate(args, self.inputs)
            leaves: list[Any] = []
            self.steps += [flatten(outcome.result, leaves), self._describe(leaves), self._describe(outcome.gradients)]
            self.written = [to_numpy(each).copy() for each in self.changed.values() if isinstance(each, Tensor)]
            return outcome
        finally:
            while self._undo:
                self._undo.pop().restore()

    def step(self, op: Operator, args: tuple, kwargs: dict[str, Any]) -> Any:
        self.busy = True
        try:
            return self._step(op, args, kwargs)
        finally:
            self.busy = False

    def _dispatch(self, op: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
        if self.busy:
            return op(*args, **kwargs)
        if op.overloadpacket.__name__ == "_efficientzerotensor":  # It has no memory, so it has no Place.
            op = torch.ops.aten.zeros.default
        return self.step(Operator.of(op), args, kwargs)

    def _step(self, op: Operator, args: tuple, kwargs: dict[str, Any]) -> Any:
        if literal := is_literal(op, args):
            self.steps.append((args[0].shape, args[0].clone().numpy(force=True).tobytes()))
        else:
            self.steps.append((op.call, self._describe(args), self._describe(list(kwargs.items()))))
        for tensor in op.written(args, kwargs):
            if tensor.numel() and (place := Place.of(tensor)).storage not in self._own:
                self._will_change(place, tensor)
        if op.is_random:
            given = [each for each in (*args, *kwargs.values()) if isinstance(each, torch.Generator)]
            generator = given[0] if given else torch.default_generator
            self._will_change(id(generator), generator)
        if op.name in ("set_", "resize_", "resize_as_") or (
            op.is_view and op.name.endswith("_") and self._is_outside(args[0])
        ):
            raise Untraceable(f"changes a tensor's shape or memory ({op.name}); make that change outside")
        storages = set() if literal else {Place.of(each).storage for each in tensors_in([args, kwargs])}
        result = self._execute(op, args, kwargs)
        self._own |= {Place.of(each).storage for each in tensors_in(result)} - storages
        self._remember(result)
        return result

    def _is_outside(self, tensor: Tensor) -> bool:
        return any(tensor is each for each in self.outside)

    def _will_change(self, key: Hashable, item: Mutable) -> None:
        if key not in self.changed:
            self.changed[key] = item
            self._undo.append(Snapshot(item))

    def _remember(self, tree: Any) -> None:
        for tensor in tensors_in(tree):
            self._alive.append(tensor)
            self._slots.setdefault(Place.of(tensor), len(self._slots))

    def _describe(self, item: Any) -> Hashable:
        if isinstance(item, tuple | list):
            return tuple(map(self._describe, item))
        if isinstance(item, np.ndarray | np.generic):
            return item.tobytes()
        if isinstance(item, torch.Generator):
            return "a generator"
        if not isinstance(item, Tensor):
            return repr(item)  # As text, NaN equals itself.
        if not item.numel():
            return item.shape
        place = Place.of(item)
        if place not in self._slots:
            if place.storage in self._own:
                raise Untraceable("reinterprets a tensor's memory")
            self.outside.append(item)
            self._remember(item)
        return self._slots[place], place.layout.shape, place.dtype


class _FunctionWatcher(TorchFunctionMode):
    """Sees the calls that reach a tensor's memory without an operator, and those that are recorded in another form."""

    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self._recording = recording

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if self._recording.busy:
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        if func is sequences.unroll:
            return recurrent.unroll(self._recording.step, *args)
        if name in CELLS and func is getattr(torch, name) and not kwargs:
            return recurrent.layers(self._recording.step, func, *args)
        if name in _ESCAPES:
            raise Untraceable(READS_A_TENSOR.format(f".{name}()"))
        if name == "__set__" and func == Tensor.data.__set__:  # type: ignore[attr-defined]
            raise Untraceable("changes a tensor's `.data`; make that change outside")
        if name == "one_hot":
            return _one_hot(*args, **kwargs)
        if name in ("tensor", "as_tensor") and args:
            if isinstance(args[0], tuple | list) and any(True for _ in tensors_in(args[0])):
                raise Untraceable(f"passes tensors to torch.{name}, which a trace would freeze; use torch.stack")
            if isinstance(args[0], np.ndarray) and args[0].flags.carray and len(args) == 1:
                # Converting inside the trace keeps it reading the array, rather than a copy made just now.
                return torch.from_numpy(args[0]).to(dtype=kwargs.get("dtype"), copy=name == "tensor")
        return func(*args, **kwargs)


def _one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """PyTorch's own reads the indices in Python to check their range."""
    if num_classes < 0:
        raise Untraceable("calls one_hot without `num_classes`, so its shape depends on the data")
    return tensor.new_zeros(*tensor.shape, num_classes).scatter(-1, tensor.unsqueeze(-1), 1)

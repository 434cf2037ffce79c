"""Watches the operators that PyTorch executes, forward and backward, and stops at what a trace cannot hold."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from zoo_core.accel.capture.structure import flatten
from zoo_core.accel.eager import EagerFunction, Outcome

_FASTER_IN_PYTORCH = {"conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"}
_FASTER_IN_PYTORCH |= {"lstm", "gru", "rnn_tanh", "rnn_relu"}
_ESCAPES = ("numpy", "tolist", "__array__", "__dlpack__")
READS_A_TENSOR = "reads a tensor's value in Python ({}), which a trace would freeze; use torch.where for branches"


class Untraceable(BaseException):
    """Abandons a recording. Not an Exception, so that the function being recorded cannot swallow it."""


class Place(NamedTuple):
    """Where a tensor's elements lie. Autograd makes new Python objects for one tensor, so this is its identity."""

    storage: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: Tensor) -> "Place":
        storage = tensor.untyped_storage().data_ptr()
        return cls(storage, int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride(), tensor.dtype)

    def positions(self) -> np.ndarray:
        """The index in the storage of every element."""
        positions = np.array(self.offset)
        for size, stride in zip(self.shape, self.strides, strict=True):
            positions = positions[..., None] + np.arange(size) * stride
        return positions


def tensors_in(tree: Any) -> Iterator[Tensor]:
    if isinstance(tree, Tensor):
        yield tree
    elif isinstance(tree, tuple | list):
        for item in tree:
            yield from tensors_in(item)


def is_literal(name: str, args: tuple) -> bool:
    """Whether the operator brings in `torch.tensor(numbers)`. It also brings in NumPy memory, which can change."""
    return name == "lift_fresh" and args[0].untyped_storage().resizable()


class Recording:
    """One eager call. Two calls with equal `steps` and equal `outside` tensors compute the same function.

    `execute(op, args, kwargs)` runs each operator, so that the caller can translate or check it on the way.
    """

    def __init__(self, inputs: list[Tensor], execute: Callable[[Any, tuple, dict], Any] | None = None) -> None:
        self.inputs = inputs
        self.steps: list[Hashable] = []
        self.outside: list[Tensor] = []
        self.busy = False
        self._execute = execute or (lambda op, args, kwargs: op(*args, **kwargs))
        self._slots: dict[Place, int] = {}
        # Nothing is freed until the end, so no address comes to mean two tensors.
        self._alive: list[Tensor] = []
        self._remember(inputs)
        self._own = {place.storage for place in self._slots}

    def run(self, eager: EagerFunction, args: tuple[Any, ...]) -> Outcome:
        with _FunctionWatcher(self), _OperatorWatcher(self):
            outcome = eager.evaluate(args, self.inputs)
        leaves: list[Any] = []
        self.steps += [flatten(outcome.result, leaves), self._describe(leaves), self._describe(outcome.gradients)]
        return outcome

    def step(self, op: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
        name = op.overloadpacket.__name__
        if name == "_efficientzerotensor":  # It has no memory, so it has no Place.
            return self.step(torch.ops.aten.zeros.default, args, kwargs)
        if torch.Tag.nondeterministic_seeded in op.tags:
            raise Untraceable(f"draws random numbers ({name}); draw them outside and pass them in")
        if literal := is_literal(name, args):
            self.steps.append((args[0].shape, args[0].clone().numpy(force=True).tobytes()))
        else:
            self.steps.append((op, self._describe(args), self._describe(list(kwargs.items()))))
        if _changes_state(op, name, args, self._own):
            raise Untraceable(f"changes a tensor outside itself in place ({name}); make that change outside")
        given = set() if literal else {Place.of(each).storage for each in tensors_in(args)}
        result = self._execute(op, args, kwargs)
        self._own |= {Place.of(each).storage for each in tensors_in(result)} - given
        self._remember(result)
        return result

    def _remember(self, tree: Any) -> None:
        for tensor in tensors_in(tree):
            self._alive.append(tensor)
            self._slots.setdefault(Place.of(tensor), len(self._slots))

    def _describe(self, item: Any) -> Hashable:
        if isinstance(item, tuple | list):
            return tuple(map(self._describe, item))
        if isinstance(item, np.ndarray | np.generic):
            return item.tobytes()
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
        return self._slots[place], place.shape, place.dtype


def _changes_state(op: Any, name: str, args: tuple, own: set[int]) -> bool:
    if name == "native_batch_norm":  # Its schema does not admit that it updates the running statistics.
        return bool(args[5] and args[3] is not None)
    return op._schema.is_mutable and any(
        each.numel() and Place.of(each).storage not in own for each in tensors_in(args[0])
    )


class HeavyLayerWatcher(TorchFunctionMode):
    """Notes a convolution or a recurrent sequence. A function with one is eager by design, whatever else it does."""

    found = ""

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if getattr(func, "__name__", "") in _FASTER_IN_PYTORCH:
            self.found = func.__name__
        return func(*args, **(kwargs or {}))


class _OperatorWatcher(TorchDispatchMode):
    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self._recording = recording

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise the first operator imports torch._dynamo, which takes seconds.

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        self._recording.busy = True
        try:
            return self._recording.step(op, args, kwargs or {})
        finally:
            self._recording.busy = False


class _FunctionWatcher(TorchFunctionMode):
    """Sees the calls that reach a tensor's memory without an operator, and those to stop at before they start."""

    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self._recording = recording

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if self._recording.busy:
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        if name in _FASTER_IN_PYTORCH:
            raise Untraceable(f"contains {name}, which is faster in PyTorch")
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

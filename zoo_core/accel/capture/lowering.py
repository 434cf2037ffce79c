"""Translates PyTorch operators into graph values as they execute."""

from collections import defaultdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo_core.accel.capture.recording import READS_A_TENSOR, Place, Untraceable, is_literal, tensors_in
from zoo_core.accel.eager import to_numpy
from zoo_core.accel.graph import Graph, Value
from zoo_core.accel.operators import RULES, take
from zoo_core.accel.runtime import aligned_empty

_READS = ("_local_scalar_dense", "is_nonzero", "equal", "allclose")
_EMPTY = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")
_SHAPE_ONLY = ("zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full", "zero_", *_EMPTY)


class Lowering:
    """Knows the graph value that each tensor seen so far holds."""

    def __init__(self, inputs: list[Tensor]) -> None:
        self.graph = Graph()
        self.inputs = [aligned_empty(each.shape, to_numpy(each).dtype) for each in inputs]
        self.results: list[Value] = []
        """Every operator's results, in order."""
        self.assertions: list[Value] = []
        """The argument checks of torch.distributions, which must all come out true."""
        self._storages: dict[int, dict[Place, Value]] = defaultdict(dict)
        self._constants: set[Value] = set()
        self._checks: set[Value] = set()
        for tensor, array in zip(inputs, self.inputs, strict=True):
            if array.size:
                self._store(tensor, self.graph.memory(array))

    def value(self, tensor: Any) -> Value:
        """The value of a tensor. One that no operator made is a parameter or a buffer, and is read in place."""
        if not isinstance(tensor, Tensor) or not tensor.numel():
            return self._constant(tensor)
        place = Place.of(tensor)
        known = self._storages[place.storage]
        if place not in known:
            known[place] = self._outside(tensor, place)
        return known[place]

    def execute(self, op: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
        name = op.overloadpacket.__name__
        if name in _SHAPE_ONLY or is_literal(name, args):
            result = op(*args, **kwargs)
            return self._keep(op, result, [self._constant(result.zero_() if name in _EMPTY else result)])
        operands = [self.value(each) for each in tensors_in([args, list(kwargs.values())])]
        if name == "as_strided":
            result = op(*args, **kwargs)
            return self._keep(op, result, [self._restrided(result, args[0])])
        if all(each in self._constants for each in operands):
            result = op(*args, **kwargs)
            return self._keep(op, result, [self._constant(each) for each in tensors_in(result)])
        if name in _READS:
            if operands[0] not in self._checks:
                raise Untraceable(READS_A_TENSOR.format("`if`, .item() or float()"))
            self.assertions.append(operands[0])
            return op(*args, **kwargs)
        rule = RULES.get(name) or RULES.get(name.removesuffix("_"))
        if rule is None or "out" in kwargs:
            raise Untraceable(f"uses the operator {op}, which has no translation")
        arguments, options = self._values(args), {key: self._values(item) for key, item in kwargs.items()}
        result = op(*args, **kwargs)
        values = self._apply(op, rule, result, arguments, options)
        if name == "_is_all_true":
            self._checks.update(values)
        return self._keep(op, result, values)

    def _apply(self, op: Any, rule: Any, result: Any, args: list[Any], kwargs: dict[str, Any]) -> list[Value]:
        parts = [result] if isinstance(result, Tensor) else list(result)
        arrays = [None if part is None else to_numpy(part) for part in parts]
        if not any(array is not None and array.size for array in arrays):
            return [self._constant(part) for part in parts if part is not None]
        try:
            made = rule(arrays[0] if isinstance(result, Tensor) else arrays, *args, **kwargs)
            values = []
            for value, array in zip([made] if isinstance(made, Value) else made, arrays, strict=True):
                if array is not None:
                    values.append(value.cast(array.dtype).expand(array.shape) if array.size else self._constant(array))
        except Exception as error:
            raise Untraceable(f"uses the operator {op} in a form that has no translation ({error})") from error
        return values

    def _values(self, item: Any) -> Any:
        if isinstance(item, tuple | list):
            return [self._values(each) for each in item]
        return self.value(item) if isinstance(item, Tensor) else item

    def _constant(self, tensor: Any) -> Value:
        value = self.graph.constant(to_numpy(tensor))
        self._constants.add(value)
        return value

    def _outside(self, tensor: Tensor, place: Place) -> Value:
        array = to_numpy(tensor)
        if array.flags.c_contiguous:
            return self.graph.memory(array)
        positions = place.positions() - place.offset
        span = np.lib.stride_tricks.as_strided(array, (positions.max() + 1,), (array.itemsize,))
        return take(self.graph.memory(span), positions)

    def _keep(self, op: Any, result: Any, values: list[Value]) -> Any:
        for tensor, value in zip(tensors_in(result), values, strict=True):
            self.results.append(value)
            if value.size:
                if op._schema.is_mutable and torch.Tag.inplace_view not in op.tags:
                    self._update_aliases(Place.of(tensor), value)
                self._store(tensor, value)
        return result

    def _store(self, tensor: Tensor, value: Value) -> None:
        place = Place.of(tensor)
        self._storages[place.storage][place] = value

    def _update_aliases(self, written: Place, value: Value) -> None:
        """Carry an in-place change over to the other views of that memory. Most are never read, and cost nothing."""
        aliases = self._storages[written.storage]
        for place in [place for place in aliases if place != written]:
            indices = _locate(place, written)
            hit = indices >= 0
            if hit.any():
                fresh = take(value, np.maximum(indices, 0))
                aliases[place] = fresh if hit.all() else self.graph.constant(hit).where(fresh, aliases[place])

    def _restrided(self, view: Tensor, base: Tensor) -> Value:
        """Autograd uses `as_strided` for the gradient of a view that was changed in place."""
        indices = _locate(Place.of(view), Place.of(base))
        if (indices < 0).any():
            raise Untraceable("uses as_strided to read beyond a tensor")
        return take(self.value(base), indices)


def _locate(place: Place, within: Place) -> np.ndarray:
    """For each element of one view, its flat index in another view of the same storage, or -1."""
    wanted, held = place.positions(), within.positions()
    indices = np.full(max(wanted.max(initial=0), held.max()) + 1, -1)
    indices[held.ravel()] = np.arange(held.size)
    return indices[wanted]

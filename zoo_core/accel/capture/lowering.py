"""Translates PyTorch operators into graph values as they execute."""

from collections import defaultdict
from typing import Any

import numpy as np
from torch import Tensor

from zoo_core.accel.capture.operators import Operator, Untraceable, map_tensors, tensors_in
from zoo_core.accel.capture.pytorch_calls import call_in_pytorch
from zoo_core.accel.capture.recording import READS_A_TENSOR, Place, is_literal
from zoo_core.accel.codegen.program import aligned_empty
from zoo_core.accel.eager import to_numpy
from zoo_core.accel.ir.graph import INT, Graph, Value
from zoo_core.accel.ir.operators import RULES
from zoo_core.accel.ir.operators.indexing import take_fixed
from zoo_core.accel.ir.primitives import checked

_READS = ("_local_scalar_dense", "is_nonzero", "equal", "allclose")
_EMPTY = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")
_SHAPE_ONLY = ("zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full", "zero_", *_EMPTY)


class Lowering:
    """Knows the graph value that each tensor seen so far holds."""

    def __init__(self, inputs: list[Tensor]) -> None:
        self.graph = Graph()
        self.inputs = [aligned_empty(each.shape, to_numpy(each).dtype) for each in inputs]
        self.results: list[Value] = []
        """Every operator's products, in order."""
        self.effects: list[Value] = []
        """What must run even if nothing reads it: random draws, and the argument checks of torch.distributions."""
        self._storages: dict[int, dict[Place, Value]] = defaultdict(dict)
        self._writes: dict[int, list[tuple[Place, Value]]] = defaultdict(list)
        self._constants: set[Value] = set()
        self._checks: set[Value] = set()
        for tensor, array in zip(inputs, self.inputs, strict=True):
            if array.size:
                self._store(tensor, self.graph.input(array))

    def value(self, tensor: Any) -> Value:
        """The value of a tensor. One that no operator made is a parameter or a buffer, and is read in place."""
        if not isinstance(tensor, Tensor) or not tensor.numel():
            return self._constant(tensor)
        place = Place.of(tensor)
        known = self._storages[place.storage]
        if place not in known:
            known[place] = self.graph.memory(to_numpy(tensor))
            for written, value in self._writes[place.storage]:
                known[place] = _overlaid(place, known[place], written, value)
        return known[place]

    def execute(self, op: Operator, args: tuple, kwargs: dict[str, Any]) -> Any:
        if op.name in _SHAPE_ONLY or is_literal(op, args):
            result = op.call(*args, **kwargs)
            self._keep(
                [result], [self._constant(result.zero_() if op.name in _EMPTY else result)], op.written(args, kwargs)
            )
            return result
        given = list(tensors_in([args, kwargs]))
        operands, places = [self.value(each) for each in given], [Place.of(each) for each in given]
        # as_strided may reach beyond its operand, to memory that is not constant.
        is_constant = all(each in self._constants for each in operands) and not op.is_random and op.name != "as_strided"
        if op.name in _READS and not is_constant:
            if operands[0] not in self._checks:
                raise Untraceable(READS_A_TENSOR.format("`if`, .item() or float()"))
            self.effects.append(checked((~operands[0]).cast(INT), 1).base)
            return op.call(*args, **kwargs)
        result = op.call(*args, **kwargs)
        products = op.products(result, args, kwargs)
        if any(each.is_complex() for each in products):
            raise Untraceable("uses complex numbers")
        if is_constant:
            values = [self._constant(each) for each in products]
        else:
            values = self._translate(op, (args, kwargs), operands, places, result, products)
        if op.name == "_is_all_true":
            self._checks.update(values)
        self._keep(products, values, op.written(args, kwargs))
        return result

    def _translate(
        self,
        op: Operator,
        arguments: Any,
        operands: list[Value],
        places: list[Place],
        result: Any,
        products: list[Tensor],
    ) -> list[Value]:
        rule = RULES.get(op.name) or RULES.get(op.name.removesuffix("_"))
        reason = "it draws random numbers" if op.is_random else "it has no rule"
        # Of the operators whose shape can follow the data, `index` has a rule, and there only a mask makes it so.
        is_irregular = op.shape_follows_data and (not rule or any(each.dtype.kind != "i" for each in operands[1:]))
        if is_irregular or op.name == "_pack_padded_sequence":
            raise Untraceable(f"uses {op.name} in a way whose shape depends on the data; use torch.where")
        if rule and "out" not in arguments[1]:
            remaining = iter(operands)
            try:
                return self._apply(rule, result, products, *map_tensors(lambda _: next(remaining), arguments))
            except NotImplementedError as error:
                reason = f"its rule leaves out {error}"
            except (TypeError, ValueError, IndexError, OverflowError, ZeroDivisionError) as error:
                reason = f"its rule does not cover this form ({error})"
        if op.is_view:
            return [self._restrided(op, each, places[0], operands[0]) for each in products]
        if any(
            not isinstance(each, Tensor | None) for each in (result if isinstance(result, tuple | list) else [result])
        ):
            raise Untraceable(READS_A_TENSOR.format(op.name))
        node, values = call_in_pytorch(self.graph, op, reason, arguments, operands, products)
        if op.is_random or not products:
            self.effects.append(node)
        return [value if value.size else self._constant(each) for value, each in zip(values, products, strict=True)]

    def _apply(self, rule: Any, result: Any, products: list[Tensor], args: list, kwargs: dict[str, Any]) -> list[Value]:
        parts = [result] if isinstance(result, Tensor) else list(result)
        arrays = [None if part is None else to_numpy(part) for part in parts]
        if not any(each.numel() for each in products):
            return [self._constant(each) for each in products]
        made = rule(arrays[0] if isinstance(result, Tensor) else arrays, *args, **kwargs)
        made = [made] if isinstance(made, Value) else made
        made = [value for n, value in enumerate(made) if n >= len(parts) or parts[n] is not None]
        pairs = zip(made, map(to_numpy, products), strict=True)
        return [v.cast(array.dtype).expand(array.shape) if array.size else self._constant(array) for v, array in pairs]

    def _constant(self, tensor: Any) -> Value:
        value = self.graph.constant(to_numpy(tensor))
        self._constants.add(value)
        return value

    def _keep(self, products: list[Tensor], values: list[Value], written: list[Tensor]) -> None:
        for tensor, value in zip(products, values, strict=True):
            self.results.append(value)
            if value.size:
                if any(tensor is each for each in written):
                    self._update_aliases(Place.of(tensor), value)
                self._store(tensor, value)

    def _store(self, tensor: Tensor, value: Value) -> None:
        place = Place.of(tensor)
        self._storages[place.storage][place] = value

    def _update_aliases(self, written: Place, value: Value) -> None:
        """Carry an in-place change over to the other views of that memory. Most are never read, and cost nothing."""
        self._writes[written.storage].append((written, value))
        aliases = self._storages[written.storage]
        for place in [place for place in aliases if place != written]:
            aliases[place] = _overlaid(place, aliases[place], written, value)

    def _restrided(self, op: Operator, view: Tensor, base: Place, value: Value) -> Value:
        """Any view, from where its elements lie. Autograd makes one for the gradient of a view changed in place."""
        if not view.numel():
            return self._constant(view)
        place = Place.of(view)
        if (place.storage, place.dtype) != (base.storage, base.dtype) or (indices := _locate(place, base)).min() < 0:
            raise Untraceable(f"uses {op.name} to read beyond a tensor, or to read it as another dtype")
        return take_fixed(value, indices)


def _overlaid(place: Place, old: Value, written: Place, value: Value) -> Value:
    """What `place` holds once `value` has been written to another view of its storage."""
    if place.dtype != written.dtype:
        raise Untraceable("reinterprets a tensor's memory")
    indices = _locate(place, written)
    hit = indices >= 0
    if not hit.any():
        return old
    fresh = take_fixed(value, np.maximum(indices, 0))
    return fresh if hit.all() else value.graph.constant(hit).where(fresh, old)


def _locate(place: Place, within: Place) -> np.ndarray:
    """For each element of one view, its flat index in another view of the same storage, or -1."""
    wanted, held = place.layout.positions(), within.layout.positions()
    indices = np.full(max(wanted.max(initial=0), held.max(initial=0)) + 1, -1)
    indices[held.ravel()] = np.arange(held.size)
    return indices[wanted]

"""An operator that generated code hands to PyTorch, which works on the program's own memory."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from zoo_core.accel.capture.operators import Operator, map_tensors, tensors_in
from zoo_core.accel.eager import to_numpy
from zoo_core.accel.ir.graph import Graph, Value
from zoo_core.accel.ir.layout import Layout, inverse
from zoo_core.accel.ir.primitives import Foreign, call

_TENSOR = torch.empty(0)  # Marks where the tensors go, so that the recorded ones need not be kept.


def call_in_pytorch(
    graph: Graph,
    op: Operator,
    reason: str,
    arguments: tuple[tuple, dict],
    operands: list[Value],
    products: list[Tensor],
) -> tuple[Value, list[Value]]:
    """The call, and the values of its `products`. `operands` are the values of the tensors in `arguments`.

    Each tensor keeps the memory order that it was recorded in, since speed and random draws both depend on it.
    """
    given, template = list(tensors_in(arguments)), map_tensors(lambda _: _TENSOR, arguments)
    # The graph's values never change, so an operator that works in place gets a copy, in the buffer of its result.
    targets = [next((n for n, product in enumerate(products) if product is each), None) for each in given]
    orders = [_memory_order(each) for each in products]

    def bind(operand_arrays: list[np.ndarray], result_arrays: list[np.ndarray]) -> Callable[[], None]:
        results = [
            torch.from_numpy(a.transpose(inverse(order))) for a, order in zip(result_arrays, orders, strict=True)
        ]
        sources = [torch.from_numpy(each) for each in operand_arrays]
        pairs = list(zip(sources, targets, strict=True))
        copies = [(results[n], source) for source, n in pairs if n is not None and source.numel()]
        tensors = iter([source if n is None else results[n] for source, n in pairs])
        args, kwargs = map_tensors(lambda _: next(tensors), template)

        def run() -> None:
            for copy, source in copies:
                copy.copy_(source)
            for result, found in zip(results, op.products(op.call(*args, **kwargs), args, kwargs), strict=True):
                if found.shape != result.shape:
                    raise RuntimeError(f"the shape of the result of {op.name} depends on the data")
                if found is not result:
                    result.copy_(found)

        return run

    kinds = [
        (tuple(each.shape[axis] for axis in order), to_numpy(each).dtype)
        for each, order in zip(products, orders, strict=True)
    ]
    operands = [_in_order(value, _memory_order(each)) for value, each in zip(operands, given, strict=True)]
    node, values = call(graph, Foreign(op.name, reason, bind, kinds), operands)
    return node, [value.permute(inverse(order)) for value, order in zip(values, orders, strict=True)]


def _memory_order(tensor: Tensor) -> list[int]:
    if tensor.is_contiguous() or 0 in tensor.stride():
        return list(range(tensor.ndim))
    return Layout(tuple(tensor.shape), tensor.stride()).memory_order()


def _in_order(value: Value, order: list[int]) -> Value:
    return value.permute(order).contiguous().permute(inverse(order))

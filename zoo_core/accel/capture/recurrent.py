"""Records a recurrent layer over a whole sequence as one operator, and its gradient as another."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import dropout, linear

from zoo_core.accel.capture.operators import Operator, Untraceable
from zoo_core.accel.ir.operators.recurrent import CELLS

Record = Callable[[Operator, tuple, dict[str, Any]], Any]


def layers(record: Record, original: Any, inputs: Tensor, first: Any, *settings: Any) -> tuple[Tensor, ...]:
    """What `torch.lstm`, `torch.gru` or `torch.rnn_tanh` gives, which `nn.LSTM` and its kin call."""
    if not isinstance(settings[1], bool):
        raise Untraceable("runs a packed sequence, whose shape depends on the data; pad it instead")
    weights, has_biases, depth, rate, training, bidirectional, batch_first = settings
    directions, each = 1 + bidirectional, 4 if has_biases else 2
    if len(weights) != depth * directions * each:  # With projections, it is recorded step by step.
        return original(inputs, first, *settings)
    inputs, first = inputs.transpose(0, 1) if batch_first else inputs, [first] if isinstance(first, Tensor) else first
    never, lasts = torch.zeros(inputs.shape[:2], dtype=torch.bool), []
    for layer in range(depth):
        inputs, outputs = dropout(inputs, rate, training and layer > 0), []
        for backwards in range(directions):
            n = layer * directions + backwards
            own, states = weights[n * each : (n + 1) * each], [state[n] for state in first]
            output, *last = _layer(
                record, original.__name__, inputs.flip(0) if backwards else inputs, states, never, own
            )
            outputs.append(output.flip(0) if backwards else output)
            lasts.append(last)
        inputs = torch.cat(outputs, 2)
    return inputs.transpose(0, 1) if batch_first else inputs, *map(torch.stack, zip(*lasts, strict=True))


def unroll(record: Record, layer: nn.LSTM | nn.GRU, inputs: Tensor, states: Sequence[Tensor], resets: Tensor) -> Tensor:
    """What `sequences.unroll` gives."""
    weights: Any = layer.all_weights[0]
    return _layer(record, layer.mode.lower(), inputs.unflatten(0, resets.shape), states, resets, weights)[0].flatten(
        0, 1
    )


def _layer(
    record: Record, cell: str, inputs: Tensor, states: Sequence[Tensor], resets: Tensor, weights: Sequence[Tensor]
) -> tuple[Tensor, ...]:
    input_weight, weight, *biases = weights
    input_bias, bias = biases or (None, weight.new_zeros(len(weight)))
    projected = linear(inputs, input_weight, input_bias)
    return _Recurrence.apply(record, cell, resets.bool().unsqueeze(2), projected, weight, bias, *states)


def _recur(
    cell: str, resets: Tensor, inputs: Tensor, weight: Tensor, bias: Tensor, *first: Tensor
) -> tuple[Tensor, ...]:
    states, outputs = list(first), []
    for x, reset in zip(inputs.unbind(), resets.unbind(), strict=True):
        states, _ = CELLS[cell].forward(x, linear(states[0], weight, bias), *states)
        outputs.append(states[0])
        states = [state.masked_fill(reset, 0) for state in states]
    return torch.stack(outputs), *states


def _recur_backward(slopes: Sequence[Tensor], cell: str, resets: Tensor, *operands: Tensor) -> tuple[Tensor, ...]:
    """By autograd, so that the gradients written out in the rule are checked against something independent."""
    leaves = [each.detach().requires_grad_() for each in operands]
    with torch.enable_grad():
        # A scalar, since giving autograd the slopes themselves would make it import sympy, which takes a second.
        pairs = zip(_recur(cell, resets, *leaves), slopes, strict=True)
        loss = torch.stack([(each * slope).sum() for each, slope in pairs]).sum()
    return tuple(each.clone(memory_format=torch.contiguous_format) for each in torch.autograd.grad(loss, leaves))


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, record: Record, cell: str, *tensors: Tensor) -> Any:
        ctx.record, ctx.cell = record, cell
        ctx.save_for_backward(*tensors)
        return record(Operator("recurrence", _recur), (cell, *tensors), {})

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *slopes: Tensor) -> Any:
        arguments = (slopes, ctx.cell, *ctx.saved_tensors)
        return None, None, None, *ctx.record(Operator("recurrence_backward", _recur_backward), arguments, {})

"""A recurrent layer over a sequence, as one loop forward and one backward, however long the sequence is."""

from collections.abc import Callable
from typing import Any, NamedTuple

from zoo_core.accel.ir.graph import Value
from zoo_core.accel.ir.operators.products import matmul
from zoo_core.accel.ir.operators.reductions import total
from zoo_core.accel.ir.operators.shapes import concatenate
from zoo_core.accel.ir.operators.table import Out, rule
from zoo_core.accel.ir.primitives import loop, product

Values = list[Value]


class Cell(NamedTuple):
    """`forward(x, r, *states)` gives the next states and what to save, for values and for tensors alike.

    `x` and `r` are the input and the hidden state after their linear layers. `backward(slopes, states, saved)` gives
    the gradients of `x`, of `r`, and of the states by any path other than `r`.
    """

    forward: Callable[..., tuple[list[Any], list[Any]]]
    backward: Callable[[Values, Values, Values], tuple[Value, Value, list[Any]]]
    state_count: int

    def step(self, states: Values, slices: Values, constants: Values) -> tuple[Values, Values]:
        (x, reset), (weight, bias) = slices, constants
        following, saved = self.forward(x, matmul(states[0], weight) + bias, *states)
        return [_cleared(each, reset) for each in following], [following[0], *saved]

    def step_back(self, slopes: Values, slices: Values, constants: Values) -> tuple[Values, Values]:
        output_slope, reset, *rest = slices
        hidden, *others = (_cleared(each, reset) for each in slopes)
        x, r, direct = self.backward(
            [hidden + output_slope, *others], rest[: self.state_count], rest[self.state_count :]
        )
        return [matmul(r, constants[0]) + direct[0], *direct[1:]], [x, r]


def _cleared(state: Value, reset: Value) -> Value:
    return reset.where(state.like(0), state)


def _lstm(x: Any, r: Any, hidden: Any, cell: Any) -> tuple[list[Any], list[Any]]:
    admit, forget, candidate, emit = (x + r).chunk(4, 1)
    admit, forget, candidate, emit = admit.sigmoid(), forget.sigmoid(), candidate.tanh(), emit.sigmoid()
    cell = forget * cell + admit * candidate
    return [emit * cell.tanh(), cell], [admit, forget, candidate, emit, cell.tanh()]


def _lstm_back(slopes: Values, states: Values, saved: Values) -> tuple[Value, Value, list[Any]]:
    admit, forget, candidate, emit, squashed = saved
    cell = slopes[1] + slopes[0] * emit * (1 - squashed * squashed)
    gates = [
        cell * candidate * (1 - admit) * admit,
        cell * states[1] * (1 - forget) * forget,
        cell * admit * (1 - candidate * candidate),
        slopes[0] * squashed * (1 - emit) * emit,
    ]
    return concatenate(gates, 1), concatenate(gates, 1), [0, cell * forget]


def _gru(x: Any, r: Any, hidden: Any) -> tuple[list[Any], list[Any]]:
    (x_reset, x_update, x_new), (r_reset, r_update, r_new) = x.chunk(3, 1), r.chunk(3, 1)
    reset, update = (x_reset + r_reset).sigmoid(), (x_update + r_update).sigmoid()
    new = (x_new + reset * r_new).tanh()
    return [(hidden - new) * update + new], [reset, update, new, r_new]


def _gru_back(slopes: Values, states: Values, saved: Values) -> tuple[Value, Value, list[Any]]:
    reset, update, new, r_new = saved
    to_new = slopes[0] * (1 - update) * (1 - new * new)
    gates = [to_new * r_new * (1 - reset) * reset, slopes[0] * (states[0] - new) * (1 - update) * update]
    return concatenate([*gates, to_new], 1), concatenate([*gates, to_new * reset], 1), [slopes[0] * update]


def _elman(x: Any, r: Any, hidden: Any) -> tuple[list[Any], list[Any]]:
    return [(x + r).tanh()], [(x + r).tanh()]


def _elman_back(slopes: Values, states: Values, saved: Values) -> tuple[Value, Value, list[Any]]:
    slope = slopes[0] * (1 - saved[0] * saved[0])
    return slope, slope, [0]


CELLS = {"lstm": Cell(_lstm, _lstm_back, 2), "gru": Cell(_gru, _gru_back, 1), "rnn_tanh": Cell(_elman, _elman_back, 1)}


def _run(cell: str, resets: Value, inputs: Value, weight: Value, bias: Value, *states: Value) -> tuple[Values, Values]:
    return loop(CELLS[cell].step, states, [inputs, resets], [weight.transpose(), bias])


@rule("recurrence")
def _recurrence(out: list[Out], *arguments: Any) -> Values:
    histories, (outputs, *_) = _run(*arguments)
    return [outputs, *[each.cut(0, range(each.shape[0])[-1:]) for each in histories]]


@rule("recurrence_backward")
def _recurrence_backward(out: list[Out], slopes: Values, *arguments: Any) -> Values:
    cell, resets, inputs, weight = arguments[:4]
    histories, (_, *saved) = _run(*arguments)
    states = [each.cut(0, range(inputs.shape[0])) for each in histories]
    sequences = [slopes[0], resets, *states, *saved]
    backward, (x, r) = loop(CELLS[cell].step_back, slopes[1:], sequences, [weight], reverse=True)
    to_weight = product(r.permute([2, 0, 1]), states[0], depth=2)
    return [x, to_weight, total(r, [0, 1]), *[each.cut(0, range(1)) for each in backward]]

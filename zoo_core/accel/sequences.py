"""A recurrent layer over sequences with episode ends inside."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import handle_torch_function, has_torch_function


def unroll(layer: nn.LSTM | nn.GRU, inputs: Tensor, states: tuple[Tensor, ...], resets: Tensor) -> Tensor:
    """Outputs of one layer for [steps * rows, n] inputs, step-major, from `states`, each [rows, size].

    `resets[t]` clears the states after step t. The fast path compiles this to a loop over the steps. In plain PyTorch,
    rows are cut into episodes and run as one padded batch, which is several times faster there than such a loop.
    """
    if has_torch_function((inputs, resets)):
        return handle_torch_function(unroll, (inputs, resets), layer, inputs, states, resets)
    rows = resets.shape[1]
    place, length, count = _cut_into_episodes(resets.numpy(force=True))
    if count == rows:
        padded = inputs
    else:
        index = torch.from_numpy(place).to(inputs.device)
        padded = inputs.new_zeros(length * count, inputs.shape[1]).index_copy(0, index, inputs)
        states = tuple(torch.cat([each, each.new_zeros(count - rows, each.shape[1])]) for each in states)
    first = tuple(each.unsqueeze(0).contiguous() for each in states)
    outputs = layer(padded.reshape(length, count, -1), first if len(first) > 1 else first[0])[0].flatten(0, 1)
    return outputs if count == rows else outputs.index_select(0, index)


def _cut_into_episodes(resets: np.ndarray) -> tuple[np.ndarray, int, int]:
    """Each step's place in a padded [length, count] batch whose first columns carry on the given rows."""
    steps, rows = resets.shape
    starts = np.concatenate([np.ones((1, rows), bool), resets[:-1]])
    column = np.maximum.accumulate(np.where(starts, starts.cumsum().reshape(steps, rows) - 1, 0))
    time = np.arange(steps)[:, None]
    offset = time - np.maximum.accumulate(np.where(starts, time, 0))
    count = int(starts.sum())
    return (offset * count + column).ravel(), int(offset.max()) + 1, count

"""An LSTM whose state is one tensor, for single steps and for sequences with episode ends inside."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from zoo_core.api import require_memory


class Memory(nn.Module):
    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        require_memory(80 * size * (inputs + size), f"An LSTM of {size:,}", "Lower `recurrent_size`.")
        self.size, self.state_size = size, 2 * size
        self.lstm = nn.LSTM(inputs, size)
        for name, parameter in self.lstm.named_parameters():
            nn.init.zeros_(parameter) if "bias" in name else nn.init.orthogonal_(parameter)

    def forward(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step of every row: the outputs and the next state."""
        hidden, cell = state.chunk(2, 1)
        input_weight, hidden_weight, input_bias, hidden_bias = self.lstm.parameters()
        gates = linear(inputs, input_weight, input_bias) + linear(hidden, hidden_weight, hidden_bias)
        admit, forget, candidate, emit = gates.chunk(4, 1)
        cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
        hidden = emit.sigmoid() * cell.tanh()
        return hidden, torch.cat([hidden, cell], 1)

    def unroll(self, inputs: Tensor, state: Tensor, resets: Tensor) -> Tensor:
        """Outputs for [steps * rows, n] inputs, step-major, from `state`. `resets[t]` clears the state after step t.

        Rows are cut into episodes and run as one padded batch, which is several times faster than a loop over steps.
        """
        rows = resets.shape[1]
        place, length, count = _cut_into_episodes(resets.numpy(force=True))
        if count == rows:
            padded = inputs
        else:
            index = torch.from_numpy(place).to(inputs.device)
            padded = inputs.new_zeros(length * count, inputs.shape[1]).index_copy(0, index, inputs)
            state = torch.cat([state, state.new_zeros(count - rows, self.state_size)])
        hidden, cell = (half.contiguous() for half in state.unsqueeze(0).chunk(2, 2))
        outputs = self.lstm(padded.reshape(length, count, -1), (hidden, cell))[0].flatten(0, 1)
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

"""An LSTM whose state is one tensor, for single steps and for sequences with episode ends inside."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from zoo_core.accel.sequences import unroll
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
        """Outputs for [steps * rows, n] inputs, step-major, from `state`. `resets[t]` clears the state after step t."""
        return unroll(self.lstm, inputs, state.chunk(2, 1), resets)

"""An LSTM or a GRU whose state is one tensor, for single steps and for sequences with episode ends inside."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from zoo_core.accel.sequences import unroll
from zoo_core.api import require_memory, unknown


class Memory(nn.Module):
    """An LSTM, or with `cell="gru"` a GRU. Call it for one step, or `unroll` it over sequences."""

    def __init__(self, inputs: int, size: int, cell: str = "lstm") -> None:
        super().__init__()
        if cell not in ("lstm", "gru"):
            raise unknown("memory", cell, ("lstm", "gru"))
        require_memory(80 * size * (inputs + size), f"A recurrent layer of {size:,}", "Lower `recurrent_size`.")
        self.size, self.cell = size, cell
        if cell == "gru":
            self.gru, self.state_size = nn.GRU(inputs, size), size
        else:
            self.lstm, self.state_size = nn.LSTM(inputs, size), 2 * size
        for name, parameter in self.named_parameters():
            nn.init.zeros_(parameter) if "bias" in name else nn.init.orthogonal_(parameter)

    def forward(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step of every row: the outputs and the next state."""
        if self.cell == "gru":
            hidden = self._gru_step(inputs, state)
            return hidden, hidden
        hidden, cell = state.chunk(2, 1)
        input_weight, hidden_weight, input_bias, hidden_bias = self.lstm.parameters()
        gates = linear(inputs, input_weight, input_bias) + linear(hidden, hidden_weight, hidden_bias)
        admit, forget, candidate, emit = gates.chunk(4, 1)
        cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
        hidden = emit.sigmoid() * cell.tanh()
        return hidden, torch.cat([hidden, cell], 1)

    def unroll(self, inputs: Tensor, state: Tensor, resets: Tensor) -> Tensor:
        """Outputs for [steps * rows, n] inputs, step-major, from `state`. `resets[t]` clears the state after step t."""
        if self.cell == "gru":
            return unroll(self.gru, inputs, (state,), resets)
        return unroll(self.lstm, inputs, state.chunk(2, 1), resets)

    def _gru_step(self, inputs: Tensor, hidden: Tensor) -> Tensor:
        input_weight, hidden_weight, input_bias, hidden_bias = self.gru.parameters()
        new = linear(inputs, input_weight, input_bias).chunk(3, 1)
        old = linear(hidden, hidden_weight, hidden_bias).chunk(3, 1)
        reset, keep = (new[0] + old[0]).sigmoid(), (new[1] + old[1]).sigmoid()
        candidate = (new[2] + reset * old[2]).tanh()
        return candidate + keep * (hidden - candidate)

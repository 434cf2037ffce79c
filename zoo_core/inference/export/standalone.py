"""A policy together with the encoding of its observations and the decoding of its actions, as one PyTorch module."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from zoo_core.api import Policy
from zoo_core.envs.actions import ActionCodec, Choices, Reals
from zoo_core.envs.observations import Leaf, ObservationCodec
from zoo_core.envs.spaces import KeyPath, leaves
from zoo_core.envs.wrappers import MASK

STATE, NEXT_STATE = "state", "next_state"


class Standalone(nn.Module):
    """Takes a tensor for each of `input_names` and gives one for each of `output_names`, all with a batch axis."""

    def __init__(self, policy: Policy, observations: ObservationCodec, actions: ActionCodec) -> None:
        super().__init__()
        self.policy, self.observations, self.actions = policy, observations, actions
        self.encoders = nn.ModuleList(_Encode(leaf) for leaf in observations.leaves)
        self.decoders = nn.ModuleList(_Decode(leaf, actions.columns[leaf]) for leaf in actions.leaves)
        self.input_names = [_name("observation", leaf.path) for leaf in observations.leaves]
        self.output_names = [_name("action", path) for path, _ in leaves(actions.space, "action")]
        if actions.layout.masked:
            self.input_names.append(MASK)
        if policy.state_size:
            self.input_names.append(STATE)
            self.output_names.append(NEXT_STATE)

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        layout, named = self.observations.layout, dict(zip(self.input_names, inputs, strict=True))
        parts = [encode(values) for encode, values in zip(self.encoders, inputs, strict=False)]
        observations: Any = parts[0]
        if len(parts) > 1 and layout.dtype == "float32":
            observations = torch.cat([part.flatten(1) for part in parts], 1)
        elif len(parts) > 1:  # ONNX cannot pack floats as bytes, so these go in already split
            observations = {part.name: values for part, values in zip(layout.parts, parts, strict=True)}
        state = named[STATE] if STATE in named else torch.zeros(inputs[0].shape[0], 0)
        rows, state = self.policy(observations, named.get(MASK), state, None)
        return *(decode(rows) for decode in self.decoders), *([state] if STATE in named else [])


def _name(stem: str, path: KeyPath) -> str:
    return ".".join([stem, *map(str, path)])


class _Encode(nn.Module):
    """`Leaf.write` for a batch."""

    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        self.leaf = leaf
        if leaf.one_hot:
            self.owners = nn.Buffer(torch.from_numpy(np.repeat(np.arange(len(leaf.sizes)), leaf.sizes)))
            values = np.arange(leaf.part.size) + np.repeat(leaf.first - leaf.offsets, leaf.sizes)
            self.values = nn.Buffer(torch.from_numpy(values))

    def forward(self, batch: Tensor) -> Tensor:
        leaf = self.leaf
        if leaf.one_hot:
            return (batch.long().reshape(-1, len(leaf.sizes)).index_select(1, self.owners) == self.values).float()
        batch = (batch.long() - leaf.origin if leaf.origin else batch).to(getattr(torch, leaf.part.dtype))
        return (batch.movedim(-1, -3) if leaf.channels_last else batch).reshape(-1, *leaf.part.shape)


class _Decode(nn.Module):
    """`Choices.decode` or `Reals.decode`. Reals stay in float32 unless the space is wider: many runtimes lack more."""

    def __init__(self, leaf: Choices | Reals, columns: slice) -> None:
        super().__init__()
        self.columns, self.shape = columns, tuple(map(int, leaf.space.shape))
        self.dtype = torch.from_numpy(np.zeros(0, leaf.space.dtype)).dtype
        self.discrete = isinstance(leaf, Choices)
        if isinstance(leaf, Choices):
            self.first = nn.Buffer(torch.tensor(leaf.first))
            return
        working = torch.promote_types(self.dtype, torch.float32)
        self.scale, self.centre, self.low, self.high = (
            nn.Buffer(torch.tensor(values, dtype=working)) for values in (leaf.scale, leaf.centre, leaf.low, leaf.high)
        )

    def forward(self, rows: Tensor) -> Tensor:
        columns = rows[:, self.columns]
        if self.discrete:
            values = columns.long() + self.first
        else:
            values = (columns.to(self.scale.dtype) * self.scale + self.centre).maximum(self.low).minimum(self.high)
        return values.to(self.dtype).reshape(-1, *self.shape)

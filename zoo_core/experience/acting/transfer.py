"""What travels between the driver and a worker that collects whole rollouts: weights, steps and environment state."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from zoo_core.api import InputError, Policy, Rollout

# What a step began with is nearly always what the step before led to, so only the exceptions travel.
_FOLLOWS = {"observations": "successors", "states": "successor_states"}
_ALIGNMENT = 64


def weights_as_bytes(policy: Policy) -> np.ndarray:
    arrays = [tensor.numpy(force=True).reshape(-1).view(np.uint8) for tensor in _tensors(policy) if tensor.numel()]
    return np.concatenate([np.empty(0, np.uint8), *arrays])


def weight_offsets(policy: Policy) -> list[int]:
    """How far each tensor starts from an aligned address, on which PyTorch's rounding depends."""
    return [tensor.data_ptr() % _ALIGNMENT for tensor in _tensors(policy)]


class WeightReceiver:
    """Puts the driver's weights into a worker's policy, laid out as they are in the driver."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._arrays: list[np.ndarray] = []

    def take(self, weights: np.ndarray, offsets: Sequence[int]) -> None:
        if not self._arrays:
            pairs = zip(_tensors(self._policy), offsets, strict=True)
            self._arrays = [_realigned(tensor, offset) for tensor, offset in pairs if tensor.numel()]
        start = 0
        for array in self._arrays:
            array[...] = weights[start : (start := start + array.nbytes)].view(array.dtype).reshape(array.shape)


def _tensors(policy: Policy) -> list[torch.Tensor]:
    return [*policy.parameters(), *policy.buffers()]


def _realigned(tensor: torch.Tensor, offset: int) -> np.ndarray:
    room = tensor.new_empty(tensor.numel() + _ALIGNMENT)
    tensor.data = room.as_strided(tensor.shape, torch.empty_like(tensor).stride(), offset // tensor.element_size())
    return tensor.detach().numpy()


def pack(rollout: Rollout) -> dict[str, Any]:
    fields = dict(vars(rollout))
    for name, source in _FOLLOWS.items():
        if fields[name].size:
            differs = np.ones(rollout.rewards.shape, bool)
            unequal = fields[name][1:].view(np.uint8) != fields[source][:-1].view(np.uint8)
            differs[1:] = unequal.any(axis=tuple(range(2, unequal.ndim)))
            fields[name] = differs, fields[name][differs]
    return fields


def unpack(packed: Mapping[str, Any], first_row: int) -> Rollout:
    """The rollout, with its episodes' rows counted from `first_row`."""
    fields = dict(packed)
    for name, source in _FOLLOWS.items():
        if isinstance(fields[name], tuple):
            differs, exceptions = fields[name]
            fields[name] = whole = np.empty_like(fields[source])
            whole[1:], whole[differs] = fields[source][:-1], exceptions
    fields["episodes"] = [episode._replace(row=episode.row + first_row) for episode in fields["episodes"]]
    return Rollout(**fields)


def join_env_states(states: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Those of the workers' shares, in the form that one process saves wherever that is possible."""
    if all(state.keys() == {"copies"} for state in states):
        return {"copies": [each for state in states for each in state["copies"]]}
    if all(state.keys() == {"tick", "envs"} for state in states):
        envs = [join_env_states(own) for own in zip(*(state["envs"] for state in states), strict=True)]
        if all("copies" in each for each in envs):
            # A share that has seen a budget spent may have skipped idle ticks, as the others will.
            return {"tick": min(state["tick"] for state in states), "envs": envs}
    return {"shares": list(states)}


def split_env_state(state: Mapping[str, Any], copies: Sequence[slice]) -> list[Any]:
    if "copies" in state and len(state["copies"]) != copies[-1].stop:
        raise InputError(
            f"The checkpoint holds {len(state['copies'])} environment copies, and this run has {copies[-1].stop}. "
            "Resume with the `num_envs` that the run began with, or begin a new run with --init-from."
        )
    if "memories" in state:  # of the opponents in all copies together, as format 1 kept them

        def part(memory: np.ndarray, share: slice) -> np.ndarray:
            places = len(memory) // len(state["copies"])
            return memory[share.start * places : share.stop * places]

        return [
            {"copies": state["copies"][share], "memories": [part(each, share) for each in state["memories"]]}
            for share in copies
        ]
    if "copies" in state:
        return [{"copies": state["copies"][share]} for share in copies]
    if "envs" in state:
        envs = zip(*(split_env_state(each, copies) for each in state["envs"]), strict=True)
        return [{"tick": state["tick"], "envs": list(own)} for own in envs]
    if len(shares := state.get("shares", [state])) != len(copies):
        raise InputError(f"These environments were saved in {len(shares)} batches. Resume with as many workers.")
    return list(shares)

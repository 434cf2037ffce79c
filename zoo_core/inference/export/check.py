"""Compares an exported model with the policy, which gets its inputs through the same codecs as in training."""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box

from zoo_core.api import RunError
from zoo_core.envs.actions import Reals
from zoo_core.envs.observations import Leaf
from zoo_core.envs.spaces import choices_of
from zoo_core.envs.wrappers import MASK
from zoo_core.inference.export.standalone import NEXT_STATE, STATE, Standalone
from zoo_core.nets import Normalizer

_BATCHES = (1, 2, 29)
_STEPS = 8
_TOLERANCE = 1e-3
"""Of half a real action's range, or of a value of the state."""
_TIES = 1
"""Rounding may tip a choice between two options that are all but equal, so this many may differ."""
_TYPICAL_BOUND = 10.0


def check_model(session: Any, module: Standalone) -> int:
    """Raise unless the model acts as the policy does; gives the number of observations tried."""
    rng, other_choices = np.random.default_rng(1), 0
    scales = [np.maximum(leaf.scale, 1e-6) if isinstance(leaf, Reals) else None for leaf in module.actions.leaves]
    for rows in _BATCHES:
        state = np.zeros((rows, module.policy.state_size), np.float32)
        for _ in range(_STEPS):
            inputs = random_inputs(module, rng, rows) | ({STATE: state} if state.size else {})
            expected, state = _act(module, inputs, state)
            try:
                found = dict(zip(module.output_names, session.run(module.output_names, inputs), strict=True))
            except Exception as error:
                raise _mismatch(f"fails on a batch of {rows} ({error})") from error
            for name, wanted, scale in zip(module.output_names, expected, scales, strict=False):
                if found[name].shape != wanted.shape:
                    raise _mismatch(f"gives {name} the shape {found[name].shape} and not {wanted.shape}")
                if scale is None:
                    other_choices += int((found[name] != wanted).sum())
                else:
                    _compare(name, found[name].reshape(rows, -1), wanted.reshape(rows, -1), scale)
            if state.size:
                _compare(NEXT_STATE, found[NEXT_STATE], state, 1.0)
    if other_choices > _TIES:
        raise _mismatch(f"makes {other_choices} choices that the policy does not")
    return sum(_BATCHES) * _STEPS


def random_inputs(module: Standalone, rng: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
    """A batch for each input. Real values lie where the policy's normaliser has seen them, so they are not clipped."""
    normalizer = next((part for part in module.policy.modules() if isinstance(part, Normalizer)), None)
    inputs, start = {}, 0
    for name, leaf in zip(module.input_names, module.observations.leaves, strict=False):
        values = _sample(leaf, rng, rows)
        if normalizer is not None and normalizer.enabled and leaf.part.dtype == "float32":
            columns = slice(start, start := start + leaf.part.size)
            if not (leaf.part.categorical or leaf.part.is_image):
                shift, scale = normalizer.shift[columns].numpy(), normalizer.scale[columns].numpy()
                values = shift + rng.standard_normal((rows, leaf.part.size)) / scale
        inputs[name] = values.reshape(rows, *leaf.space.shape).astype(leaf.space.dtype)
    layout = module.actions.layout
    if layout.masked:
        allowed = [
            (rng.random((rows, n)) < 0.5) | (np.arange(n) == rng.integers(n, size=(rows, 1))) for n in layout.choices
        ]
        inputs[MASK] = np.concatenate(allowed, 1)
    if module.policy.state_size:
        inputs[STATE] = np.zeros((rows, module.policy.state_size), np.float32)
    return inputs


def _sample(leaf: Leaf, rng: np.random.Generator, rows: int) -> np.ndarray:
    if not isinstance(leaf.space, Box) or leaf.part.read_as == "tokens" or leaf.part.dtype == "uint8":
        first, sizes = choices_of(leaf.space)
        sizes = np.minimum(sizes, 2 * int(leaf.part.peak) + 1) if leaf.part.read_as == "grid" else sizes
        return first + rng.integers(sizes, size=(rows, len(sizes)))
    low, high = leaf.space.low.astype(np.float64).ravel(), leaf.space.high.astype(np.float64).ravel()
    centre = np.clip(0, low, high)
    low, high = np.maximum(low, centre - _TYPICAL_BOUND), np.minimum(high, centre + _TYPICAL_BOUND)
    return rng.uniform(low, high, (rows, len(low)))


@torch.no_grad()
def _act(module: Standalone, inputs: dict[str, np.ndarray], state: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """The policy's action for each leaf, and its next state."""
    observations, actions = module.observations, module.actions
    batch = np.zeros((len(state), *observations.layout.shape), observations.layout.dtype)
    write = observations.writer(batch)
    for row in range(len(batch)):
        nested: dict[Any, Any] = {}
        for name, leaf in zip(module.input_names, observations.leaves, strict=False):
            *parents, last = (None, *leaf.path)
            level = nested
            for key in parents:
                level = level.setdefault(key, {})
            level[last] = inputs[name][row]
        write(row, nested[None])
    masks = torch.from_numpy(inputs[MASK]) if MASK in inputs else None
    rows, next_state = module.policy(torch.from_numpy(batch), masks, torch.from_numpy(state), None)
    return [leaf.decode(rows.numpy()[:, actions.columns[leaf]]) for leaf in actions.leaves], next_state.numpy()


def _compare(name: str, found: np.ndarray, wanted: np.ndarray, scale: Any) -> None:
    difference = np.abs(found.astype(np.float64) - wanted)
    rounding = 4 * np.finfo(wanted.dtype).eps * np.abs(wanted)
    if not (difference <= _TOLERANCE * scale + rounding).all():
        raise _mismatch(f"differs from the policy by up to {difference.max():.3g} in {name}")


def _mismatch(what: str) -> RunError:
    return RunError(
        f"The exported model {what}, so it was not written. The policy's forward() must depend only on its inputs "
        "and its weights, and those must be finite."
    )

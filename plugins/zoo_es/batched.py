"""Many sets of weights for one policy, acting in one call."""

import contextlib
import copy
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import nn

from zoo_core.api import ActionLayout
from zoo_core.nets import Normalizer
from zoo_es.kernels import dense_layer
from zoo_es.policy import EvolvedPolicy

_ACTIVATIONS: dict[type, Callable[[np.ndarray], np.ndarray]] = {
    nn.Tanh: np.tanh,
    nn.ReLU: lambda x: np.maximum(x, 0),
    nn.ELU: lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0)),
    nn.SiLU: lambda x: x * (1 + np.tanh(x / 2)) / 2,
}


class BatchedPolicy:
    """A row's action depends on its own weights and inputs alone, to the last bit, whatever the batch.

    Dense networks run in one kernel a layer. Any other runs through PyTorch, member by member.
    """

    def __init__(self, policy: EvolvedPolicy) -> None:
        self.policy = copy.deepcopy(policy).cpu()
        self.shift, self.scale = self.policy.normalizer.shift.numpy(), self.policy.normalizer.scale.numpy()
        self._layers = _dense_layers(self.policy)
        self._inputs = sum(part.size for part in policy.spaces.observation.parts)
        self._normalized = policy.normalizer.enabled

    def normalize_by(self, shift: np.ndarray, scale: np.ndarray) -> None:
        """Take over the statistics of the policy that learns."""
        self.shift[:], self.scale[:] = shift, scale

    def act(
        self,
        weights: np.ndarray,
        members: np.ndarray,
        observations: np.ndarray,
        masks: np.ndarray | None = None,
        noise: np.ndarray | None = None,
    ) -> np.ndarray:
        """The actions of `EvolvedPolicy.forward`, where row r has the float32 vector `weights[members[r]]`."""
        outputs = (self._dense if self._layers else self._one_by_one)(weights, members, observations)
        if noise is not None:
            outputs += self.policy.action_noise * noise
        return _choose(self.policy.spaces.action, outputs, masks)

    def _dense(self, weights: np.ndarray, members: np.ndarray, values: np.ndarray) -> np.ndarray:
        if self._normalized:
            values = np.minimum(np.maximum((values - self.shift) * self.scale, -Normalizer.CLIP), Normalizer.CLIP)
        elif values.dtype == np.uint8:
            values = (values[:, : self._inputs].astype(np.float32) - 128) / 128
        for start, width, activation in self._layers:
            values = dense_layer(weights, members, start, width, values)
            if activation is not None:
                values = activation(values)
        return values

    def _one_by_one(self, weights: np.ndarray, members: np.ndarray, observations: np.ndarray) -> np.ndarray:
        outputs = np.empty((len(members), self.policy.head.out_features), np.float32)
        with one_thread(), torch.no_grad():
            for row, member in enumerate(members):
                self.policy.set_vector(weights[member])
                outputs[row] = self.policy.outputs(torch.tensor(observations[row : row + 1])).numpy()[0]
        return outputs


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """As in a worker process, since the count changes PyTorch's rounding."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _dense_layers(policy: EvolvedPolicy) -> list[tuple[int, int, Callable[[np.ndarray], np.ndarray] | None]]:
    """Each layer's place in the weight vector, width and activation; nothing if the kernel cannot run the policy."""
    if not policy.is_dense or len({part.dtype for part in policy.spaces.observation.parts}) > 1:
        return []
    modules: list[nn.Module | None] = [*policy.torso.encoder.children(), policy.head, None]
    layers, start = [], 0
    for layer, activation in zip(modules[::2], modules[1::2], strict=True):
        if not isinstance(layer, nn.Linear) or (activation is not None and type(activation) not in _ACTIVATIONS):
            return []
        layers.append((start, layer.out_features, _ACTIVATIONS.get(type(activation))))
        start += layer.out_features * (layer.in_features + 1)
    return layers


def _choose(layout: ActionLayout, outputs: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
    if not layout.choices:
        return outputs
    preferences = outputs if masks is None else np.where(masks, outputs[:, : layout.options], -np.inf)
    if layout.width == 1:
        return preferences.argmax(1, keepdims=True)
    actions, start = np.empty((len(outputs), layout.width), layout.dtype), 0
    for column, size in enumerate(layout.choices):
        actions[:, column] = preferences[:, start : start + size].argmax(1)
        start += size
    if layout.continuous:
        actions[:, len(layout.choices) :] = outputs[:, start:]
    return actions

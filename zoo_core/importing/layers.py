"""Pairs off the layers of an SB3 model with those of our policy, and rewrites their weights to compute the same."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from zoo_core.api import InputError, Policy, SB3Mapping
from zoo_core.envs.actions import Reals
from zoo_core.envs.observations import Leaf
from zoo_core.envs.source import Source
from zoo_core.importing.archive import Model, Statistics
from zoo_core.nets import Normalizer


class Layer(NamedTuple):
    name: str
    weight: Tensor
    bias: Tensor


class Network(NamedTuple):
    """One of SB3's networks, from the observation to its outputs."""

    cnns: Mapping[str, Sequence[Layer]]
    """For each image, its convolutions and the dense layer that ends them."""
    dense: Sequence[Layer]

    @property
    def widths(self) -> list[int]:
        features = [len(layers[-1].bias) for layers in self.cnns.values()][:1]
        return [*features, *(len(layer.bias) for layer in self.dense[:-1])]


def unsupported(model: Model, what: str) -> InputError:
    return InputError(
        f"{model.path} has {what}. Only the standard MlpPolicy, CnnPolicy and MultiInputPolicy can be imported."
    )


def find_network(model: Model, modules: str) -> Network:
    layers = [layer for prefix in modules.split() for layer in _layers_under(model, prefix)]
    cnns = {}
    for name in model.observations:
        own = "features_extractor." if list(model.observations) == ["observation"] else f".extractors.{name}."
        if found := [layer for layer in layers if own in layer.name]:
            if [layer.weight.ndim for layer in found] != [4, 4, 4, 2]:
                raise unsupported(model, "a features extractor of its own")
            cnns[name] = found
    dense = [layer for layer in layers if "features_extractor." not in layer.name]
    if not dense or any(layer.weight.ndim != 2 for layer in dense):
        raise unsupported(model, f"no plain dense layers in {modules.split()[-1]}")
    return Network(cnns, dense)


def count_critics(model: Model, modules: str) -> int:
    return next(n for n in itertools.count() if not _layers_under(model, modules.split()[-1].format(n=n)))


def _layers_under(model: Model, prefix: str) -> list[Layer]:
    if "+" in prefix:
        parts = [layer for own in prefix.split("+") for layer in _layers_under(model, own)]
        if len(parts) != prefix.count("+") + 1:
            return []
        return [Layer(prefix, torch.cat([part.weight for part in parts]), torch.cat([part.bias for part in parts]))]
    names = [name.removesuffix("weight") for name in model.tensors if name.endswith(".weight")]
    own = [name for name in names if name.startswith(f"{prefix}.")]
    if any(f"{name}bias" not in model.tensors for name in own):
        raise unsupported(model, "a layer with no bias")
    return [Layer(name, model.tensors[f"{name}weight"], model.tensors[f"{name}bias"]) for name in own]


def _with_two_options(layer: Layer) -> Layer:
    """SB3 has one logit for each flag, which is a choice between 0 and that logit."""
    weight, bias = (torch.stack([torch.zeros_like(own), own], 1).flatten(0, 1) for own in layer[1:])
    return Layer(layer.name, weight, bias)


def _with_options_first(layer: Layer, options: int) -> Layer:
    weight, bias = (own.unflatten(0, (-1, options)).transpose(0, 1).flatten(0, 1) for own in layer[1:])
    return Layer(layer.name, weight, bias)


class Transfer:
    """Fills `policy`, which was built for `source`, so that it computes what `model` does."""

    def __init__(self, model: Model, statistics: Statistics | None, source: Source, policy: Policy) -> None:
        self._model, self._statistics, self._source, self._policy = model, statistics, source, policy
        self._leaves = {leaf.part.name: leaf for leaf in source.observations.leaves}

    @torch.no_grad()
    def run(self, mapping: SB3Mapping) -> None:
        model, own = self._model, self._policy.state_dict()
        self._fill_normalizer()
        for number, (ours, theirs) in enumerate(mapping.networks.items()):
            for n in itertools.count() if "{n}" in ours else [0]:
                if (targets := self._our_layers(ours.format(n=n))) is None:
                    break
                # With fewer critics there than here, they are repeated, which keeps their minimum.
                modules = theirs.format(n=n % max(1, count_critics(model, theirs)) if "{n}" in ours else 0)
                layers = list(self._rewritten(find_network(model, modules)))
                if number == 0 and mapping.options_last:
                    layers[-1] = _with_options_first(layers[-1], self._source.actions.layout.options)
                if number == 0 and model.actions.kind == "MultiBinary":
                    layers[-1] = _with_two_options(layers[-1])
                if [layer.weight.shape for layer in layers] != [target.weight.shape for target in targets]:
                    raise unsupported(model, f"layers in {modules.split()[-1]} that ours cannot match")
                for target, layer in zip(targets, layers, strict=True):
                    target.weight.copy_(layer.weight)
                    target.bias.copy_(layer.bias)
                if number == 0:
                    head = targets[-1]
        copied = {
            ours: own[ours].copy_(model.tensors[theirs])
            for ours, theirs in mapping.tensors.items()
            if ours in own and theirs in model.tensors and own[ours].shape == model.tensors[theirs].shape
        }
        leaf = self._source.actions.leaves[0]
        if isinstance(leaf, Reals) and "log_std" in model.tensors:
            # A policy that does not squash its actions gives them in the environment's units, and ours in [-1, 1].
            scale, centre = torch.tensor(np.where(leaf.scale, leaf.scale, 1)), torch.tensor(leaf.centre)
            head.weight.div_(scale[:, None])
            head.bias.sub_(centre).div_(scale)
            for name in copied:
                if mapping.tensors[name] == "log_std":
                    own[name].sub_(scale.log())

    def _our_layers(self, paths: str) -> list[Any] | None:
        """None if the policy has no such module."""
        layers = []
        for path in paths.split():
            module: Any = self._policy
            try:
                for step in path.split("."):
                    module = module[int(step)] if step.lstrip("-").isdigit() else getattr(module, step)
            except IndexError:
                return None
            layers += [each for each in module.modules() if isinstance(each, nn.Linear | nn.Conv2d)]
        return layers

    def _rewritten(self, network: Network) -> Iterator[Layer]:
        """Its layers in our order, for our form of the observations."""
        spaces, widths = self._model.observations, {}
        for name in spaces:
            widths[name] = len(network.cnns[name][-1].bias) if name in network.cnns else self._leaves[name].part.size
        first, *rest = network.dense
        if (extra := first.weight.shape[1] - sum(widths.values())) not in (0, self._source.actions.layout.continuous):
            raise unsupported(self._model, "a first layer that does not fit its observations")
        *blocks, for_actions = first.weight.split([*widths.values(), extra], 1)
        columns = dict(zip(widths, blocks, strict=True))
        for name, leaf in self._leaves.items():
            if name in network.cnns:
                yield from self._rewritten_cnn(network.cnns[name], leaf)
                continue
            if spaces[name].is_image:
                columns[name] = self._for_flat_image(columns[name], leaf, spaces[name].shape)
            if self._statistics and name in self._statistics.moments:
                columns[name] = columns[name] * self._clip_ratio
        yield first._replace(weight=torch.cat([*(columns[name] for name in self._leaves), for_actions], 1))
        yield from rest

    def _rewritten_cnn(self, layers: Sequence[Layer], leaf: Leaf) -> Iterator[Layer]:
        first, *middle, dense = layers
        weight = first.weight * self._pixel_scale(leaf)
        if leaf.part.dtype == "uint8":  # ours get (byte - 128) / 128
            yield Layer(first.name, 128 * weight, first.bias + 128 * weight.double().sum((1, 2, 3)).float())
        else:
            yield first._replace(weight=weight * leaf.part.peak)
        yield from middle
        channels = len(middle[-1].bias)  # ours flatten with the channels last
        yield dense._replace(weight=dense.weight.unflatten(1, (channels, -1)).transpose(1, 2).flatten(1))

    def _for_flat_image(self, weight: Tensor, leaf: Leaf, shape: tuple[int, ...]) -> Tensor:
        if (own := leaf.space.shape)[-2:] != shape[1:]:  # the environment has the channels last
            weight = weight.unflatten(1, (-1, own[-1], math.prod(shape[1:]))).transpose(2, 3).flatten(1)
        return weight * self._pixel_scale(leaf)

    def _pixel_scale(self, leaf: Leaf) -> float:
        scaled = self._model.policy_kwargs.get("normalize_images", True)
        return 1 / 255 if scaled and self._model.observations[leaf.part.name].is_image else 1.0

    @property
    def _clip_ratio(self) -> float:
        """Ours always clips at the same size, so inputs are scaled to meet it and the first layer scales them back."""
        assert self._statistics is not None
        return min(self._statistics.clip, 1e4) / Normalizer.CLIP

    def _fill_normalizer(self) -> None:
        if not self._statistics or not self._statistics.moments:
            return
        moments, columns = self._statistics.moments, []
        count = next(iter(moments.values()))[0]
        for name, leaf in self._leaves.items():
            if name in moments:
                mean, variance = (np.ravel(values) for values in moments[name][1:])
                variance = (variance + self._statistics.epsilon) * self._clip_ratio**2
                repeats = leaf.part.size // len(mean)  # frames that were stacked after normalising
                columns.append(np.tile([mean, variance], repeats))
            elif leaf.part.dtype == "float32":
                columns.append(np.repeat([[0.0], [1.0]], leaf.part.size, 1))
        mean, variance = torch.from_numpy(np.concatenate(columns, 1))
        for normalizer in (module for module in self._policy.modules() if isinstance(module, Normalizer)):
            normalizer.statistics.copy_(torch.stack([torch.full_like(mean, count), mean, variance * count]))
            normalizer.shift.copy_(mean)
            normalizer.scale.copy_(variance.rsqrt())

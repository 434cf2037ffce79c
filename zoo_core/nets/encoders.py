"""The built-in encoders. Each is a function of the observation layout and the network settings."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from zoo_core.api import InputError, NetworkConfig, ObservationLayout, Part, require_memory

Convs = Sequence[tuple[int, int, int]]
NATURE_CONVS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
SMALL_CONVS = ((16, 8, 4), (32, 4, 2))
_ACTIVATIONS = {
    "tanh": nn.Tanh,
    "relu": nn.ReLU,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "leaky-relu": nn.LeakyReLU,
}
_MOTION_GAIN = 8.0
_BYTES_A_WEIGHT = 20  # the weight, its gradient, two moments and a snapshot


def linear(inputs: int, outputs: int, gain: float = math.sqrt(2)) -> nn.Linear:
    """A dense layer with orthogonal weights and zero biases."""
    require_memory(inputs * outputs * _BYTES_A_WEIGHT, f"A layer of {inputs:,} by {outputs:,}", "Lower `hidden`.")
    layer = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


class Dense(nn.Sequential):
    """Dense layers on all parts laid end to end."""

    def __init__(self, inputs: int, widths: Sequence[int], activation: str) -> None:
        super().__init__()
        for width in widths:
            self.extend([linear(inputs, width), _ACTIVATIONS[activation]()])
            inputs = width
        self.size = inputs

    def forward(self, inputs: Tensor | dict[str, Tensor]) -> Tensor:
        if isinstance(inputs, dict):
            inputs = torch.cat([part.flatten(1) for part in inputs.values()], 1)
        return super().forward(inputs.flatten(1))


class Convolutions(nn.Module):
    """Convolutions in channels-last memory, which is much faster on a CPU, then dense layers."""

    def __init__(self, part: Part, convs: Convs, widths: Sequence[int], activation: str) -> None:
        super().__init__()
        channels, height, width = part.shape
        self.layers = nn.Sequential()
        for filters, kernel, stride in convs:
            if kernel > min(height, width):
                raise InputError(
                    f"The convolutions {[list(conv) for conv in convs]} do not fit an image of {part.shape[1]} by "
                    f"{part.shape[2]}. Use smaller kernels or strides in `convs`, or encoder=auto."
                )
            require_memory(channels * filters * kernel**2 * _BYTES_A_WEIGHT, "A convolution", "Lower `convs`.")
            layer = nn.Conv2d(channels, filters, kernel, stride)
            nn.init.orthogonal_(layer.weight, math.sqrt(2))
            nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
            self.layers.extend([layer, nn.ReLU(inplace=True)])
            channels, height, width = filters, (height - kernel) // stride + 1, (width - kernel) // stride + 1
        self.layers.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.dense = Dense(channels * height * width, widths, activation)
        self.size = self.dense.size

    def forward(self, images: Tensor) -> Tensor:
        return self.dense(self.layers(images).permute(0, 2, 3, 1))  # flattening in memory order needs no copy


class MotionFilter(nn.Conv2d):
    """A first convolution that is blind to plain background and stresses what changes between stacked frames.

    A small moving object is otherwise lost beside a large still picture. Filtering the kernels costs nothing for each
    image, unlike filtering the frames.
    """

    def __init__(self, plain: nn.Conv2d, frames: int) -> None:
        super().__init__(plain.in_channels, plain.out_channels, plain.kernel_size[0], plain.stride[0])
        self.weight, self.bias, self.frames = plain.weight, plain.bias, frames

    def forward(self, images: Tensor) -> Tensor:
        kernels = self.weight.unflatten(1, (self.frames, -1))
        still = kernels.mean(1, keepdim=True)
        kernels = _MOTION_GAIN * (kernels - still) + (still - still.mean((3, 4), keepdim=True))
        return nn.functional.conv2d(images, kernels.flatten(1, 2), self.bias, self.stride)


class PerPart(nn.Module):
    """An encoder for each part, and one layer that mixes what they find."""

    def __init__(
        self, encoders: Sequence[Dense | Convolutions], activation: str, widths: Sequence[int] | None = None
    ) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(encoders)
        sizes = [encoder.size for encoder in encoders]
        self.join = Dense(sum(sizes), [max(sizes)] if widths is None else widths, activation)

    def forward(self, parts: Tensor | dict[str, Tensor]) -> Tensor:
        pairs = zip(self.encoders, parts.values() if isinstance(parts, dict) else [parts], strict=True)
        return self.join(torch.cat([encoder(part) for encoder, part in pairs], 1))


class ChannelNorm(nn.LayerNorm):
    """Layer normalisation over the channels of each pixel."""

    def forward(self, images: Tensor) -> Tensor:
        return super().forward(images.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def insert_layer_norms(encoder: nn.Module) -> None:
    """In a built-in encoder, whose sequences are pairs of a layer and its activation."""
    for layers in [module for module in encoder.modules() if isinstance(module, nn.Sequential)]:
        for index, layer in list(enumerate(layers))[-2::-2]:
            if isinstance(layer, nn.Conv2d):
                layers[index + 1] = nn.ReLU()  # in place, it would write through a view
                layers.insert(index + 1, ChannelNorm(layer.out_channels).eval())
            elif isinstance(layer, nn.Linear):
                layers.insert(index + 1, nn.LayerNorm(layer.out_features).eval())


def mlp(layout: ObservationLayout, config: NetworkConfig) -> nn.Module:
    widths = (256, 256) if config.hidden is None else config.hidden
    return Dense(sum(part.size for part in layout.parts), widths, config.activation or "relu")


def auto(layout: ObservationLayout, config: NetworkConfig) -> nn.Module:
    return _with_images(layout, config, None, 256) if layout.has_images else mlp(layout, config)


def nature_cnn(layout: ObservationLayout, config: NetworkConfig) -> nn.Module:
    return _with_images(layout, config, NATURE_CONVS, 512)


def small_cnn(layout: ObservationLayout, config: NetworkConfig) -> nn.Module:
    return _with_images(layout, config, SMALL_CONVS, 256)


def motion_cnn(layout: ObservationLayout, config: NetworkConfig) -> nn.Module:
    encoder = _with_images(layout, config, None, 128)
    if layout.frames == 1 or not isinstance(encoder, Convolutions):
        raise InputError("The encoder 'motion-cnn' needs stacked frames of one image. Add frame-stack to --preprocess.")
    encoder.layers[0] = MotionFilter(encoder.layers[0], layout.frames)  # type: ignore[arg-type]
    return encoder


def sb3_cnn(layout: ObservationLayout, config: NetworkConfig) -> nn.Module:
    """The first width is that of each image's features, which end in a ReLU. Vectors join them unchanged."""
    if not layout.has_images:
        raise InputError("The encoder 'sb3-cnn' needs an image, and there is none. Use encoder=auto.")
    features, *widths = config.hidden or (512,)
    encoders = [
        Convolutions(part, config.convs or NATURE_CONVS, [features], "relu")
        if part.is_image
        else Dense(part.size, [], "relu")
        for part in layout.parts
    ]
    return PerPart(encoders, config.activation or "relu", widths)


def _with_images(layout: ObservationLayout, config: NetworkConfig, convs: Convs | None, width: int) -> nn.Module:
    if not layout.has_images:
        raise InputError(f"The encoder {config.encoder!r} needs an image, and there is none. Use encoder=auto.")
    widths, activation = (width,) if config.hidden is None else config.hidden, config.activation or "relu"
    encoders = [
        Convolutions(part, config.convs or convs or _convs_for(part), widths, activation)
        if part.is_image
        else Dense(part.size, [64], activation)
        for part in layout.parts
    ]
    return encoders[0] if len(encoders) == 1 else PerPart(encoders, activation)


def _convs_for(part: Part) -> Convs:
    side = min(part.shape[1:])
    if side >= 40:
        return SMALL_CONVS
    return ((16, 4, 2), (32, 3, 2)) if side >= 16 else ((16, 3, 1), (32, 3, 1))

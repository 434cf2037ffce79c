"""Layers for the tests of the fast path: a way to make each, and the shape of its input."""

import torch
import torch.nn.functional as F
from torch import nn

from eager_twin import compare


class Applied(nn.Module):
    def __init__(self, function, *modules):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(modules)

    def forward(self, x):
        return self.function(x, *self.parts)


def attention(**options):
    return Applied(lambda x: F.scaled_dot_product_attention(x, x.flip(2), x * x, **options))


def transformer(**options):
    return nn.TransformerEncoderLayer(8, 2, 12, dropout=0, batch_first=True, **options)


SOME_ROWS_MASKED = torch.tensor([[1, 0, 1], [0, 0, 0], [0, 1, 1]], dtype=torch.bool)
PADDING = torch.tensor([[0, 0, 1], [0, 0, 0]], dtype=torch.bool)
IMAGES = (2, 3, 7, 9)
LAYERS = {
    "conv1d": (lambda: nn.Conv1d(3, 5, 3, 2, 1), (2, 3, 11)),
    "conv2d": (lambda: nn.Sequential(nn.Conv2d(3, 18, 3), nn.ReLU(inplace=True), nn.Conv2d(18, 4, 4, 2)), IMAGES),
    "conv2d channels-last": (lambda: nn.Conv2d(3, 16, 3, 2).to(memory_format=torch.channels_last), IMAGES),
    "conv3d": (lambda: nn.Conv3d(2, 3, 2, (1, 2, 1), 1), (1, 2, 3, 4, 5)),
    "transposed conv2d": (lambda: nn.ConvTranspose2d(3, 4, 3, 2, 1, 1), IMAGES),
    "max pool": (lambda: nn.MaxPool2d(2), IMAGES),
    "padded max pool": (lambda: nn.MaxPool2d(3, 2, 1, ceil_mode=True, return_indices=True), IMAGES),
    "max pool 1d": (lambda: nn.MaxPool1d(2, 1, dilation=2), (2, 3, 11)),
    "average pool": (lambda: nn.AvgPool2d((2, 3), 1), IMAGES),
    "padded average pool": (lambda: nn.AvgPool2d(4, 2, 1, ceil_mode=True), IMAGES),
    "average pool of the inside": (lambda: nn.AvgPool1d(3, 2, 1, count_include_pad=False), (2, 3, 11)),
    "adaptive average pool": (lambda: nn.AdaptiveAvgPool2d((3, 4)), IMAGES),
    "adaptive max pool": (lambda: nn.AdaptiveMaxPool2d((3, 4)), IMAGES),
    "batch norm": (lambda: nn.BatchNorm2d(3), IMAGES),
    "frozen batch norm": (lambda: nn.BatchNorm1d(5).eval(), (4, 5)),
    "instance norm": (lambda: nn.InstanceNorm2d(3, affine=True), IMAGES),
    "group norm": (lambda: nn.GroupNorm(2, 6), (3, 6, 5)),
    "lstm": (lambda: nn.LSTM(3, 5), (6, 2, 3)),
    "deep lstm": (lambda: nn.LSTM(3, 17, 2, batch_first=True, bidirectional=True), (2, 4, 3)),
    "gru": (lambda: nn.GRU(3, 5, 2, bias=False), (6, 2, 3)),
    "gru of one step and no batch": (lambda: nn.GRU(3, 4), (1, 3)),
    "rnn": (lambda: nn.RNN(3, 5), (6, 2, 3)),
    "attention": (attention, (2, 2, 3, 4)),
    "causal attention": (lambda: attention(is_causal=True, scale=0.7), (1, 2, 19, 4)),
    "masked attention": (lambda: attention(attn_mask=SOME_ROWS_MASKED), (2, 2, 3, 4)),
    "attention without heads": (lambda: attention(attn_mask=SOME_ROWS_MASKED), (2, 3, 4)),
    "transformer": (transformer, (2, 3, 8)),
    "padded transformer": (
        lambda: Applied(lambda x, layer: layer(x, src_key_padding_mask=PADDING), transformer(activation="gelu").eval()),
        (2, 3, 8),
    ),
}


def compare_layer(make, shape, seed=0):
    layer = make()
    return compare(layer, [shape], seed, ("small",) * 3, module=layer)

"""Acting in evaluation mode, for networks that learn in training mode."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

_RANDOM = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout, nn.FeatureAlphaDropout, nn.RReLU)


def modal_layers(network: nn.Module) -> list[nn.Module]:
    """Those that keep batch statistics or draw at random in training mode. Without any, no switch is needed."""
    return [each for each in network.modules() if isinstance(each, _RANDOM) or hasattr(each, "running_mean")]


@contextmanager
def evaluation_mode(network: nn.Module) -> Iterator[None]:
    """Afterwards each module has the mode that it had, which `train()` would not give."""
    training = [each for each in network.modules() if each.training]
    try:
        for each in training:
            each.training = False
        yield
    finally:
        for each in training:
            each.training = True

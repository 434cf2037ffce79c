"""Target networks: slow copies that keep a bootstrapped target from chasing the network that it trains."""

import copy
from typing import TypeVar

from torch import nn

from zoo_core.accel import FlatParameters
from zoo_core.accel.bursts import burst_step

Network = TypeVar("Network", bound=nn.Module)


def target_network(online: Network) -> tuple[Network, FlatParameters]:
    """A copy of `online` to call and to name in `saved`, and its parameters, which the two updates take."""
    target = copy.deepcopy(online)
    return target, FlatParameters(target.parameters())


@burst_step
def polyak_update(target: FlatParameters, online: FlatParameters, tau: float) -> None:
    """The soft update of Lillicrap et al. 2016: move the fraction `tau` of the way to the online parameters."""
    target.blend_from(online, tau)


@burst_step
def hard_update(target: FlatParameters, online: FlatParameters) -> None:
    """The periodic copy of Mnih et al. 2015."""
    target.copy_from(online)

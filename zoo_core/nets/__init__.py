"""Building blocks for policies: encoders, distributions, critics, target networks, normalisers and optimisers."""

from typing import TYPE_CHECKING

from zoo_core.lazy import lazy_names

if TYPE_CHECKING:
    from zoo_core.nets.actor_critic import ActorCritic
    from zoo_core.nets.critics import TwinCritics
    from zoo_core.nets.distributions import ActionDistribution, ActionHead
    from zoo_core.nets.encoders import linear
    from zoo_core.nets.memory import Memory
    from zoo_core.nets.normalizer import Moments, Normalizer
    from zoo_core.nets.optimizer import Adam, Optimizer, new_optimizer
    from zoo_core.nets.optimizer_config import OptimizerConfig
    from zoo_core.nets.targets import hard_update, polyak_update, target_network
    from zoo_core.nets.torso import Torso

__all__ = [
    "ActionDistribution",
    "ActionHead",
    "ActorCritic",
    "Adam",
    "Memory",
    "Moments",
    "Normalizer",
    "Optimizer",
    "OptimizerConfig",
    "Torso",
    "TwinCritics",
    "hard_update",
    "linear",
    "new_optimizer",
    "polyak_update",
    "target_network",
]

# A config imports from here, and describing an algorithm should not wait for PyTorch.
_NAMES = {
    "actor_critic": ("ActorCritic",),
    "critics": ("TwinCritics",),
    "distributions": ("ActionDistribution", "ActionHead"),
    "encoders": ("linear",),
    "memory": ("Memory",),
    "normalizer": ("Moments", "Normalizer"),
    "optimizer": ("Adam", "Optimizer", "new_optimizer"),
    "optimizer_config": ("OptimizerConfig",),
    "targets": ("hard_update", "polyak_update", "target_network"),
    "torso": ("Torso",),
}
__getattr__ = lazy_names(__name__, {name: home for home, names in _NAMES.items() for name in names})

"""Building blocks for policies: encoders, distributions, critics, target networks, normalisers and optimisers."""

from zoo_core.nets.actor_critic import ActorCritic
from zoo_core.nets.critics import TwinCritics
from zoo_core.nets.distributions import ActionDistribution, ActionHead
from zoo_core.nets.encoders import linear
from zoo_core.nets.memory import Memory
from zoo_core.nets.normalizer import Moments, Normalizer
from zoo_core.nets.optimizer import SGD, Adam, AdamW, Optimizer, OptimizerConfig, RMSprop, new_optimizer
from zoo_core.nets.targets import hard_update, polyak_update, target_network
from zoo_core.nets.torso import Torso

__all__ = [
    "SGD",
    "ActionDistribution",
    "ActionHead",
    "ActorCritic",
    "Adam",
    "AdamW",
    "Memory",
    "Moments",
    "Normalizer",
    "Optimizer",
    "OptimizerConfig",
    "RMSprop",
    "Torso",
    "TwinCritics",
    "hard_update",
    "linear",
    "new_optimizer",
    "polyak_update",
    "target_network",
]

"""Building blocks for policies: encoders, distributions, critics, target networks, normalisers and the optimiser."""

from zoo_core.nets.actor_critic import ActorCritic
from zoo_core.nets.critics import TwinCritics
from zoo_core.nets.distributions import ActionDistribution, ActionHead
from zoo_core.nets.encoders import linear
from zoo_core.nets.memory import Memory
from zoo_core.nets.normalizer import Moments, Normalizer
from zoo_core.nets.optimizer import Adam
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
    "Torso",
    "TwinCritics",
    "hard_update",
    "linear",
    "polyak_update",
    "target_network",
]

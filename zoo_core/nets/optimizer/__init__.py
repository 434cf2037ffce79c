"""Optimisers over flat buffers."""

from zoo_core.nets.optimizer.base import Optimizer
from zoo_core.nets.optimizer.choice import new_optimizer
from zoo_core.nets.optimizer.compiled import SGD, Adam, AdamW, RMSprop

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "new_optimizer"]

"""Optimisers over flat buffers, and the settings that choose among them."""

from zoo_core.nets.optimizer.base import Optimizer
from zoo_core.nets.optimizer.choice import OptimizerConfig, new_optimizer
from zoo_core.nets.optimizer.compiled import SGD, Adam, AdamW, RMSprop

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "OptimizerConfig", "RMSprop", "new_optimizer"]

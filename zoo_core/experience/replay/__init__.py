"""The replay buffer and its pieces: preallocated arrays, with numba kernels that work on them."""

from zoo_core.experience.replay.buffer import Replay, ReplayBatch, SequenceBatch
from zoo_core.experience.replay.n_step import NStepWindows
from zoo_core.experience.replay.storage import TransitionStorage
from zoo_core.experience.replay.sum_tree import SumTree

__all__ = ["NStepWindows", "Replay", "ReplayBatch", "SequenceBatch", "SumTree", "TransitionStorage"]

"""Gathering experience and turning it into targets: collectors, returns, replay and the off-policy loop."""

from typing import TYPE_CHECKING

from zoo_core.lazy import lazy_names

if TYPE_CHECKING:
    from zoo_core.experience.acting.episodes import EpisodePlayer
    from zoo_core.experience.asynchronous.collector import AsyncCollector
    from zoo_core.experience.asynchronous.config import AsyncConfig
    from zoo_core.experience.asynchronous.rollout import AsyncRollout
    from zoo_core.experience.collector import LocalCollector
    from zoo_core.experience.dataset import Dataset
    from zoo_core.experience.exploration import Exploration
    from zoo_core.experience.noise_config import NoiseConfig
    from zoo_core.experience.off_policy import OffPolicyLoop
    from zoo_core.experience.replay import NStepWindows, Replay, ReplayBatch, SequenceBatch, SumTree, TransitionStorage
    from zoo_core.experience.replay_config import OffPolicyConfig, ReplayConfig
    from zoo_core.experience.returns import RewardScaler, generalized_advantages, in_blocks, successor_values, vtrace
    from zoo_core.experience.samples import flatten_steps, sample_weights, weighted_mean

__all__ = [
    "AsyncCollector",
    "AsyncConfig",
    "AsyncRollout",
    "Dataset",
    "EpisodePlayer",
    "Exploration",
    "LocalCollector",
    "NStepWindows",
    "NoiseConfig",
    "OffPolicyConfig",
    "OffPolicyLoop",
    "Replay",
    "ReplayBatch",
    "ReplayConfig",
    "RewardScaler",
    "SequenceBatch",
    "SumTree",
    "TransitionStorage",
    "flatten_steps",
    "generalized_advantages",
    "in_blocks",
    "sample_weights",
    "successor_values",
    "vtrace",
    "weighted_mean",
]

# An algorithm without replay should not wait for its kernels, nor a worker that only runs machine code for PyTorch.
_NAMES = {
    "collector": ("LocalCollector",),
    "dataset": ("Dataset",),
    "acting.episodes": ("EpisodePlayer",),
    "asynchronous.collector": ("AsyncCollector",),
    "asynchronous.config": ("AsyncConfig",),
    "asynchronous.rollout": ("AsyncRollout",),
    "exploration": ("Exploration",),
    "noise_config": ("NoiseConfig",),
    "off_policy": ("OffPolicyLoop",),
    "replay": ("NStepWindows", "Replay", "ReplayBatch", "SequenceBatch", "SumTree", "TransitionStorage"),
    "replay_config": ("OffPolicyConfig", "ReplayConfig"),
    "returns": ("RewardScaler", "generalized_advantages", "in_blocks", "successor_values", "vtrace"),
    "samples": ("flatten_steps", "sample_weights", "weighted_mean"),
}
__getattr__ = lazy_names(__name__, {name: home for home, names in _NAMES.items() for name in names})

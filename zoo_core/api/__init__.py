"""Everything that a plugin implements or receives. Importing this loads no torch, NumPy or Gymnasium."""

from typing import TYPE_CHECKING

from zoo_core.api.callbacks import Callback, RunControl
from zoo_core.api.config import ActorCriticConfig, Config, MemoryUse, NetworkConfig, ParallelWork
from zoo_core.api.envs import (
    LEARNING_BOUNDARY,
    EnvAccess,
    EnvCall,
    EnvFactory,
    EnvRequest,
    EnvSource,
    Episode,
    Preprocessor,
    VectorEnv,
)
from zoo_core.api.errors import InputError, RunError, ZooError, require_memory, unknown
from zoo_core.api.executors import Executor, Published, Workers
from zoo_core.api.hooks import API_VERSION, hookimpl
from zoo_core.api.layouts import ActionLayout, Extra, ObservationLayout, Part, Spaces
from zoo_core.api.observers import Observer, RunInfo
from zoo_core.api.rollout import Collector, Rollout
from zoo_core.api.sb3 import SB3Mapping
from zoo_core.api.specs import (
    AlgorithmSpec,
    CallbackSpec,
    EncoderSpec,
    EnvFactorySpec,
    EnvPackageSpec,
    ExecutorSpec,
    ObserverSpec,
    PreprocessorSpec,
    Supports,
)
from zoo_core.api.state import Stateful
from zoo_core.api.trainer import Context, Report, Trainer, WorldInfo
from zoo_core.lazy import lazy_names

if TYPE_CHECKING:
    from zoo_core.api.policy import Policy

__all__ = [
    "API_VERSION",
    "LEARNING_BOUNDARY",
    "ActionLayout",
    "ActorCriticConfig",
    "AlgorithmSpec",
    "Callback",
    "CallbackSpec",
    "Collector",
    "Config",
    "Context",
    "EncoderSpec",
    "EnvAccess",
    "EnvCall",
    "EnvFactory",
    "EnvFactorySpec",
    "EnvPackageSpec",
    "EnvRequest",
    "EnvSource",
    "Episode",
    "Executor",
    "ExecutorSpec",
    "Extra",
    "InputError",
    "MemoryUse",
    "NetworkConfig",
    "ObservationLayout",
    "Observer",
    "ObserverSpec",
    "ParallelWork",
    "Part",
    "Policy",
    "Preprocessor",
    "PreprocessorSpec",
    "Published",
    "Report",
    "Rollout",
    "RunControl",
    "RunError",
    "RunInfo",
    "SB3Mapping",
    "Spaces",
    "Stateful",
    "Supports",
    "Trainer",
    "VectorEnv",
    "Workers",
    "WorldInfo",
    "ZooError",
    "hookimpl",
    "require_memory",
    "unknown",
]

__getattr__ = lazy_names(__name__, {"Policy": "policy"})  # the one interface that needs torch

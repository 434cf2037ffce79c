"""Train, evaluate and deploy reinforcement-learning agents. Each name imports its modules when it is first used."""

import os
from typing import TYPE_CHECKING

from zoo_core.lazy import lazy_names

# ONNX Runtime reads this when it is imported, and workers inherit it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# PyTorch's threads otherwise spin for milliseconds after each call, on the cores that the environments' workers need.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")

if TYPE_CHECKING:
    from zoo_core.datasets.arrays import create_dataset
    from zoo_core.envs.compiled.env import CompiledEnv
    from zoo_core.importing.importer import import_sb3
    from zoo_core.inference.agent import Agent, load_policy
    from zoo_core.inference.evaluation import Evaluation
    from zoo_core.inference.export.onnx_model import Export, export
    from zoo_core.inference.playing import evaluate
    from zoo_core.inference.recording import Recording, record
    from zoo_core.inference.trajectories import Trajectory
    from zoo_core.training.launch import resume, train
    from zoo_core.training.monitoring.history import plot, read_metrics
    from zoo_core.training.monitoring.monitor import RunResult
    from zoo_core.training.signals import Interrupted

__all__ = [
    "Agent",
    "CompiledEnv",
    "Evaluation",
    "Export",
    "Interrupted",
    "Recording",
    "RunResult",
    "Trajectory",
    "create_dataset",
    "evaluate",
    "export",
    "import_sb3",
    "load_policy",
    "plot",
    "read_metrics",
    "record",
    "resume",
    "train",
]

_HOMES = {
    "Agent": "inference.agent",
    "CompiledEnv": "envs.compiled.env",
    "Evaluation": "inference.evaluation",
    "Export": "inference.export.onnx_model",
    "Interrupted": "training.signals",
    "Recording": "inference.recording",
    "RunResult": "training.monitoring.monitor",
    "Trajectory": "inference.trajectories",
    "create_dataset": "datasets.arrays",
    "evaluate": "inference.playing",
    "export": "inference.export.onnx_model",
    "import_sb3": "importing.importer",
    "load_policy": "inference.agent",
    "plot": "training.monitoring.history",
    "read_metrics": "training.monitoring.history",
    "record": "inference.recording",
    "resume": "training.launch",
    "train": "training.launch",
}
__getattr__ = lazy_names(__name__, _HOMES)

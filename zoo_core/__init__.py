"""A plugin-based zoo of reinforcement-learning algorithms. The heavy modules load on first use."""

import os
from typing import TYPE_CHECKING

from zoo_core.lazy import lazy_names

# ONNX Runtime reads this when it is imported, and workers inherit it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# PyTorch's threads otherwise spin for milliseconds after each call, on the cores that the environments' workers need.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")

if TYPE_CHECKING:
    from zoo_core.runs.agent import Agent, load_policy
    from zoo_core.runs.evaluation import Evaluation
    from zoo_core.runs.exporting import Export, export
    from zoo_core.runs.launch import resume, train
    from zoo_core.runs.monitor import RunResult
    from zoo_core.runs.playing import evaluate
    from zoo_core.runs.signals import Interrupted

__all__ = [
    "Agent",
    "Evaluation",
    "Export",
    "Interrupted",
    "RunResult",
    "evaluate",
    "export",
    "load_policy",
    "resume",
    "train",
]

_HOMES = {
    "Agent": "runs.agent",
    "Evaluation": "runs.evaluation",
    "Export": "runs.exporting",
    "Interrupted": "runs.signals",
    "RunResult": "runs.monitor",
    "evaluate": "runs.playing",
    "export": "runs.exporting",
    "load_policy": "runs.agent",
    "resume": "runs.launch",
    "train": "runs.launch",
}
__getattr__ = lazy_names(__name__, _HOMES)

"""A plugin-based zoo of reinforcement-learning algorithms. The heavy modules load on first use."""

import importlib
import os
from typing import TYPE_CHECKING, Any

# ONNX Runtime reads this when it is imported, and workers inherit it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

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
    "Agent": "agent",
    "Evaluation": "evaluation",
    "Export": "exporting",
    "Interrupted": "signals",
    "RunResult": "monitor",
    "evaluate": "playing",
    "export": "exporting",
    "load_policy": "agent",
    "resume": "launch",
    "train": "launch",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"zoo_core.runs.{_HOMES[name]}"), name)

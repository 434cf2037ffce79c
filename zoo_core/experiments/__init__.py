"""Experiments from spec files, and reports on them. The heavy modules load on first use."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from zoo_core.experiments.experiment import ExperimentResult, run_experiment
    from zoo_core.experiments.reporting import ReportResult, report

__all__ = ["ExperimentResult", "ReportResult", "report", "run_experiment"]

_HOMES = {
    "ExperimentResult": "experiment",
    "ReportResult": "reporting",
    "report": "reporting",
    "run_experiment": "experiment",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)

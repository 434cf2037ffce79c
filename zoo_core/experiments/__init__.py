"""Experiments from spec files, and reports on them."""

from typing import TYPE_CHECKING

from zoo_core.lazy import lazy_names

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
__getattr__ = lazy_names(__name__, _HOMES)

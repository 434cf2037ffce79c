"""The MLflow observer. MLflow's own environment variables say which store and which experiment it writes to."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from zoo_core.api import RunInfo
from zoo_core.api.errors import import_extra
from zoo_core.training.observers.tracking import PROJECT, Outcome, Tracker, flat_settings

_STATUS = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}
_LONGEST_NAME, _LONGEST_VALUE = 250, 6000


class MLflow(Tracker):
    def __init__(self) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")  # read on import
        self._mlflow = import_extra("mlflow", extra="mlflow", purpose="The mlflow observer")
        self._client = self._mlflow.MlflowClient()

    def open(self, run: RunInfo, identity: str) -> int:
        client, entities = self._client, self._mlflow.entities
        experiment = os.environ.get("MLFLOW_EXPERIMENT_ID") or self._experiment_id()
        found = client.search_runs([experiment], f"tags.zoo_run = '{_name(identity)}'")
        tracked = found[0] if found else client.create_run(experiment, None, {"zoo_run": identity}, run.directory.name)
        self._id, first = tracked.info.run_id, tracked.data.params
        client.update_run(self._id, "RUNNING")
        settings = {_name(key): str(value)[:_LONGEST_VALUE] for key, value in flat_settings(run).items()}
        new = [entities.Param(key, value) for key, value in settings.items() if key not in first]
        # A parameter can never change, so a resume's changes are tags.
        changed = [
            entities.RunTag(tag, value)
            for key, value in settings.items()
            if (tag := _name(f"now.{key}")) in tracked.data.tags or first.get(key, value) != value
        ]
        client.log_batch(self._id, params=new, tags=changed, synchronous=True)
        return max((point.step for point in client.get_metric_history(self._id, "time/seconds")), default=-1)

    def send(self, step: int, metrics: Mapping[str, float]) -> None:
        now = int(1000 * time.time())
        points = [self._mlflow.entities.Metric(_name(tag), value, now, step) for tag, value in metrics.items()]
        self._client.log_batch(self._id, metrics=points)

    def finish(self, files: Sequence[Path], outcome: Outcome) -> None:
        try:
            for file in files:
                self._client.log_artifact(self._id, str(file))
        finally:
            self._client.set_terminated(self._id, _STATUS[outcome])

    def _experiment_id(self) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or PROJECT
        if self._client.get_experiment_by_name(name) is None:
            try:
                return self._client.create_experiment(name)
            except self._mlflow.MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another run of an experiment was quicker
                    raise
        return self._client.get_experiment_by_name(name).experiment_id


def _name(text: str) -> str:
    """MLflow refuses other characters, and names that are not plain paths."""
    parts = re.sub(r"[^\w./ -]", "_", text)[:_LONGEST_NAME].split("/")
    return "/".join(part if part.strip(".") else "_" for part in parts)

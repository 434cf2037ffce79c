"""The Weights & Biases observer. W&B's own environment variables choose the project, and online or offline."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from zoo_core.api import RunInfo
from zoo_core.api.errors import import_extra
from zoo_core.training.observers.tracking import PROJECT, Outcome, Tracker, flat_settings

_EXIT_CODES = {"finished": 0, "failed": 1, "stopped": 255}
_LAST_STEP = "zoo-last-step"


class WandB(Tracker):
    def __init__(self) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # its telemetry
        self._wandb = import_extra("wandb", extra="wandb", purpose="The wandb observer")

    def open(self, run: RunInfo, identity: str) -> int:
        self._tracked = tracked = self._wandb.init(
            project=os.environ.get("WANDB_PROJECT") or PROJECT,
            name=os.environ.get("WANDB_NAME") or run.directory.name,
            id=identity,
            resume="allow",
            reinit="create_new",
            settings=self._wandb.Settings(console="off"),
        )
        tracked.config.update(flat_settings(run), allow_val_change=True)
        self._folder = Path(tracked.dir).parent
        if not tracked.offline:
            return tracked.step - 1
        # Offline, each session has a folder of its own, and W&B does not know what the earlier ones hold.
        earlier = self._folder.parent.glob(f"*-{identity}/{_LAST_STEP}")
        return max((int(file.read_text() or -1) for file in earlier), default=-1)

    def send(self, step: int, metrics: Mapping[str, float]) -> None:
        self._tracked.log(dict(metrics), step=step, commit=True)
        if self._tracked.offline:
            (self._folder / _LAST_STEP).write_text(str(step))

    def finish(self, files: Sequence[Path], outcome: Outcome) -> None:
        try:
            artifact = self._wandb.Artifact(f"policy-{self._tracked.id}", type="model")
            for file in files:
                artifact.add_file(str(file))
            if files:
                self._tracked.log_artifact(artifact)
        finally:
            self._tracked.finish(_EXIT_CODES[outcome])

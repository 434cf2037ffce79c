"""The TensorBoard observer."""

import io
import json
import time
from collections.abc import Mapping
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary

from zoo_core.api import Observer, RunInfo
from zoo_core.training.observers.event_files import framed, hyperparameters

_HYPERPARAMETERS = ("algorithm", "env", "env_args", "seed", "steps", "preset", "preprocess")


class TensorBoard(Observer):
    """Writes each event as it comes, with no thread, so a killed run loses none."""

    def start(self, run: RunInfo) -> None:
        # Readers take files in the order of their names, and clocks can go back.
        number = len(list(run.directory.glob("events.out.tfevents.*")))
        self._writer = (run.directory / f"events.out.tfevents.{number:06d}.zoo").open("ab")
        self._write(file_version="brain.Event:2")
        # START hides earlier events at or above its step. A run's first one is ignored, so a new run writes one too.
        self._write(step=run.start_step and run.start_step + 1, session_log=SessionLog(status=SessionLog.START))
        values = {key: run.settings[key] for key in _HYPERPARAMETERS} | dict(run.settings["config"])
        values |= {"dataset": dataset} if (dataset := run.settings.get("dataset")) else {}
        for agent in (run.settings["roster"] or {}).get("agents", ()):
            own = {"algorithm": agent["algorithm"] or agent["policy"], **agent["config"]}
            values |= {f"{agent['name']}/{key}": value for key, value in own.items()}
        table = {
            key: value if isinstance(value, bool | int | float | str) else json.dumps(value)
            for key, value in values.items()
        }
        self._write(step=run.start_step and run.start_step + 1, summary=hyperparameters(table))

    def record(self, step: int, metrics: Mapping[str, float]) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in metrics.items()]
        self._write(step=step, summary=Summary(value=values))

    def record_image(self, step: int, tag: str, png: bytes) -> None:
        import PIL.Image  # Most runs never need it.

        width, height = PIL.Image.open(io.BytesIO(png)).size
        image = Summary.Image(width=width, height=height, encoded_image_string=png)
        self._write(step=step, summary=Summary(value=[Summary.Value(tag=tag, image=image)]))

    def close(self) -> None:
        self._writer.close()

    def _write(self, **fields: Any) -> None:
        self._writer.write(framed(Event(wall_time=time.time(), **fields).SerializeToString()))
        self._writer.flush()

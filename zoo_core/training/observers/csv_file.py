"""The CSV observer."""

import csv
from collections.abc import Mapping

from zoo_core.api import Observer, RunInfo
from zoo_core.display import never_formula
from zoo_core.training.observers.tracking import flat_settings, lines_so_far


class Csv(Observer):
    """Writes `metrics.csv`, with a column for each tag, and `settings.csv` in the run's folder."""

    def start(self, run: RunInfo) -> None:
        with (run.directory / "settings.csv").open("w", encoding="utf-8", newline="") as file:
            rows = [("setting", "value"), *flat_settings(run).items()]
            csv.writer(file).writerows([never_formula(name), never_formula(value)] for name, value in rows)
        self._lines = lines_so_far(run)
        self._file = (run.directory / "metrics.csv").open("w", encoding="utf-8", newline="")
        self._write_all()

    def record(self, step: int, metrics: Mapping[str, float]) -> None:
        self._lines.append(line := {"step": step, **metrics})
        if line.keys() <= set(self._writer.fieldnames):
            self._writer.writerow(line)
            self._file.flush()
        else:
            self._write_all()

    def close(self) -> None:
        self._file.close()

    def _write_all(self) -> None:
        tags = list(dict.fromkeys(["step", *(tag for line in self._lines for tag in line)]))
        self._file.seek(0)
        self._file.truncate()
        self._writer = csv.DictWriter(self._file, tags)
        self._writer.writerows([{tag: never_formula(tag) for tag in tags}, *self._lines])
        self._file.flush()

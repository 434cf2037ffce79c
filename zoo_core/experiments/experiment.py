"""One experiment, from its spec to its report."""

import contextlib
import logging
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from zoo_core.api import InputError
from zoo_core.api.errors import import_extra
from zoo_core.experiments import layout
from zoo_core.experiments.analysis.records import find_runs
from zoo_core.experiments.analysis.trials import Trial, sort_into_trials
from zoo_core.experiments.planning import PlannedTrial, Planner, Skip
from zoo_core.experiments.progress import Progress
from zoo_core.experiments.reporting import ReportResult, require_extra, write_report
from zoo_core.experiments.runner import Failure, Runner
from zoo_core.experiments.spec import Spec, load_spec
from zoo_core.settings.changes import differences
from zoo_core.settings.flags import in_python_terms
from zoo_core.storage.files import FORMAT_VERSION, PARTIAL_SUFFIX, check_format
from zoo_core.storage.folder import RunFolder
from zoo_core.storage.moves import relocated

_log = logging.getLogger("zoo")
_MOST_DIFFERENCES = 5
_WORDING = {"name": None, "summary": None}


@dataclass(frozen=True)
class ExperimentResult:
    """What `run_experiment` has done."""

    directory: Path
    failures: Sequence[Failure]
    """The runs that failed, each with its `run_dir` and its `error`."""
    skipped: Sequence[Skip]
    """The algorithms that did not fit an environment, each with its `algorithm`, `env` and `reason`."""
    report: ReportResult | None
    """The report. It is None if no run has an evaluation, or if the `report` extra is not installed."""
    preset: Path | None
    """After a search, the preset file with the winning settings."""

    @property
    def regressions(self) -> list[dict[str, Any]]:
        """The comparisons in which the result is clearly worse than the baseline's."""
        return [row for row in (self.report.data["baseline"] if self.report else ()) if row["regressed"]]


@in_python_terms
def run_experiment(
    spec: str | Path | Mapping[str, Any],
    *,
    out: str | Path | None = None,
    baseline: str | Path | None = None,
    **changes: Any,
) -> ExperimentResult:
    """Train the runs of a spec that are not yet in the folder `out`, and write a report on them all.

    `spec` is a file or a dict, and further keyword arguments replace its keys. `baseline` is a folder of earlier runs
    to compare the results with.
    """
    command = None if changes or isinstance(spec, Mapping) else shlex.join(["zoo", "run", str(spec)])
    return run_spec(load_spec(spec, changes), out, baseline, command)


def run_spec(
    spec: Spec,
    out: str | Path | None,
    baseline: str | Path | None,
    command: str | None,
    watch: Callable[[Progress], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext,
) -> ExperimentResult:
    default = Path("runs", re.sub(r"[^\w.-]+", "-", spec.outline.name).strip("-.")[:50] or "experiment")
    root = Path(out or default).expanduser().absolute()
    planner, searcher, preset = Planner(spec, _saved_trials(root, spec)), None, None
    trials, skipped = planner.plan_all()
    if spec.search:
        import_extra("optuna", extra="search", purpose="A search")
        from zoo_core.experiments.search import Searcher

        searcher = Searcher(spec.search, planner, trials[0])
    earlier = [] if baseline is None else _read_baseline(Path(baseline).expanduser(), root, trials)
    total = searcher.total_runs if searcher else len(trials) * len(spec.seeds)
    cores = max(max(trial.resolved["workers"], trial.resolved["threads"]) for trial in trials)
    folder = RunFolder(root)
    device = max(trial.settings.device for trial in trials)  # "cuda" wherever one trial has it
    runner = Runner(folder, spec.parallel, total, cores, device)
    record = {
        "format": FORMAT_VERSION,
        "name": spec.outline.name,
        "summary": spec.outline.summary,
        "command": command,
        "folder": str(root.resolve()),
        "spec": spec.document,
        "skipped": [asdict(skip) for skip in skipped],
        "trials": {f"{trial.name} on {trial.task}": trial.resolved for trial in trials},
    }
    _make_folder(root)
    with folder.locked():
        _check_unchanged(root, record, spec.origin)
        layout.write_json(root / layout.EXPERIMENT, record)
        for skip in skipped:
            _log.info(f"Skipping {skip.algorithm} on {skip.env}: {skip.reason}")
        with runner, watch(runner.progress):
            if searcher:
                preset = searcher.run(runner)
            else:
                runner.run_trials(trials)
        return ExperimentResult(root, runner.failures, skipped, _report(runner.root, earlier), preset)


def _read_record(root: Path) -> dict[str, Any]:
    """With the paths of its project's files as they are now. Empty for a new experiment."""
    if not (saved := layout.read_json(root / layout.EXPERIMENT) if root.is_dir() else {}):
        return {}
    check_format(saved.get("format"), root / layout.EXPERIMENT)
    return relocated(saved, [saved["folder"]] if "folder" in saved else [], root)


def _saved_trials(root: Path, spec: Spec) -> Mapping[str, Any]:
    """Those of an experiment that this very spec began."""
    if not (saved := _read_record(root)):
        return {}
    return {} if differences(saved["spec"] | _WORDING, {**spec.document, **_WORDING}) else saved["trials"]


def _make_folder(root: Path) -> None:
    try:
        root.mkdir(parents=True, exist_ok=True)
        strangers = [entry for entry in root.iterdir() if entry.name[0] != "." and entry.suffix != PARTIAL_SUFFIX]
    except OSError as error:
        raise InputError(f"Cannot write to {root}: {error.strerror}. Choose another --out.") from error
    if strangers and not (root / layout.EXPERIMENT).exists():
        raise InputError(f"{root} is not empty, and is not an experiment. Choose a new or empty folder for --out.")


def _check_unchanged(root: Path, record: Mapping[str, Any], origin: str) -> None:
    """Presets and defaults count too: a folder never mixes runs of different settings."""
    if not (saved := _read_record(root)):
        return
    changed = differences(saved["spec"] | _WORDING, {**record["spec"], **_WORDING})
    if not changed:
        common = sorted(saved["trials"].keys() & record["trials"].keys())
        before, now = ({name: side["trials"][name] for name in common} for side in (saved, record))
        changed = differences(before, _only_known(now, before))
    if changed:
        shown = [f"{key} was {_shown(old)} and is now {_shown(new)}" for key, (old, new) in changed.items()]
        raise InputError(
            f"{origin} differs from the experiment in {root}: {'; '.join(shown[:_MOST_DIFFERENCES])}"
            f"{'; and more' if shown[_MOST_DIFFERENCES:] else ''}. Undo the change, or choose another --out."
        )


def _only_known(now: Any, before: Any) -> Any:
    """Without the settings that did not exist when the experiment began."""
    if isinstance(now, dict) and isinstance(before, dict):
        return {key: _only_known(value, before[key]) for key, value in now.items() if key in before}
    if isinstance(now, list) and isinstance(before, list) and len(now) == len(before):
        return list(map(_only_known, now, before))
    return now


def _shown(value: Any) -> str:
    return "unset" if value is None else repr(value)


def _read_baseline(folder: Path, root: Path, trials: Sequence[PlannedTrial]) -> list[Trial]:
    """A check that could not fail is refused before any time goes into it."""
    require_extra()
    from zoo_core.experiments.analysis.regression import MIN_SEEDS

    if root.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"The results would go to {root}, which is the baseline itself. Choose another --out.")
    earlier = sort_into_trials(find_runs([folder]).records)
    testable = {(trial.name, trial.task) for trial in earlier if len(trial.runs) >= MIN_SEEDS}
    planned = {
        (trial.name, trial.task) for trial in trials if len(trial.seeds) >= MIN_SEEDS and trial.resolved["eval_every"]
    }
    if not testable & planned:
        raise InputError(
            f"Nothing can be compared with {folder}: that takes the same algorithm and environment on both sides, "
            f"with at least {MIN_SEEDS} seeds each. Make the baseline with the same command, and raise --seeds."
        )
    for name, task in sorted({(trial.name, trial.task) for trial in trials} - testable):
        _log.warning(f"The baseline lacks {MIN_SEEDS} seeds of {name} on {task}, so that is not checked.")
    return earlier


def _report(root: Path, baseline: Sequence[Trial]) -> ReportResult | None:
    try:
        return write_report([root], None, baseline=baseline)
    except InputError as error:
        _log.warning(f"There is no report. {error}")
        return None

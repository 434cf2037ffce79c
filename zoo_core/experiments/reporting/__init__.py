"""Reports on run folders: a table, CSV, JSON and one HTML page."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from zoo_core.api import InputError
from zoo_core.api.errors import import_extra
from zoo_core.experiments import layout
from zoo_core.experiments.analysis.records import find_runs
from zoo_core.experiments.analysis.trials import Trial, sort_into_trials
from zoo_core.experiments.reporting.provenance import provenance, random_returns
from zoo_core.settings.flags import in_python_terms

_log = logging.getLogger("zoo")
_SUFFIXES = {"html": ".html", "json": ".json", "csv": ".csv", "runs_csv": "-runs.csv"}
_MARKS = {
    "html": b"zoo-core report</title>",
    "json": b'\n "rankings": [',
    "csv": b"name,env,",
    "runs_csv": b"name,env,",
}
"""What each file of a report holds, by which an earlier report is told from a user's own files."""


@dataclass(frozen=True)
class ReportResult:
    """The report that `report` has written."""

    files: Mapping[str, Path]
    """Its files, under the keys `html`, `json`, `csv` and `runs_csv`."""
    data: Mapping[str, Any] = field(repr=False)
    """The contents of the JSON file."""
    text: str = field(repr=False)
    """The tables that `zoo report` prints."""


@in_python_terms
def report(*folders: str | Path, out: str | Path | None = None, trust_code: bool = False) -> ReportResult:
    """Compare all the finished runs in these folders. `out` is the HTML page, and the other files go beside it."""
    if not folders:
        raise InputError("Name at least one folder to report on.")
    return write_report([Path(folder).expanduser() for folder in folders], out, trust_code=trust_code)


def require_extra() -> None:
    for module in ("scipy", "jinja2"):
        import_extra(module, extra="report", purpose="A report")


def write_report(
    folders: Sequence[Path], out: str | Path | None, *, trust_code: bool = False, baseline: Sequence[Trial] = ()
) -> ReportResult:
    require_extra()
    from zoo_core.experiments.analysis.regression import compare
    from zoo_core.experiments.analysis.summary import summarise
    from zoo_core.experiments.reporting import page, tables

    found = find_runs(folders)
    files = _destinations(folders, out)
    trials = sort_into_trials(found.records)
    summary = summarise(trials, random_returns(found, trust_code))
    for note in found.notes:
        _log.warning(note)
    about = provenance(found, folders) | {"baseline": [asdict(row) for row in compare(baseline, trials)]}
    data = about | tables.as_json(summary)
    layout.write_json(files["json"], data)
    layout.write_file(files["csv"], tables.as_csv(data["trials"]))
    layout.write_file(files["runs_csv"], tables.as_csv(data["runs"]))
    layout.write_file(files["html"], page.as_html(summary, about))
    return ReportResult(files, data, tables.as_text(summary, about["baseline"]))


def _destinations(folders: Sequence[Path], out: str | Path | None) -> dict[str, Path]:
    stem = Path(out).expanduser() if out else folders[0] if len(folders) == 1 else Path()
    if stem.is_dir():
        stem /= "report"
    elif stem.suffix.lower() in (".htm", *_SUFFIXES.values()):
        stem = stem.with_suffix("")
    files = {kind: stem.with_name(stem.name + suffix) for kind, suffix in _SUFFIXES.items()}
    # The name of a spec, say, is a natural one for its report too. Only a page that was asked for may be anything.
    for kind, path in files.items():
        asked_for = kind == "html" and out and path == Path(out).expanduser()
        if not asked_for and path.is_file() and (held := path.read_bytes()) and _MARKS[kind] not in held:
            raise InputError(f"The report would overwrite {path}, which is not a report. Choose another --out.")
    return files

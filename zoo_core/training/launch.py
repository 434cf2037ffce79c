"""Starting a new run, and carrying on a saved one."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from zoo_core.api import InputError
from zoo_core.inference.render.live_view import LiveView
from zoo_core.settings.changes import changed, inherited
from zoo_core.settings.flags import in_python_terms
from zoo_core.settings.plan import RunPlan
from zoo_core.settings.run import RunSettings, plain
from zoo_core.settings.urls import is_url
from zoo_core.storage.checkpoints import Checkpoints, check_state
from zoo_core.storage.folder import RunFolder, settings_in
from zoo_core.storage.policy_file import read_policy
from zoo_core.storage.record import amended, new_record
from zoo_core.storage.remote.download import downloaded_run, unusable_addresses
from zoo_core.storage.remote.upload import Uploader
from zoo_core.storage.starting_policies import read_starting_policies
from zoo_core.storage.trust import check_saved
from zoo_core.training.garbage import heap
from zoo_core.training.league import budgets_spent
from zoo_core.training.loop import Run
from zoo_core.training.monitoring.monitor import Monitor, RunResult
from zoo_core.training.monitoring.notebook import python_monitor
from zoo_core.training.planning.run import plan_run
from zoo_core.training.prefill import fill_replay
from zoo_core.training.progress import RunProgress
from zoo_core.training.restoring import confirmations, restore, warn_of_surprises

_log = logging.getLogger("zoo")


@in_python_terms
def train(algorithm: Any = None, env: Any = None, *, out: str | Path | None = None, **settings: Any) -> RunResult:
    """Train `algorithm` on `env` in the new folder `out`, which is by default the next free one in `runs/`.

    The other keyword arguments are the settings of a run, such as `steps` and `seed`. The algorithm's own settings go
    in the dict `config`. For several agents or environments, pass `agents`, `envs` and `bodies` as a spec has them.
    """
    return start_run(RunSettings.parse({"algorithm": algorithm, "env": env, **settings}), out, python_monitor())


@in_python_terms
def resume(run_dir: str | Path, *, steps: int | None = None, trust_code: bool = False, **changes: Any) -> RunResult:
    """Carry on a run from its latest checkpoint. `steps` is a new total, which extends the run.

    Other keyword arguments change the run's settings. `config` changes only the algorithm's settings that it names,
    while `env_args` replaces all the saved arguments. Python objects are not saved, so pass them again, as in
    `env=make_env`.

    A run at a URL is first downloaded to the folder `out`. It imports the local code that it names only if `trust_code`
    is set.
    """
    return resume_run(run_dir, {**changes, **({} if steps is None else {"steps": steps})}, trust_code, python_monitor())


@heap.for_run()
def start_run(settings: RunSettings, out: str | Path | None, monitor: Monitor) -> RunResult:
    plan = plan_run(settings)
    folder = RunFolder.claim(out, plan.title)
    with folder.locked():
        folder.require_empty()  # again, now that nobody else can be starting here
        run = Run(plan, folder, monitor)
        try:
            with run:
                starting = read_starting_policies(plan, folder)
                run.build(starting)
                check_state(run.league.state_dict())
                record = new_record(plan.settings, folder.location(), [each.entry for each in starting.values()])
                record["step_unit"], folder.identity = plan.step_unit, record["id"]
                notes = [*plan.notes, *fill_replay(run.league)]
                _attach_extras(run)
                _announce(plan, folder, notes)
                return run.train(record, starting)
        except Exception:
            if not run.progress.steps:
                folder.discard()
            raise


def resume_run(run_dir: str | Path, changes: Mapping[str, Any], trust_code: bool, monitor: Monitor) -> RunResult:
    out, changes = changes.get("out"), {key: value for key, value in changes.items() if key != "out"}
    if is_url(run_dir):
        with downloaded_run(str(run_dir), out) as path:
            return resume_run(path, changes, trust_code, monitor)
    if out is not None:
        raise InputError("--out is for a run at a URL. A run on this machine carries on in its own folder.")
    folder = RunFolder(Path(run_dir).expanduser().absolute())
    folder.read_record()  # so that no lock is left in a folder that is not a run
    with heap.for_run(), folder.locked():
        return _resume_locked(folder, dict(changes), trust_code, monitor)


def _resume_locked(folder: RunFolder, changes: dict[str, Any], trust_code: bool, monitor: Monitor) -> RunResult:
    record = folder.read_record()
    saved = settings_in(record)
    changes |= unusable_addresses(saved, changes, folder)
    values = changed(saved, changes) | {"preset": "none"}
    state, progress = _latest(folder)
    if "steps" in changes and progress.ended_by == "return":
        values["stop_at_return"] = changes.get("stop_at_return")
    settings = RunSettings.parse(values)
    _check_policies_belong(folder, settings)
    spent = state is not None and budgets_spent(settings, state)
    if spent and settings.steps != saved["steps"]:
        raise InputError(
            "Every budget is already spent. --steps is the new budget of each environment that has none of its "
            "own: give more."
            if settings.roster
            else f"The run is already at step {progress.steps:,}. --steps is the new total: give more."
        )
    finished = spent or (progress.ended_by == "return" and settings.stop_at_return is not None)
    if progress.ended_by == "callback" and "steps" not in changes:
        finished = finished or plain(settings.callbacks) == saved.get("callbacks")
    finished = finished and progress.unreviewed is None
    if finished and _policies_are_of(progress.steps, folder, settings):
        why = f" ({progress.stop_reason})" if progress.ended_by == "callback" else ""
        _log.warning(f"The run finished at step {progress.steps:,}{why}; there is nothing to do. --steps extends it.")
        if settings.upload:
            Uploader(folder, settings).finish()
        return progress.result(folder, progress.steps if settings.roster else settings.steps or 0)

    check_saved(inherited(saved, changes), folder.path, trust_code or not folder.downloaded.exists())
    plan = plan_run(settings, folder)
    with Run(plan, folder, monitor) as run:
        starting = {} if state else read_starting_policies(plan, folder, record.get("started_from", ()))
        run.build(starting, steered="callbacks" in (state or ()))
        if state:
            restore(run, state, finished, saved, changes)
            del state  # it may map a large file that is about to be deleted
        fill_replay(run.league)
        _attach_extras(run)
        _log.info(f"Resuming at {plan.step_unit} {progress.steps:,}")
        _announce(plan, folder, confirmations(saved, changes, run))
        warn_of_surprises(saved, changes, run)
        return run.train(amended(record, plan.settings, folder.location(), progress.steps), starting)


def _latest(folder: RunFolder) -> tuple[dict[str, Any] | None, RunProgress]:
    checkpoints, progress = Checkpoints(folder.checkpoints), RunProgress()
    if (state := checkpoints.load_latest()) is not None:
        progress.load_state_dict(state["standing"])
        folder.require_own(state.get("run"), checkpoints.path_of(progress.steps))
    elif folder.policies() and not folder.downloaded.exists():
        raise InputError(
            f"The checkpoints of {folder.path} are gone, and starting again would overwrite its results. Put them "
            "back, or begin a new run from its policy with `zoo train --init-from`."
        )
    return state if progress.steps else None, progress


def _learning_agents(settings: RunSettings) -> list[str]:
    return [str(agent.name) for agent in settings.roster.agents if agent.algorithm] if settings.roster else [""]


def _check_policies_belong(folder: RunFolder, settings: RunSettings) -> None:
    """Another run's policy would be overwritten, or pass for this run's best."""
    for name in _learning_agents(settings):
        for path in (folder.policy_of(name), folder.best_of(name)):
            try:
                identity = read_policy(path).description.get("run")
            except InputError:
                continue
            folder.require_own(identity, path)


def _policies_are_of(step: int, folder: RunFolder, settings: RunSettings) -> bool:
    """A run that was killed just after its last checkpoint has an older policy, or none."""
    names = _learning_agents(settings)
    try:
        return all(read_policy(folder.policy_of(name)).description["steps"] == step for name in names)
    except InputError:
        return False


def _attach_extras(run: Run) -> None:
    """Unlike other observers these may refuse the run. The uploader is last, to find the others' files complete."""
    uploaders = [Uploader(run.folder, run.settings)] if run.settings.upload else []
    if run.settings.render:
        agent = next(iter(run.league.agents.values()))
        view = LiveView(agent.plan, agent.trainer.policy, agent.opponents)
        run.callback(view.close)
        run.observers.observers.append(view)
    run.observers.observers += uploaders


def _announce(plan: RunPlan, folder: RunFolder, notes: Sequence[str]) -> None:
    settings = plan.settings
    _log.info(f"Run: {folder.path}")
    for note in notes:
        _log.info(note)
    executor = plain(settings.executor)
    _log.info(f"Workers: {settings.workers} ({executor}), threads: {settings.threads}, device: {settings.device}")

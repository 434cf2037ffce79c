"""Starting a new run, and carrying on a saved one."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from zoo_core.api import InputError
from zoo_core.inference.render.live_view import LiveView
from zoo_core.settings.roster import with_envs, without_passed
from zoo_core.settings.run import RunSettings
from zoo_core.settings.urls import is_url
from zoo_core.storage.checkpoints import Checkpoints, check_state
from zoo_core.storage.folder import RunFolder
from zoo_core.storage.policy_file import read_policy
from zoo_core.storage.remote.download import downloaded_run, unusable_addresses
from zoo_core.storage.remote.upload import Uploader
from zoo_core.storage.trust import check_saved
from zoo_core.training.learner import Learner
from zoo_core.training.loop import Run, Standing
from zoo_core.training.monitoring.monitor import Monitor, RunResult
from zoo_core.training.planning.fine_tuning import fine_tuning
from zoo_core.training.planning.league import LeaguePlan, plan_league
from zoo_core.training.planning.plan import Plan, make_plan

_log = logging.getLogger("zoo")


def train(algorithm: Any = None, env: Any = None, *, out: str | Path | None = None, **settings: Any) -> RunResult:
    """Train `algorithm` on `env` in a new run folder. The settings are those of `zoo train`; `config` is `--set`.

    For several agents or environments, pass `agents`, `envs` and `bodies` as a spec has them.
    """
    return start_run(RunSettings.parse({"algorithm": algorithm, "env": env, **settings}), out, Monitor())


def resume(run_dir: str | Path, *, steps: int | None = None, trust_code: bool = False, **changes: Any) -> RunResult:
    """Carry on from the latest checkpoint. `steps` extends the run; `env=` and the like pass Python objects again.

    A run at a URL is first downloaded to the folder `out`.
    """
    return resume_run(run_dir, {**changes, **({} if steps is None else {"steps": steps})}, trust_code, Monitor())


def plan_run(settings: RunSettings, folder: RunFolder | None = None) -> Plan | LeaguePlan:
    return plan_league(settings, folder) if settings.roster else make_plan(settings)


def start_run(settings: RunSettings, out: str | Path | None, monitor: Monitor) -> RunResult:
    weights = None
    if settings.init_from is not None and settings.roster is None:
        settings, weights = fine_tuning(settings, settings.init_from)
    plan = plan_run(settings)
    folder = RunFolder.claim(out, plan.title)
    with folder.locked():
        folder.require_empty()  # again, now that nobody else can be starting here
        run = Run(plan, folder, monitor)
        try:
            with run:
                run.build(weights)
                check_state(run.training.state_dict())
                _attach_extras(run)
                return run.train(_announce(plan, folder, plan.settings.to_data()))
        except Exception:
            if not run.standing.steps:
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
    saved = folder.read_settings()
    changes = {**_complete(changes, saved), **unusable_addresses(saved, changes, folder)}
    with folder.locked():
        state, standing = _latest(folder)
        values = {**saved, **changes, "config": saved["config"] | changes["config"], "preset": "none"}
        if "steps" in changes and standing.ended_by == "return":
            values["stop_at_return"] = changes.get("stop_at_return")
        settings = RunSettings.parse(values)
        total = settings.steps or 0
        if settings.roster:  # there `steps` is the budget of each body, so only its clocks can tell
            total, spent = standing.steps, standing.ended_by == "steps" and total == saved["steps"]
        elif (spent := total <= standing.steps) and total != saved["steps"]:
            raise InputError(f"The run is already at step {standing.steps:,}. --steps is the new total: give more.")
        finished = spent or (standing.ended_by == "return" and settings.stop_at_return is not None)
        if finished and _policies_are_of(standing.steps, folder, settings):
            _log.warning(f"The run finished at step {standing.steps:,}; there is nothing to do. --steps extends it.")
            if settings.upload:
                Uploader(folder.path, settings).finish()
            return standing.result(folder, total)

        inherited: dict[str, Any] = {key: value for key, value in saved.items() if key not in changes}
        inherited["config"] = {key: value for key, value in saved["config"].items() if key not in changes["config"]}
        if saved["roster"] and isinstance(changes.get("roster"), Mapping):
            inherited["roster"] = without_passed(saved["roster"], changes["roster"])
        check_saved(inherited, folder.path, trust_code or not folder.downloaded.exists())
        plan = plan_run(settings, folder)
        with Run(plan, folder, monitor) as run:
            fresh = state is None
            run.build(read_policy(settings.init_from).weights if settings.init_from and fresh else None, fresh)
            if state is not None:
                _restore(run, state, finished)
                del state  # it may map a large file that is about to be deleted
            if run.training.spent and not finished:
                raise InputError(
                    "Every budget is already spent. --steps is the new budget of each environment that has none of "
                    "its own: give more."
                )
            _attach_extras(run)
            _log.info(f"Resuming at step {standing.steps:,}")
            data = plan.settings.to_data() | {"preset": saved["preset"]}
            return run.train(_announce(plan, folder, data, notes=False))


def _complete(changes: Mapping[str, Any], saved: Mapping[str, Any]) -> Mapping[str, Any]:
    """The changes to a saved run, with what follows from them."""
    if saved["roster"]:
        if fixed := changes.keys() & {"agents", "envs", "bodies", "config", "env_args", "eval_env_args", "preprocess"}:
            raise InputError(f"A run with several agents resumes with the `{min(fixed)}` that it had. Leave that out.")
        if "env" in changes:
            changes = {**changes, "env": None, "roster": with_envs(saved["roster"], changes["env"])}
    own = {key for key in changes if key in saved["config"] and key not in RunSettings.model_fields}
    completed = {key: value for key, value in changes.items() if key not in own}
    completed["config"] = {key: changes[key] for key in own} | dict(changes.get("config", {}))
    if changes.get("address") or ("workers" in changes and saved["executor"] == "inline"):
        completed.setdefault("executor", None)
    return completed


def _latest(folder: RunFolder) -> tuple[dict[str, Any] | None, Standing]:
    state, standing = Checkpoints(folder.checkpoints).load_latest(), Standing()
    if state is not None:
        standing.load_state_dict(state["standing"])
    elif folder.policies() and not folder.downloaded.exists():
        raise InputError(
            f"The checkpoints of {folder.path} are gone, and starting again would overwrite its results. Put them "
            "back, or begin a new run from its policy with `zoo train --init-from`."
        )
    return state, standing


def _policies_are_of(step: int, folder: RunFolder, settings: RunSettings) -> bool:
    """A run that was killed just after its last checkpoint has an older policy, or none."""
    names = [str(agent.name) for agent in settings.roster.agents if agent.algorithm] if settings.roster else [""]
    try:
        return all(read_policy(folder.policy_of(name)).description["steps"] == step for name in names)
    except InputError:
        return False


def _attach_extras(run: Run) -> None:
    """Unlike other observers these may refuse the run. The uploader is last, to find the others' files complete."""
    uploaders = [Uploader(run.folder.path, run.settings)] if run.settings.upload else []
    if run.settings.render and isinstance(run.training, Learner):
        view = LiveView(run.training.plan, run.training.trainer.policy)
        run.callback(view.close)
        run.observers.observers.append(view)
    run.observers.observers += uploaders


def _restore(run: Run, state: Mapping[str, Any], finished: bool) -> None:
    try:
        run.restore(state, finished)
    except (RuntimeError, ValueError, KeyError) as error:
        raise InputError(
            f"The checkpoint does not fit this run's settings ({type(error).__name__}: {error}). Resume with the "
            "environment and the settings that it was trained with."
        ) from error


def _announce(plan: Plan | LeaguePlan, folder: RunFolder, data: dict[str, Any], notes: bool = True) -> dict[str, Any]:
    settings = plan.settings
    _log.info(f"Run: {folder.path}")
    for note in plan.notes if notes else ():
        _log.info(note)
    _log.info(
        f"Workers: {settings.workers} ({data['executor']}), threads: {settings.threads}, device: {settings.device}"
    )
    return folder.write_record(data)

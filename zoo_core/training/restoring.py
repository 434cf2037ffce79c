"""Loads a checkpoint into a run whose settings may have changed, and tells the user what came of each change."""

import logging
from collections.abc import Collection, Mapping
from typing import Any

from zoo_core.api import InputError, RunError, ZooError
from zoo_core.api.errors import blaming
from zoo_core.api.state import StateMisfitError
from zoo_core.settings.changes import configs_in
from zoo_core.training.loop import Run
from zoo_core.training.planning.fine_tuning import network_fields

_log = logging.getLogger("zoo")
_LONGEST_CAUSE = 300
_MISFITS = (
    StateMisfitError,
    RunError,
    RuntimeError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    AssertionError,
)
"""What loading a state of another shape raises. In a worker, any of them becomes a `RunError`."""
_SHAPING = ("algorithm", "env", "env_args", "env_factory", "preprocess", "ids", "max_agents")
"""The run's own settings that the shapes in a checkpoint may depend on."""
_OF_A_START = ("preset", "init_from", "init_except")


def restore(
    run: Run, state: Mapping[str, Any], finished: bool, saved: Mapping[str, Any], given: Collection[str]
) -> None:
    """`saved` has the settings of `run.json`, and `given` the names of those that the resume was given."""
    agents, configs = run.league.agents, state.get("configs") or configs_in(saved)
    altered = {
        name: {key for key, value in agent.given_config.items() if configs[name].get(key, value) != value}
        for name, agent in agents.items()
    }
    try:
        run.restore(state, finished)
    except _MISFITS as error:
        now = run.settings.to_data()
        of_run = [key for key in _SHAPING if key in given and (saved["roster"] or saved.get(key) != now[key])]
        raise _refusal(run, altered, of_run, error) from error
    for name, keys in altered.items():
        if keys:
            with blaming(name):
                agents[name].trainer.settings_changed(keys)
        config = type(agents[name].plan.config)
        starts = {key for base in config.__mro__ for key in vars(base).get("initial_weights", ())}
        for key in sorted(keys & network_fields(config) - starts):
            _log.warning(
                f"{_path(name, key)} is part of the network, whose weights were learnt with its old value. The policy "
                "may act worse until it has learnt again."
            )


def confirmations(saved: Mapping[str, Any], changes: Mapping[str, Any], run: Run) -> list[str]:
    """A line for each setting of an algorithm that the resume was given."""
    asked, before, lines = {*changes, *(changes.get("config") or ())}, configs_in(saved), []
    for name, agent in run.league.agents.items():
        for key, new in agent.given_config.items():
            if key in asked or _path(name, key) in asked:
                old = before[name].get(key, "its default")
                lines.append(f"Set {_path(name, key)} to {new} ({'as before' if old == new else f'was {old}'})")
    return lines


def warn_of_surprises(saved: Mapping[str, Any], changes: Mapping[str, Any], run: Run) -> None:
    """Changes that do less, or more, than they seem to."""
    for key in _OF_A_START:
        if changes.get(key) and run.progress.steps:
            _log.warning(f"`{key}` applies only to a new run, so it has no effect on this resume.")
    for key in ("env_args", "eval_env_args"):
        if dropped := sorted(saved[key].keys() - getattr(run.settings, key).keys()):
            _log.warning(
                f"`{key}` replaces all the saved arguments, so the environment no longer gets {', '.join(dropped)}. "
                "To keep an argument, pass it again too."
            )


def _refusal(run: Run, altered: Mapping[str, set[str]], of_run: list[str], error: Exception) -> ZooError:
    """Names the changes that may be to blame. The error itself is shown only if there are none."""
    suspects, keeps_network = [], True
    for name, agent in run.league.agents.items():
        keys = altered[name] - {key for live in agent.trainer.live_settings for key in (live, f"{live}_schedule")}
        suspects += [_path(name, key) for key in sorted(keys)]
        keeps_network &= not keys & network_fields(type(agent.plan.config))
    if suspects := of_run + suspects:
        return InputError(
            "The checkpoint does not fit the new settings. It holds networks, environments or buffers that were "
            f"shaped by the old {' or '.join(suspects)}. Undo that change, or begin a new run"
            f"{' from this one with --init-from' if keeps_network and not of_run else ''}."
        )
    if isinstance(error, ZooError):
        return type(error)(str(error))
    cause = " ".join(str(error).split())[:_LONGEST_CAUSE]
    return InputError(
        "The checkpoint does not fit the run as it is now, so the code of its environment, network or algorithm has "
        f"probably changed. Resume with the code that it was trained with. ({type(error).__name__}: {cause})"
    )


def _path(agent: str, key: str) -> str:
    return f"{agent}.{key}" if agent else key

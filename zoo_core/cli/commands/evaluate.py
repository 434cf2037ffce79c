"""`zoo eval`."""

import statistics
from pathlib import Path
from typing import Annotated

import typer

from zoo_core.api import InputError
from zoo_core.cli.console import (
    Debug,
    EnvArgs,
    Json,
    MaxSteps,
    PlayEnv,
    PlaySeed,
    SavedPolicy,
    Stochastic,
    TrustCode,
    command,
)
from zoo_core.registry.text import parse_assignments


def evaluate(
    policy: SavedPolicy,
    env: PlayEnv = None,
    env_args: EnvArgs = None,
    episodes: Annotated[
        int | None, typer.Option(metavar="N", help="How many episodes to play. By default 20, or 3 if they are shown.")
    ] = None,
    seed: PlaySeed = 0,
    stochastic: Stochastic = False,
    max_steps: MaxSteps = None,
    video: Annotated[
        str | None, typer.Option(metavar="FILE", help="Record the episodes in this .mp4 or .gif file.")
    ] = None,
    render: Annotated[bool, typer.Option("--render", help="Show the episodes in a window.")] = False,
    trust_code: TrustCode = False,
    as_json: Json = False,
    debug: Debug = False,
) -> None:
    """Play episodes with a saved policy and report its return."""
    with command(as_json, debug) as output:
        import zoo_core

        result = zoo_core.evaluate(
            policy,
            env,
            episodes=episodes,
            seed=seed,
            env_args=parse_assignments(env_args or (), "--env-arg"),
            deterministic=not stochastic,
            max_steps=max_steps,
            video=video,
            render=render,
            trust_code=trust_code,
        )
        returns = result.returns
        keys = sorted({key for episode in result.episodes for key in episode.info})
        info = {key: statistics.fmean(e.info[key] for e in result.episodes if key in e.info) for key in keys}
        output.data = {
            "mean_return": result.mean_return,
            "returns": returns,
            "lengths": result.lengths,
            "capped": result.capped,
            "info": info,
        }
        lines = [
            f"Mean return over {len(returns)} episodes: {result.mean_return:,.2f} (deviation "
            f"{statistics.pstdev(returns):,.2f}, from {min(returns):,.2f} to {max(returns):,.2f})",
            f"Mean length: {statistics.fmean(result.lengths):,.1f}",
            *(f"Mean {key}: {value:,.3f}" for key, value in info.items()),
        ]
        if parts := {path: part.mean_return for path, part in result.by_path() if path}:
            output.data["parts"] = parts
            lines = [f"Mean return of {path}: {mean:,.2f}" for path, mean in parts.items()]
        if result.capped:
            lines.append(f"{result.capped} episodes were stopped at the step cap; --max-steps raises it.")
        if env is None and not env_args and _had_own_callbacks(Path(policy).expanduser()):
            lines.append(
                "This is the environment as the run began with it, without any change that its callbacks made. "
                "--env-arg chooses another level."
            )
        if video is not None:
            output.data["video"] = video
            lines.append(f"Wrote {video}")
        output.text = "\n".join(lines)


def _had_own_callbacks(path: Path) -> bool:
    """Of a run, or of the run that a policy file lies in. The built-in ones leave environments alone."""
    from zoo_core.storage.folder import RunFolder

    try:
        record = RunFolder(path.parent if path.is_file() else path).read_record()
    except InputError:
        return False
    return any(not str(each).startswith(("early-stopping", "save-policy")) for each in record.get("callbacks") or ())

"""Evaluates a saved policy, and shows it in a video or a window."""

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from zoo_core.accel import Accelerator
from zoo_core.api import InputError, Policy
from zoo_core.api.seeding import derive_seed
from zoo_core.envs.source import Source
from zoo_core.inference.evaluation import MOST_COPIES, Evaluation, Evaluator, joined
from zoo_core.inference.render.frames import Screen, choose_mode, drawing, quiet_devices
from zoo_core.inference.render.video import open_video
from zoo_core.inference.render.window import open_window, window_mode
from zoo_core.inference.saved_league import is_league, open_bodies
from zoo_core.inference.saved_policy import SavedPolicy, open_policy
from zoo_core.inference.trajectories import Recorder
from zoo_core.settings.flags import in_python_terms
from zoo_core.settings.urls import is_url
from zoo_core.storage.folder import RunFolder
from zoo_core.threads import torch_threads

_EPISODES = 20
_WATCHED_EPISODES = 3


@in_python_terms
def evaluate(
    path: str | Path,
    env: Any = None,
    *,
    episodes: int | None = None,
    seed: int = 0,
    env_args: Mapping[str, Any] | None = None,
    deterministic: bool = True,
    max_steps: int | None = None,
    video: str | Path | None = None,
    render: bool = False,
    trajectories: bool = False,
    trust_code: bool = False,
    **pieces: Any,
) -> Evaluation:
    """Play episodes with the policy of a run's folder or of a policy file.

    By default it plays 20 episodes in the environment that the policy trained on, or 3 if they are shown in a `video`
    file or, with `render`, in a window. `seed` chooses the episodes, which had no part in training or in choosing the
    best policy. With `trajectories`, the result also holds every step. `trust_code` and further keyword arguments are
    as in `load_policy`.
    """
    shown = render or video is not None
    if episodes is None:
        episodes = _WATCHED_EPISODES if shown else _EPISODES
    if episodes < 1 or (max_steps is not None and max_steps < 1):
        raise InputError(
            "An evaluation needs at least one episode of at least one step. Raise --episodes or --max-steps."
        )
    with contextlib.ExitStack() as stack:
        # Batches are tiny, and on a machine that is also training, threads that wait for each other crawl.
        stack.enter_context(torch_threads(1))
        screens: list[Screen] = [] if video is None else [stack.enter_context(open_video(video))]
        bodies, cap = _find_bodies(path, env, dict(env_args or {}), trust_code, pieces)
        if shown and len(envs := {name for own in bodies.values() for name in own}) > 1:
            raise InputError(f"One environment can be shown at a time. Choose with --env: {', '.join(sorted(envs))}.")
        copies = 1 if shown else min(episodes, MOST_COPIES)
        results: dict[str, Evaluation] = {}
        for agent, own in bodies.items():
            parts = {}
            for name, (policy, source) in own.items():
                if shown and not results:  # the other agents play the same episodes
                    source = _show(source, screens, render, stack)
                recorder = Recorder()
                source = recorder.attach(source) if trajectories else source
                evaluator = Evaluator(source, Accelerator(), derive_seed("fresh", seed), copies, max_steps or cap)
                with contextlib.closing(evaluator):
                    parts[name] = evaluator.run(policy, episodes, deterministic)
                if trajectories:
                    recorded = recorder.trajectories(parts[name].episodes)
                    parts[name] = dataclasses.replace(parts[name], trajectories=recorded)
            results[agent] = joined(parts)
        return joined(results)


def _find_bodies(
    path: str | Path, env: Any, env_args: dict[str, Any], trust_code: bool, pieces: Mapping[str, Any]
) -> tuple[dict[str, dict[str, tuple[Policy, Source]]], int]:
    """As `open_bodies` gives them. A lone agent or environment has no name."""
    if not is_url(path) and is_league(folder := RunFolder(Path(path).expanduser())):
        if pieces:
            raise InputError("Pieces cannot be passed for a run with several agents. Evaluate an agent's own file.")
        return open_bodies(folder, env, env_args, trust_code)
    file, bodies = open_policy(path), {}
    for name in file.envs if env is None and file.envs else [""]:
        agent = SavedPolicy(file.for_env(name or env), file.trusted or trust_code, pieces)
        bodies[name] = (agent.policy, agent.open_source(env, env_args))
    return {"": bodies}, agent.max_steps


def _show(source: Source, screens: list[Screen], render: bool, stack: contextlib.ExitStack) -> Source:
    mode = window_mode(source) if render else None
    if screens or mode is None:
        mode = choose_mode(source, ["rgb_array"], "--video")
    stack.enter_context(quiet_devices())
    if render and mode == "rgb_array":
        screens = [*screens, stack.enter_context(open_window("zoo eval"))]
    return drawing(source, mode, screens)

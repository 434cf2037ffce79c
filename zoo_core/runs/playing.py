"""Evaluates a saved policy, and shows it in a video or a window."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from zoo_core.accel import Accelerator
from zoo_core.api import InputError
from zoo_core.api.seeding import derive_seed
from zoo_core.envs.source import Source
from zoo_core.runs.agent import load_policy
from zoo_core.runs.evaluation import MOST_COPIES, Evaluation, Evaluator
from zoo_core.runs.rendering import Screen, choose_mode, drawing, quiet_devices
from zoo_core.runs.video import open_video
from zoo_core.runs.window import open_window, window_mode

_EPISODES = 20
_WATCHED_EPISODES = 3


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
    trust_code: bool = False,
    **pieces: Any,
) -> Evaluation:
    """Play episodes that had no part in training or in choosing the best policy: 20, or 3 if they are shown."""
    shown = render or video is not None
    if episodes is None:
        episodes = _WATCHED_EPISODES if shown else _EPISODES
    if episodes < 1 or (max_steps is not None and max_steps < 1):
        raise InputError(
            "An evaluation needs at least one episode of at least one step. Raise --episodes or --max-steps."
        )
    with contextlib.ExitStack() as stack:
        screens: list[Screen] = [] if video is None else [stack.enter_context(open_video(video))]
        agent = load_policy(path, trust_code=trust_code, **pieces)
        source = agent.open_source(env, env_args)
        if shown:
            source = _show(source, screens, render, stack)
        copies = 1 if shown else min(episodes, MOST_COPIES)
        evaluator = Evaluator(source, Accelerator(), derive_seed("fresh", seed), copies, max_steps or agent.max_steps)
        stack.callback(evaluator.close)
        return evaluator.run(agent.policy, episodes, deterministic)


def _show(source: Source, screens: list[Screen], render: bool, stack: contextlib.ExitStack) -> Source:
    mode = window_mode(source) if render else None
    if screens or mode is None:
        mode = choose_mode(source, ["rgb_array"], "--video")
    stack.enter_context(quiet_devices())
    if render and mode == "rgb_array":
        screens = [*screens, stack.enter_context(open_window("zoo eval"))]
    return drawing(source, mode, screens)

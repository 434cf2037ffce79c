"""Environments that draw every frame, from beneath the preprocessors."""

import contextlib
import dataclasses
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import gymnasium
import numpy as np

from zoo_core.api import EnvFactory, InputError, ZooError
from zoo_core.api.seeding import separate_globals
from zoo_core.envs.source import Source

_DEFAULT_FPS = 30.0


class Screen(Protocol):
    def show(self, frame: np.ndarray, fps: float) -> None:
        """Take the next [height, width, 3] frame of bytes."""


def has_display() -> bool:
    named = any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"))
    return named or sys.platform in ("win32", "darwin")


def choose_mode(source: Source, wanted: Sequence[str], flag: str) -> str:
    """The first of the `wanted` render modes that the environment has."""
    request = source.request
    with separate_globals(0), contextlib.closing(source.factory.make(request.env, request.args)) as raw:
        offered = [*(raw.metadata.get("render_modes") or ()), raw.render_mode]
    for mode in wanted:
        if mode in offered:
            return mode
    raise InputError(
        f"{flag} needs the render mode {' or '.join(map(repr, wanted))}, and this environment has "
        f"{', '.join(repr(mode) for mode in offered if mode) or 'none'}. List it in the environment's "
        f"metadata['render_modes'] and define render(), or leave {flag} out."
    )


def drawing(source: Source, mode: str, screens: Sequence[Screen]) -> Source:
    """A source whose environments show themselves on `screens`, or in `human` mode in their own window."""
    return dataclasses.replace(source, factory=_DrawingFactory(source.factory, mode, screens))


@contextlib.contextmanager
def quiet_devices() -> Iterator[None]:
    """pygame greets the user, and complains about missing devices even when it only draws into an array."""
    wanted = {"PYGAME_HIDE_SUPPORT_PROMPT": "1", "SDL_AUDIODRIVER": "dummy"}
    if not has_display():
        wanted["SDL_VIDEODRIVER"] = "dummy"
    added = {name: value for name, value in wanted.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


class _DrawingFactory(EnvFactory):
    def __init__(self, inner: EnvFactory, mode: str, screens: Sequence[Screen]) -> None:
        self._inner, self._mode, self._screens = inner, mode, screens

    def make(self, env: str | Callable[..., Any], args: Mapping[str, Any]) -> gymnasium.Env:
        try:
            raw = self._inner.make(env, {**args, "render_mode": self._mode})
        except (InputError, TypeError):  # a function that takes no render_mode; another fault comes up again here
            raw = self._inner.make(env, args)
        if raw.render_mode != self._mode:
            raw.unwrapped.render_mode = self._mode
        return raw if self._mode == "human" else _Frames(raw, self._screens)


class _Frames(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, screens: Sequence[Screen]) -> None:
        super().__init__(env)
        self._screens, self._fps = screens, float(env.metadata.get("render_fps") or _DEFAULT_FPS)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        result = self.env.reset(seed=seed) if options is None else self.env.reset(seed=seed, options=options)
        self._draw()
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._draw()
        return result

    def _draw(self) -> None:
        try:
            frame = np.asarray(self.env.render())
        except ZooError:
            raise
        except Exception as error:
            raise InputError(
                f"The environment could not draw itself: {type(error).__name__}: {str(error).rstrip('.')}. Install "
                "what its render() needs; MuJoCo without a display needs EGL or OSMesa, named in MUJOCO_GL."
            ) from error
        frame = _as_rgb(frame)
        for screen in self._screens:
            screen.show(frame, self._fps)


def _as_rgb(frame: np.ndarray) -> np.ndarray:
    frame = frame[..., None] if frame.ndim == 2 else frame
    if frame.ndim != 3 or frame.shape[2] not in (1, 3, 4) or not frame.size:
        raise InputError(f"The environment's render() gave shape {frame.shape}. Return [height, width, 3] bytes.")
    if frame.dtype.kind in "fb" and frame.max() <= 1:
        frame = frame * 255.0
    frame = frame if frame.dtype == np.uint8 else frame.clip(0, 255).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(frame[..., :3], (*frame.shape[:2], 3)))

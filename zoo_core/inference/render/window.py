"""A window that shows frames at the environment's own pace."""

import contextlib
import importlib.util
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from zoo_core.api import InputError
from zoo_core.api.errors import import_extra
from zoo_core.envs.source import Source
from zoo_core.inference.render.frames import choose_mode, has_display

_NO_DISPLAY = "--render needs a display, and {}. Leave it out; `zoo eval --video FILE` works without one."
_LEAST_SIDE = 400


class WindowClosed(KeyboardInterrupt):
    """The user closed the window, which stops the playing as Ctrl-C does."""


def window_mode(source: Source) -> str:
    """The render mode for a window. Our own is preferred, since it can be closed."""
    if not has_display():
        raise InputError(_NO_DISPLAY.format("there is none"))
    modes = ("rgb_array", "human") if importlib.util.find_spec("pygame") else ("human", "rgb_array")
    return choose_mode(source, modes, "--render")


@contextlib.contextmanager
def open_window(title: str) -> Iterator["Window"]:
    pygame = import_extra("pygame", extra="video", purpose="--render")
    try:
        try:
            pygame.display.init()
        except pygame.error as error:
            raise InputError(_NO_DISPLAY.format(f"it does not open ({error})")) from error
        # Without a working display, SDL falls back on drawing to nowhere.
        if pygame.display.get_driver() in ("offscreen", "dummy") and not os.environ.get("SDL_VIDEODRIVER"):
            raise InputError(_NO_DISPLAY.format("it does not answer"))
        yield Window(pygame, title)
    finally:
        pygame.display.quit()


class Window:
    def __init__(self, pygame: Any, title: str) -> None:
        self.title = title
        self._pygame, self._clock = pygame, pygame.time.Clock()
        self._surface: Any = None

    def show(self, frame: np.ndarray, fps: float) -> None:
        pygame, (height, width, _) = self._pygame, frame.shape
        if self._surface is None:
            zoom = max(1, _LEAST_SIDE // max(height, width))
            self._surface = pygame.display.set_mode((width * zoom, height * zoom), pygame.RESIZABLE)
        if any(event.type == pygame.QUIT for event in pygame.event.get()):
            raise WindowClosed
        image = pygame.image.frombuffer(frame.tobytes(), (width, height), "RGB")
        self._surface.blit(pygame.transform.scale(image, self._surface.get_size()), (0, 0))
        pygame.display.set_caption(self.title)
        pygame.display.flip()
        self._clock.tick(fps)

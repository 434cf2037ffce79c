"""The preprocessors for Atari games."""

from abc import abstractmethod
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from pydantic import Field

from zoo_core.api import LEARNING_BOUNDARY, InputError, Preprocessor
from zoo_core.api.errors import import_extra
from zoo_core.preprocessors.atari_console import Console, LifeLoss, is_plain_game
from zoo_core.preprocessors.basic import RewardClip
from zoo_core.preprocessors.frame_stack import StackFrames

_PLAYING_FIELD = slice(34, 194, 2)


class _Pipeline(Preprocessor):
    """What the three ways to look at a game have in common."""

    frame_skip: int = Field(4, ge=1, le=60, description="Frames that each action lasts, in place of the id's own skip.")
    noop_max: int = Field(30, ge=0, le=1000, description="A game starts after a random wait of fewer frames than this.")
    fire: bool = Field(True, description="Press FIRE at the start, in games that have it.")
    frames: int = Field(4, ge=1, le=64, description="How many observations to stack, oldest first.")
    life_loss: bool = Field(True, description="While training, a lost life ends the episode for learning.")
    clip_rewards: bool = Field(True, description="While training, keep rewards within -1 and 1.")

    def wrap(self, env: gymnasium.Env, *, training: bool) -> gymnasium.Env:
        if not is_plain_game(env):
            raise InputError(
                "The Atari preprocessors need a game of ale-py as it comes, such as ALE/Pong-v5, with discrete actions "
                "and no sound. Put them first in the chain, or choose another with --preprocess."
            )
        if (asked := _chosen_frameskip(env)) not in (None, 1, self.frame_skip):
            raise InputError(
                f"The environment has frameskip={asked}, but its preprocessor does the skipping. Drop that argument "
                f"and set the preprocessor's, as in --preprocess 'atari(frame_skip={np.max(asked)})'."
            )
        env = self._view(env)
        if training and self.life_loss:
            env = LifeLoss(env)
        if self.clip_rewards:
            env = RewardClip(limit=1.0).wrap(env, training=training)
        return StackFrames(env, self.frames)

    @abstractmethod
    def _view(self, env: gymnasium.Env) -> gymnasium.Env:
        """The game with frames skipped, showing one observation for each action."""

    def _console(self, env: gymnasium.Env, look: str) -> Console:
        return Console(env, look, self.frame_skip, self.noop_max, self.fire)


class Atari(_Pipeline):
    size: int = Field(84, ge=16, le=160, description="Side of the square grey image.")

    def _view(self, env: gymnasium.Env) -> gymnasium.Env:
        # OpenCV gives the very pixels that ale-py's vector class does.
        cv2, shape = import_extra("cv2", extra="atari", purpose="The atari preprocessor"), (self.size, self.size)
        return TransformObservation(
            self._console(env, "grey"),
            lambda screen: cv2.resize(screen, shape, interpolation=cv2.INTER_AREA),
            spaces.Box(0, 255, shape, np.uint8),
        )


class AtariPixel(_Pipeline):
    def _view(self, env: gymnasium.Env) -> gymnasium.Env:
        space = spaces.Box(0, 255, (80, 80, 3), np.uint8)
        return TransformObservation(self._console(env, "colour"), lambda screen: screen[_PLAYING_FIELD, ::2], space)


class AtariRam(_Pipeline):
    # A tall stack of rows of bytes would be taken for an image.
    frames: int = Field(4, ge=1, le=15, description="How many observations to stack, oldest first.")

    def _view(self, env: gymnasium.Env) -> gymnasium.Env:
        return self._console(env, "ram")


class PointEpisodes(Preprocessor):
    def wrap(self, env: gymnasium.Env, *, training: bool) -> gymnasium.Env:
        return _EndAtPoints(env) if training else env


class _EndAtPoints(gymnasium.Wrapper):
    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, {**info, LEARNING_BOUNDARY: True} if reward else info


def _chosen_frameskip(env: gymnasium.Env) -> Any:
    """The frameskip that the user gave in place of the id's own, if any."""
    if (spec := env.unwrapped.spec) is None or spec.id not in gymnasium.registry:
        return None
    asked = spec.kwargs.get("frameskip")
    return None if asked == gymnasium.spec(spec.id).kwargs.get("frameskip") else asked


def shows_screen(env: gymnasium.Env) -> bool:
    return is_plain_game(env) and len(env.observation_space.shape or ()) > 1


def shows_ram(env: gymnasium.Env) -> bool:
    return is_plain_game(env) and not shows_screen(env)

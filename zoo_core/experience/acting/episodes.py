"""Plays single episodes by the collectors' own path, for algorithms that score whole episodes."""

from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np

from zoo_core.accel import Accelerator
from zoo_core.api import InputError, Policy, Rollout, VectorEnv
from zoo_core.experience.acting.actor import Actor
from zoo_core.experience.acting.rollouts import part_of
from zoo_core.nets.modes import evaluation_mode, modal_layers

_MOST_STEPS, _MOST_BYTES = 512, 4_000_000


class EpisodePlayer:
    """Runs `policy` in `env`, which has one row and supports `play`. Change the weights in place between episodes.

    With `explore`, the policy gets noise that depends only on the episode's seed.
    """

    def __init__(self, env: VectorEnv, policy: Policy, accel: Accelerator, *, explore: bool = False) -> None:
        if env.rows != 1 or env.pauses:
            raise InputError("An EpisodePlayer needs an environment of one row that never pauses. Open one copy.")
        self._env, self._policy, self._explore = env, policy, explore
        self._actor = Actor(env, policy, accel)
        self._steps = max(1, min(_MOST_STEPS, _MOST_BYTES // env.spaces.observation.nbytes))
        # Compiles the policy now, so that the first episode's time is that of an episode.
        noise = policy.draw_noise(np.random.default_rng(0), 1, 1)[0] if explore else None
        with evaluation_mode(policy) if modal_layers(policy) else nullcontext():
            self._actor.act(env.observations, env.masks, self._actor.state, noise)

    def play(self, seed: int, max_steps: int, options: Mapping[str, Any] | None = None) -> Iterator[Rollout]:
        """The episode in pieces, each of which reuses the arrays of the one before.

        The last has the `Episode`. If that was stopped at `max_steps`, the last of its `resets` is not set.
        """
        env, actor = self._env, self._actor
        rng = np.random.default_rng([seed, 1]) if self._explore else None  # not the environment's stream for this seed
        env.play([seed], [options])
        actor.state.fill(0)
        while max_steps and env.active[0]:
            noise = None if rng is None else self._policy.draw_noise(rng, self._steps, 1)
            rollout, taken = actor.play(self._steps, noise, max_steps)
            max_steps -= taken
            if not max_steps:
                rollout.episodes += env.abandon()
            rollout.env_steps = taken
            yield part_of(rollout, slice(taken))

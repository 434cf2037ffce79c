"""Policies as part of another agent's environment."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from zoo_core.accel import Accelerator
from zoo_core.api import Policy, Stateful
from zoo_core.api.seeding import derive_seed, separate_globals
from zoo_core.envs.source import Source
from zoo_core.envs.worlds.source import WorldSource
from zoo_core.settings.plan import BodyPlan

SNAPSHOTS = 16
LATEST_SHARE = 0.5


class PolicyPlayer:
    """Its weights are replaced in place, between a trainer's steps, so that one trace serves."""

    def __init__(self, policy: Policy, accelerated: bool) -> None:
        self.policy, self.state_size = policy.eval(), policy.state_size
        self._accelerated, self._act = accelerated, Accelerator(enabled=accelerated).function(policy)

    @classmethod
    def untrained(cls, plan: BodyPlan) -> "PolicyPlayer":
        with separate_globals(derive_seed(plan.settings.seed, "player")):
            policy = plan.algorithm.build_policy(plan.config, plan.source.spaces)
        return cls(policy, plan.settings.accel)

    def __reduce__(self) -> tuple[Any, ...]:
        return PolicyPlayer, (self.policy, self._accelerated)

    def __deepcopy__(self, memo: dict[int, Any]) -> "PolicyPlayer":
        return self  # an inline worker copies what it is handed, but must see new weights

    def act(
        self, observations: np.ndarray, masks: np.ndarray | None, state: np.ndarray, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        noise = None if rng is None else self.policy.draw_noise(rng, 1, len(observations))[0]
        return self._act(observations, masks, state, noise)


def opponents_of(name: str, sources: Mapping[str, Mapping[str, Source]]) -> list[str]:
    """The agents that share a world with this one. `sources` is by agent and then by environment."""
    worlds = {env for env, source in sources[name].items() if isinstance(source, WorldSource)}
    return [other for other, theirs in sources.items() if other != name and worlds & theirs.keys()]


def among_opponents(
    name: str, sources: Mapping[str, Mapping[str, Source]], players: Mapping[str, PolicyPlayer]
) -> dict[str, Source]:
    """This agent's sources, with the others playing in its worlds."""
    seated = dict(sources[name])
    for env, own in sources[name].items():
        if isinstance(own, WorldSource):
            theirs = {other: sources[other].get(env) for other in opponents_of(name, sources)}
            roles = [source.role(players[other]) for other, source in theirs.items() if isinstance(source, WorldSource)]
            seated[env] = dataclasses.replace(own, others=tuple(roles))
    return seated


class SelfPlay(Stateful):
    """The opponent in a turn-based game: now the policy as it stands, now one of its earlier snapshots."""

    saved = ("_snapshots", "_next_step", "_rng")
    also_saved = ("_dropped",)

    def __init__(self, plan: BodyPlan) -> None:
        self.rival = PolicyPlayer.untrained(plan)
        self._rng = np.random.default_rng([plan.settings.seed, derive_seed("self-play")])
        self._snapshots: list[dict[str, Any]] = []
        self._next_step = self._dropped = 0

    @property
    def pool(self) -> dict[int, dict[str, Any]]:
        """The weights of the snapshots, by their number since the run began."""
        return dict(enumerate(self._snapshots, self._dropped))

    def choose_rival(self, latest: Policy, steps: int, total_steps: int) -> None:
        weights = latest.state_dict()
        if steps >= self._next_step:
            self._dropped += len(self._snapshots) == SNAPSHOTS
            self._snapshots = [*self._snapshots[1 - SNAPSHOTS :], {k: v.cpu().clone() for k, v in weights.items()}]
            self._next_step = steps + -(-total_steps // SNAPSHOTS)
        if self._rng.random() >= LATEST_SHARE:
            weights = self._snapshots[self._rng.integers(len(self._snapshots))]
        self.rival.policy.load_state_dict(weights)

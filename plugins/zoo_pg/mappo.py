"""PPO for a team (Yu et al. 2022): each agent acts on its own observation, and the critic sees the whole world."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor, nn

from zoo_core.api import Context, Extra, InputError, ObservationLayout, Report, Rollout
from zoo_core.experience import flatten_steps, in_blocks
from zoo_core.nets import ActionDistribution
from zoo_pg.batches import Batch, TeamBatch
from zoo_pg.config import MAPPOConfig
from zoo_pg.team_networks import CentralCritic, TeamPolicy
from zoo_pg.trainer import PolicyGradient

_log = logging.getLogger("zoo")
_WHAT_IT_SEES = {"state": "the environment's state()", "observations": "the observations of all agents"}


class MAPPO(PolicyGradient):
    config: MAPPOConfig
    network: TeamPolicy  # type: ignore[assignment]
    also_saved = ("critic", "_critic_source")
    _batch_type = TeamBatch

    def _with_critic(self) -> Any:
        context, network = self.context, self.network
        source, layout = _critic_input(self.config, context)
        self._critic_source = source
        self._agents = 0 if context.world is None else context.world.agents
        if layout is not None:
            _log.info(f"The critic sees {_WHAT_IT_SEES[source]}.")
            network.critic_fields = {
                "world": Extra(source, layout.shape, layout.dtype, before_step=True),
                "next_world": Extra(source, layout.shape, layout.dtype),
                "agent": Extra("agent"),
            }
        self.critic = CentralCritic(self.config, context.spaces.observation, layout, self._agents + network.state_size)
        self._has_images = context.spaces.observation.has_images or (layout is not None and layout.has_images)
        return _Team(network.actors, self.critic.to(context.device))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        # The two views may be of one size, and the weights would then load.
        if (before := state.get("_critic_source")) and before != self._critic_source:
            raise InputError(
                f"The checkpoint's critic has learnt from {_WHAT_IT_SEES[before]}. Resume with critic_input={before}, "
                "or begin a new run from this one with --init-from."
            )
        super().load_state_dict(state)

    def step(self) -> Report:
        report, rollout = super().step(), self._rollout
        self.critic.own.normalizer.update(rollout.observations[rollout.active])
        if self.critic.world is not None:
            self.critic.world.normalizer.update(rollout.extras["world"][rollout.active])
        return report

    def prepare(self, rollout: Rollout) -> Any:
        self._rollout = rollout
        _, worlds, extra = self._critic_inputs(rollout.observations, "world", rollout.states)
        return TeamBatch(worlds, extra, *super().prepare(rollout))

    def assess(self, observations: Tensor, masks: Tensor | None, states: Tensor, actions: Tensor) -> tuple[Tensor, ...]:
        distribution, _ = self.network.distribution(observations, masks, states)
        return distribution.log_prob(actions), distribution.pack()

    def _assess_rollout(self, rollout: Rollout, columns: list[np.ndarray | None]) -> tuple[np.ndarray, ...]:
        block = min(rollout.active.size, 256 if self._has_images else 1024)
        now = self._critic_inputs(rollout.observations, "world", rollout.states)
        after = self._critic_inputs(rollout.successors, "next_world", rollout.successor_states)
        values = [in_blocks(self.fast_value, inputs, block).reshape(rollout.active.shape) for inputs in (now, after)]
        return *in_blocks(self.fast_assess, columns, block), *values

    def _assess_batch(self, batch: Batch | TeamBatch) -> tuple[ActionDistribution, Tensor]:
        assert isinstance(batch, TeamBatch)
        distribution, _ = self.network.distribution(batch.observations, batch.masks, batch.states, batch.resets)
        return distribution, self.critic(batch.observations, batch.worlds, batch.identities_and_memories)

    def _critic_inputs(self, observations: np.ndarray, world: str, memories: np.ndarray) -> list[np.ndarray | None]:
        """A recurrent actor's return depends on what it remembers, so the critic is shown that too."""
        extras, extra = self._rollout.extras, memories
        if self._agents:
            identities = extras["agent"][..., None] == np.arange(self._agents)
            extra = np.concatenate([identities, memories], 2, dtype=np.float32)
        inputs = observations, extras.get(world), extra if extra.size else None
        return [None if each is None else flatten_steps(each) for each in inputs]


class _Team(nn.Module):
    """All that learns, under the names that `parameter_groups` matches."""

    def __init__(self, actors: nn.Module, critic: CentralCritic) -> None:
        super().__init__()
        self.actors, self.critic = actors, critic

    def value(self, *inputs: Tensor | None) -> Tensor:
        return self.critic(*inputs)


def _critic_input(config: MAPPOConfig, context: Context) -> tuple[Any, ObservationLayout | None]:
    world = context.world
    state = None if world is None or config.critic_input == "observations" else world.state_layout()
    if state is not None:
        return "state", state
    if config.critic_input == "state":
        raise InputError(
            "critic_input=state needs a multi-agent environment with state(). Define that, or leave it out."
        )
    return (None, None) if world is None else ("observations", world.observations_layout())

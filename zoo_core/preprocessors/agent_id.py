"""Tells a policy that several agents share which of them it is acting for."""

import gymnasium
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation

from zoo_core.api import InputError, Preprocessor


class AgentId(Preprocessor):
    def wrap(self, env: gymnasium.Env, *, training: bool) -> gymnasium.Env:
        if (place := getattr(env.unwrapped, "place_in_team", (0, 1))) is None:
            raise InputError(
                "The agent-id preprocessor, which separate actors need, numbers the agents by `possible_agents`, and "
                "an agent of this environment is not in that list. List them all there, or share one actor."
            )
        number, count = place
        space = spaces.Dict({"agent": spaces.Discrete(count), "observation": env.observation_space})
        return TransformObservation(env, lambda observation: {"agent": number, "observation": observation}, space)

"""PettingZoo worlds small enough to work out by hand."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Comings(ParallelEnv):
    """A dies at step 2, C is born at step 3, and the rest are cut off at 5. An agent sees (its number, the step)."""

    metadata = {"name": "comings"}  # noqa: RUF012
    NUMBERS = {"A": 1, "B": 2, "C": 3}  # noqa: RUF012

    def __init__(self, listed=True):
        if listed:
            self.possible_agents = list(self.NUMBERS)

    def observation_space(self, agent):
        return spaces.Box(0, 10, (2,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.time = ["A", "B"], 0
        return self.seen(self.agents), {name: {} for name in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        self.time += 1
        names = [*self.agents, *(["C"] if self.time == 3 else [])]
        dead = {name: name == "A" and self.time == 2 for name in names}
        cut = dict.fromkeys(names, self.time == 5)
        self.agents = [name for name in names if not (dead[name] or cut[name])]
        rewards = {name: float(10 * self.NUMBERS[name] + self.time) * (name in actions) for name in names}
        return self.seen(names), rewards, dead, cut, {name: {} for name in names}

    def seen(self, names):
        return {name: np.array([self.NUMBERS[name], self.time], np.float32) for name in names}


class Guessing(ParallelEnv):
    """The hider picks one of three places, and two seekers score if they pick the same. It sees more than they do."""

    metadata = {"name": "guessing", "render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, rounds=6, render_mode=None):
        self.possible_agents = ["seeker_0", "seeker_1", "hider_0"]
        self.rounds, self.render_mode = rounds, render_mode

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (3 if agent == "hider_0" else 2,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self.time, self.rng = list(self.possible_agents), 0, np.random.default_rng(seed)
        return self.seen(), {name: {} for name in self.agents}

    def step(self, actions):
        self.time += 1
        rewards = {name: float(actions[name] == actions["hider_0"]) for name in self.agents[:2]}
        rewards["hider_0"] = -sum(rewards.values())
        observations, over = self.seen(), dict.fromkeys(self.agents, self.time == self.rounds)
        self.agents = [] if self.time == self.rounds else self.agents
        return observations, rewards, dict.fromkeys(over, False), over, {name: {} for name in over}

    def seen(self):
        return {name: self.rng.uniform(-1, 1, self.observation_space(name).shape) for name in self.agents}

    def render(self):
        return np.full((16, 16, 3), 30 * self.time, np.uint8)


class Nim(AECEnv):
    """Take one or two of the stones, with a mask in the info; whoever takes the last wins."""

    metadata = {"name": "nim"}  # noqa: RUF012

    def __init__(self, stones=7):
        self.possible_agents, self.stones = ["first", "second"], stones

    def observation_space(self, agent):
        return spaces.Discrete(self.stones + 1)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.left, self.agent_selection = list(self.possible_agents), self.stones, "first"
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0.0), dict.fromkeys(self.agents, 0.0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.tell()

    def observe(self, agent):
        return self.left

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            self._was_dead_step(action)
            return
        assert action < self.left
        self.left -= action + 1
        self.agent_selection = next(name for name in self.agents if name != mover)
        if not self.left:
            self._cumulative_rewards = {mover: 1.0, self.agent_selection: -1.0}
            self.terminations = dict.fromkeys(self.agents, True)
        self.tell()

    def tell(self):
        self.infos = {name: {"action_mask": np.arange(2) < self.left} for name in self.agents}

"""The usual slips in a hand-written PettingZoo game are named, at whichever step they first show."""

import contextlib
import copy

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from zoo_core.api import ZooError
from zoo_core.settings.examining import examine_env
from zoo_core.settings.run import RunSettings

pettingzoo = pytest.importorskip("pettingzoo")


class Game:
    possible_agents = ("a", "b")

    def __init__(self, slip=None):
        self.slip, self.metadata = slip, {"name": "game"}

    def observation_space(self, agent):
        return Box(0, 9, (2,))

    def action_space(self, agent):
        return Discrete(2)

    def observe(self, agent):
        return np.zeros(1 if self.slip == "shape" and self.moves == 3 else 2, np.float32)

    def close(self):
        pass


class Turns(Game, pettingzoo.AECEnv):
    """Six moves, each of which pays its mover 1."""

    def reset(self, seed=None, options=None):
        self.moves, self.agents, self.agent_selection = 0, ["a", "b"], "a"
        self.rewards, self._cumulative_rewards = dict.fromkeys("ab", 0), dict.fromkeys("ab", 0)
        self.terminations, self.truncations = dict.fromkeys("ab", False), dict.fromkeys("ab", False)
        self.infos = {} if self.slip == "infos" else {"a": {}, "b": {}}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover] and self.slip != "none-is-a-move":
            return None if self.slip == "dead" else self._was_dead_step(action)
        self.moves += 1 + 0 * int(action)
        if self.slip != "clear":
            self._cumulative_rewards[mover] = 0
        self.rewards = {name: int(name == mover and self.slip != "by-hand") for name in self.agents}
        self.agent_selection = "c" if self.slip == "turn" else "b" if mover == "a" else "a"
        self.terminations = dict.fromkeys("ab", self.moves == 6)
        if self.slip == "by-hand":
            self._cumulative_rewards[mover] = 1
        elif self.slip != "accumulate":
            self._accumulate_rewards()
        if self.slip == "vanish" and self.moves == 6:
            self.agents = []
        return None


class Knockout(Game, pettingzoo.AECEnv):
    """It has snapshots. "c" never moves, and may be knocked out. The two moves between one's turns pay -1 and 1."""

    possible_agents = ("a", "b", "c")
    FIELDS = ("moves", "agents", "agent_selection", "rewards", "_cumulative_rewards", "terminations")

    def reset(self, seed=None, options=None):
        self.moves, self.agents, self.agent_selection = 0, ["a", "b", "c"], "a"
        self.rewards, self._cumulative_rewards = dict.fromkeys("abc", 0), dict.fromkeys("abc", 0)
        self.terminations, self.truncations = dict.fromkeys("abc", False), dict.fromkeys("abc", False)
        self.infos = {name: {} for name in "abc"}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        self.moves += 1
        self._cumulative_rewards[mover] = 0
        self.rewards = dict.fromkeys(self.agents, (-1) ** self.moves)
        self.terminations = {name: self.moves == 8 or (name == "c" and self.slip == "out") for name in self.agents}
        self.agent_selection = "b" if mover == "a" else "a"
        self._accumulate_rewards()
        self._deads_step_first()
        return None

    def state_dict(self):
        return copy.deepcopy({name: getattr(self, name) for name in self.FIELDS})

    def load_state_dict(self, state):
        vars(self).update(state)


class Together(Game, pettingzoo.ParallelEnv):
    def reset(self, seed=None, options=None):
        self.moves, self.agents = 0, ["a", "b"]
        return {name: self.observe(name) for name in self.agents}, {}

    def step(self, actions):
        self.moves += 1
        slip = self.slip if self.moves == 3 else None
        rewards = {"keys": {0: 1, 1: 1}, "scalar": 1.0, "nan": {"a": np.nan}}.get(slip, {"a": 1, "b": 1})
        ended = {"all": {"__all__": True}, "flag": {"a": 0.5}}.get(slip, dict.fromkeys("ab", self.moves == 3))
        result = {name: self.observe(name) for name in self.agents}, rewards, ended, {}, {}
        return result[:4] if slip == "four" else result


def scores(game, slip):
    source = examine_env(RunSettings.parse({"env": game, "env_args": {"slip": slip}})).source
    with contextlib.closing(source.open([0])) as env:
        env.reset()
        return {episode.score for _ in range(12) for episode in env.step(np.zeros((env.rows, 1), np.int64))}


@pytest.mark.parametrize(("game", "slip"), [(Turns, None), (Turns, "by-hand"), (Together, None)])
def test_a_correct_game_passes(game, slip):
    assert scores(game, slip) == {3}


@pytest.mark.parametrize(
    ("game", "slip", "message"),
    [
        (Turns, "dead", "game, at step 6 .* finished agent 'a' another turn.*_was_dead_step"),
        (Turns, "none-is-a-move", "step 6 .*_was_dead_step"),
        (Turns, "accumulate", r"step 2 .* 'a' a reward of 0 from last\(\).*_accumulate_rewards"),
        (Turns, "clear", r"step 4 .* earlier reward of 1 again.*_cumulative_rewards\[agent\] = 0"),
        (Turns, "vanish", "step 6 .* left `agents` before it was shown"),
        (Turns, "turn", "step 1 .* the turn to 'c'"),
        (Turns, "infos", "step 0 .* no entry for 'a' in `infos`"),
        (Turns, "shape", r"step 3 .* 'b' an observation .* shape \(1,\), not \(2,\)"),
        (Together, "shape", r"step 3 .* shape \(1,\), not \(2,\)"),
        (Together, "keys", "step 3 .* `rewards` for [01], which is none of its agents"),
        (Together, "scalar", "step 3 .* a float for `rewards`"),
        (Together, "nan", "step 3 .* 'a' a reward that is NaN"),
        (Together, "all", "step 3 .* `terminations` for '__all__'"),
        (Together, "flag", "step 3 .* 0.5 for `terminated`"),
        (Together, "four", r"step 3 .* 4 values from step\(\)"),
    ],
)
def test_a_slip_is_named(game, slip, message):
    with pytest.raises(ZooError, match=message):
        scores(game, slip)


@pytest.mark.parametrize("slip", [None, "out"])
@pytest.mark.parametrize("steps", [1, 2, 3])
def test_a_correct_game_passes_after_a_snapshot_is_loaded(slip, steps):
    source = examine_env(RunSettings.parse({"env": Knockout, "env_args": {"slip": slip}})).source
    with contextlib.closing(source.open(range(4))) as original, contextlib.closing(source.open(range(4))) as restored:
        actions = np.zeros((4, 1), np.int64)
        original.reset()
        for _ in range(steps):
            original.step(actions)
        restored.load_state_dict(original.state_dict())
        for _ in range(6):
            assert restored.step(actions) == original.step(actions)
            assert restored.rewards.tolist() == original.rewards.tolist()


def test_one_game_cannot_serve_as_several_copies():
    game = Together()
    with pytest.raises(ZooError, match="same object each time"):
        examine_env(RunSettings.parse({"env": lambda: game})).source.open(range(2))

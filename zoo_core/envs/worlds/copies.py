"""One copy of a world: who is alive in it, whose turn it is, and how it comes back in mid-episode."""

import copy
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from zoo_core.api.seeding import derive_seed
from zoo_core.envs.access import BEFORE_RESET, EnvHandle
from zoo_core.envs.batched.copies import load_layers
from zoo_core.envs.worlds.bodies import AgentEnv, Body
from zoo_core.envs.worlds.pettingzoo import StepResult, World, matches
from zoo_core.envs.worlds.random_agents import RandomAgent, set_action
from zoo_core.envs.worlds.sides import Side

MAX_LOGGED_NUMBERS = 1_000_000


class WorldCopy:
    """An id belongs to the first of `sides` that matches it, and with none it plays at random.

    In a turn-based game the first side takes just one of its ids in each episode.
    """

    def __init__(
        self, env: gymnasium.Env, sides: Sequence[Side], position: int, index: int, seed: int, training: bool
    ) -> None:
        assert isinstance(env.unwrapped, World)
        self.env, self.world, self.sides = env, env.unwrapped, sides
        self.position, self.index, self._run_seed, self._training = position, index, seed, training
        self.episode = -1
        self.handle = EnvHandle([self.world.game, self.world.game.unwrapped])
        self._steps = 0
        self._log: list[float] | None = None
        self._returns: dict[Hashable, float] = {}
        self._seen: dict[str, np.ndarray] = {}
        self.living: dict[Hashable, tuple[Any, Side | None]] = {}
        self.waiting: list[tuple[Any, Side | None]] = []
        """Those that are to act next. When it is empty, the episode is over."""

    @property
    def needs_action(self) -> bool:
        """Whether the first side is to act."""
        return any(side is self.sides[0] for _, side in self.waiting)

    @property
    def change_step(self) -> int:
        """The step at which a restore is to repeat a change made now. It matters only if the episode is replayed."""
        return BEFORE_RESET if self._log is None else self._steps

    def next_episode(self) -> None:
        self.episode += 1
        self.begin(derive_seed(self._run_seed, self.index, self.episode))

    def begin(self, seed: int, options: Mapping[str, Any] | None = None) -> None:
        self.cut_off()
        self._seed, self._births, self._rng = seed, 0, np.random.default_rng([seed, 1])
        self._steps, self._log = 0, None if self.world.snapshots else []
        self.handle.begin_episode()
        results: Any = self.env.reset(seed=seed, options=None if options is None else dict(options))
        self._seat, self._returns = None, {}
        if self.world.turn_based:
            seats = [name for name in self.world.game.agents if matches(name, self.sides[0].role.patterns)]
            self._seat = seats[self._rng.integers(len(seats))] if seats else None
        self._deliver(results)

    def advance(self) -> None:
        """Take one step of the world, once the first side has given its bodies actions."""
        for other in self.sides[1:]:
            if bodies := [body for body, side in self.waiting if side is other]:
                other.play(self.position, bodies, self._rng)
        for agent, side in self.waiting:
            if side is None:
                agent.choose(self._rng)
        self._step()

    def cut_off(self) -> None:
        for body, side in self.living.values():
            if side is not None:
                side.release(body, False, {})
        self.living, self.waiting = {}, []

    def points(self) -> float | None:
        """In a turn-based game that it began, the share of the first side's other seats that its own leads.

        A tie counts half. None if there was nobody to compare with.
        """
        patterns, returns = self.sides[0].role.patterns, self._returns
        others = [total for name, total in returns.items() if name != self._seat and matches(name, patterns)]
        if self._seat not in returns or not others:
            return None
        return float(np.mean(np.sign(returns[self._seat] - np.array(others))) + 1) / 2

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {"episode": self.episode, "rng": self._rng.bit_generator.state, "shown": self._shown()}
        state |= self.handle.state_dict()
        if (recorder := self.sides[0].recorder) is not None:
            state |= recorder.state_dict(self.sides[0].rows_of(self.position))
        if any(side.state.size for side in self.sides[1:]):
            state["memories"] = [side.state[side.rows_of(self.position)].copy() for side in self.sides[1:]]
        if not self.world.snapshots:
            return state | {"actions": None if self._log is None else np.array(self._log)}
        living = [
            (name, None, agent.mask) if side is None else (name, self.sides.index(side), self._save(agent))
            for name, (agent, side) in self.living.items()
        ]
        waiting = [agent.name for agent, _ in self.waiting]
        game = self.world.game.state_dict()
        return state | {"game": game, "living": living, "waiting": waiting, "births": self._births, "seat": self._seat}

    def restore(self, state: Mapping[str, Any]) -> bool:
        """Whether it came back to where it was."""
        if self.handle.load_state_dict(state):
            self.begin(0)  # an attribute may not exist until the first reset
            self.handle.redo(BEFORE_RESET)
        self.episode = state["episode"] - 1
        self.next_episode()
        if "game" in state:
            self._load_snapshot(state)
        restored = "game" in state or (state["actions"] is not None and self._replay(state["actions"].tolist()))
        self.handle.redo()
        if not restored:
            return False
        if (recorder := self.sides[0].recorder) is not None:
            recorder.load_state_dict(self.sides[0].rows_of(self.position), state)
        for side, memory in zip(self.sides[1:], state.get("memories", ()), strict="memories" in state):
            side.state[side.rows_of(self.position)] = memory
        self._rng.bit_generator.state = state["rng"]
        return all(map(np.array_equal, self._shown(), state["shown"]))

    def _step(self) -> None:
        self._steps += 1
        if self._log is not None:
            for agent, _ in self.waiting:
                self._log += agent.encoded_action
            if len(self._log) > MAX_LOGGED_NUMBERS:
                self._log = None
        snapshot = self.world.snapshots and self.world.turn_based
        results: Any = self.env.step({agent.name: agent.start_step(snapshot) for agent, _ in self.waiting})
        self._deliver(results)

    def _deliver(self, results: Mapping[Hashable, StepResult]) -> None:
        self.waiting, newborn, cut_off = [], [], False
        self._results, self._seen = results, {}
        for name, result in results.items():
            over = result[2] or result[3]
            if self.world.turn_based:
                self._returns[name] = self._returns.get(name, 0.0) + float(result[1])
            if (entry := self.living.get(name)) is None:
                newborn += [] if over else [name]
                continue
            agent, side = entry
            if side is not None:
                observation, reward, terminated, truncated, info = agent.finish_step(result)
                # The world cannot go on without an agent that a preprocessor, such as a time limit, has stopped.
                if side is self.sides[0] and (terminated or truncated) and not over:
                    over = cut_off = True
                side.record(agent, observation, reward, over, info)
                if side.recorder is not None:
                    side.recorder.step(agent.row, info, self.handle, over)
                    side.recorder.show_world(agent.row, None if result[2] else self._view, before_step=False)
                    if not over:
                        side.recorder.show_world(agent.row, self._view, before_step=True)
                if over:
                    side.release(agent, bool(terminated), info)
            elif not over:
                agent.observe(result)
            if over:
                del self.living[name]
            else:
                self.waiting.append(entry)
        if cut_off:
            self.cut_off()
            return
        for name in newborn:  # only now, so that they can take the rows of the dead
            self._add_agent(name, results[name])

    def _add_agent(self, name: Hashable, result: StepResult) -> None:
        sides = self.sides[1:] if self.world.turn_based and name != self._seat else self.sides
        side = next((side for side in sides if matches(name, side.role.patterns)), None)
        agent = self._new_agent(name, side)
        self._births += 1
        if side is None:
            agent.observe(result)
        else:
            observation, info = agent.begin(result, derive_seed(self._seed, self._births))
            side.admit(self.position, agent, observation, info)
            if side.recorder is not None:
                listed = self.world.possible_ids
                number = listed.index(name) if name in listed else len(listed) + self._births - 1
                side.recorder.begin(agent.row, info, self.handle, copy=self.index, episode=self.episode, agent=number)
                side.recorder.show_world(agent.row, self._view, before_step=True)
        self.waiting.append(self.living[name])

    def _view(self, source: str) -> np.ndarray:
        """Read once a step, however many agents are shown it."""
        if source not in self._seen:
            self._seen[source] = self.sides[0].views[source].read(self.world, self._results)
        return self._seen[source]

    def _new_agent(self, name: Hashable, side: Side | None) -> Any:
        agent: Any
        if side is None:
            agent = RandomAgent(self.world, name)
        else:
            agent = Body(name, AgentEnv.of(self.world, name, side.role.patterns), side.role.chain, self._training)
        self.living[name] = (agent, side)
        return agent

    def _shown(self) -> list[np.ndarray]:
        return [array[rows].copy() for array, rows in self._arrays_shown()]

    def _arrays_shown(self) -> list[tuple[np.ndarray, slice]]:
        arrays = [(array, side) for side in self.sides for array in (side.observations, side.masks)]
        return [(array, side.rows_of(self.position)) for array, side in arrays if array is not None]

    def _replay(self, numbers: list[float]) -> bool:
        start = 0
        while start < len(numbers) and self.waiting:
            self.handle.redo(self._steps)
            for agent, side in self.waiting:
                codec = agent.codec if side is None else side.role.actions
                encoded = numbers[start : (start := start + codec.layout.width)]
                if len(encoded) < codec.layout.width:
                    return False
                set_action(agent, codec, encoded)
            self._step()
        return self.needs_action

    @staticmethod
    def _save(body: Body) -> tuple[Any, ...]:
        return body.row, body.length, body.encoded_action, body.saved_layers()

    def _load_snapshot(self, state: Mapping[str, Any]) -> None:
        self.cut_off()
        self.world.load_snapshot(copy.deepcopy(state["game"]))
        self._births, self._seat = state["births"], state["seat"]
        for name, number, saved in state["living"]:
            side = None if number is None else self.sides[number]
            agent = self._new_agent(name, side)
            if side is None:
                agent.mask = saved
                continue
            row, agent.length, encoded, layers = saved
            # With another number of workers, this copy has another position in its batch.
            agent.row = side.rows_of(self.position).start + row % side.role.places
            load_layers(agent.env, layers)
            if encoded:
                set_action(agent, side.role.actions, encoded)
            if name not in state["waiting"]:
                agent.start_step(snapshot=True)
            side.seat(agent)
        self.waiting = [self.living[name] for name in state["waiting"]]
        for (array, rows), values in zip(self._arrays_shown(), state["shown"], strict=True):
            array[rows] = values

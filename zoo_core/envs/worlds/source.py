"""A checked recipe for copies of a multi-agent world, as one role sees them."""

import contextlib
import dataclasses
import functools
import json
import re
import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from zoo_core.api import EnvFactory, EnvRequest, InputError, RunError, VectorEnv
from zoo_core.api.seeding import separate_globals
from zoo_core.envs.actions import ActionCodec
from zoo_core.envs.batched.copies import SHARED_INSTANCE
from zoo_core.envs.observations import ObservationCodec
from zoo_core.envs.source import Source, codecs_of
from zoo_core.envs.worlds.bodies import AgentEnv, Body
from zoo_core.envs.worlds.copies import WorldCopy
from zoo_core.envs.worlds.pettingzoo import StepResult, World, matches
from zoo_core.envs.worlds.random_agents import RandomAgent
from zoo_core.envs.worlds.sides import Player, Role, Side
from zoo_core.envs.worlds.vector import WorldsEnv

_MOST_STEPS_TO_A_TURN = 1_000
_IDS_SHOWN = 8


@dataclass(frozen=True, kw_only=True)
class WorldSource(Source):
    ids: tuple[Hashable, ...]
    """Those of the role that are known before an episode is played."""
    most_alive: int
    turn_based: bool
    listed: int
    """The length of `possible_agents`."""
    unlisted: tuple[Hashable, ...]
    """Without that list, a known id for each agent that can be alive at once, whoever plays it."""
    others: tuple[Role, ...] = ()
    rival: Player | None = None
    """In a turn-based game, who plays the role's other ids, always exploring. With none, they play at random."""

    @classmethod
    def examine(cls, factory: EnvFactory, request: EnvRequest, seed: int, raw: gymnasium.Env) -> "WorldSource":
        world = raw.unwrapped
        assert isinstance(world, World)
        start = time.perf_counter()
        results = world.reset(seed=seed)
        seconds = time.perf_counter() - start
        ids = _own_ids(world, request)
        most_alive = request.max_agents or _most_alive(world, request.ids)
        unlisted = [ids[0]] * max(most_alive, _most_alive(world, ())) if not world.possible_ids else []
        name, first = _first_turn(world, request, results, np.random.default_rng(seed))
        body = Body(name, AgentEnv.of(world, name, request.ids), request.preprocessors or (), request.training)
        play = functools.partial(_random_play, world, request)
        observations, actions, sample = codecs_of(body.env, body.begin(first, seed)[1], request.read_as, play)
        return cls(
            *(factory, dataclasses.replace(request, read_as=observations.read_as), seed, observations, actions),
            *(seconds, None, (), sample),
            ids=tuple(ids),
            most_alive=most_alive,
            turn_based=world.turn_based,
            listed=len(world.possible_ids),
            unlisted=tuple(unlisted),
        )

    @property
    def plays_itself(self) -> bool:
        return self.turn_based and len(self.ids) > 1

    def role(self, player: Player | None) -> Role:
        places = 1 if self.turn_based and player is None else self.most_alive
        chain = self.request.preprocessors or ()
        return Role(self.request.ids, chain, self.observations, self.actions, places, player)

    def for_evaluation(self, args: Mapping[str, Any]) -> "WorldSource":
        source = super().for_evaluation(args)
        assert isinstance(source, WorldSource)
        source = dataclasses.replace(source, rival=None)
        if not args:
            return source
        with source.fresh_world() as world:  # other arguments may bring more agents
            others = [
                dataclasses.replace(role, places=max(role.places, _most_alive(world, role.patterns)))
                for role in self.others
            ]
            most_alive = max(self.most_alive, _most_alive(world, self.request.ids))
        return dataclasses.replace(source, others=tuple(others), most_alive=most_alive)

    @contextlib.contextmanager
    def fresh_world(self) -> Iterator[World]:
        """One to look at, which has been reset."""
        with separate_globals(0), contextlib.closing(self.make()) as raw:
            raw.unwrapped.reset(seed=0)
            yield raw.unwrapped

    def open(
        self, indices: Sequence[int], *, native: bool = True, arrays: Mapping[str, np.ndarray] | None = None
    ) -> VectorEnv:
        request = self.request
        roles = [(role, request.training) for role in self.others]
        roles += [(self.role(self.rival), True)] if self.rival and self.plays_itself else []
        with contextlib.ExitStack() as on_failure:
            worlds = self._make_several(len(indices), not native, on_failure)
            if len({id(world.unwrapped.game.unwrapped) for world in worlds}) < len(worlds):
                raise InputError(SHARED_INSTANCE)
            sides = [
                Side(self.role(None), len(worlds), request.info_keys),
                *(Side(role, len(worlds), explores=explores) for role, explores in roles),
            ]
            copies = [
                WorldCopy(raw, sides, position, indices[position], self.seed, request.training)
                for position, raw in enumerate(worlds)
            ]
            on_failure.pop_all()
        return WorldsEnv(copies, self.unlisted)


def first_seat(world: World, patterns: Sequence[str]) -> AgentEnv:
    """One of the role's agents as a Gymnasium environment, for choosing a preprocessor."""
    world.reset(seed=0)
    return AgentEnv(*world.spaces_of(matching_ids(world, patterns)[0]))


def matching_ids(world: World, patterns: Sequence[str]) -> list[Hashable]:
    known = list(dict.fromkeys([*world.possible_ids, *world.game.agents]))
    if not known:
        raise InputError("The environment has no agents after reset(). List their ids in its `agents`.")
    for pattern in patterns:
        if not any(matches(name, [pattern]) for name in known):
            raise InputError(f"No agent's id matches {pattern!r}. The ids are {_listed(known)}.")
    return [name for name in known if matches(name, patterns)]


def _own_ids(world: World, request: EnvRequest) -> list[Hashable]:
    ids = matching_ids(world, request.ids)
    kinds: dict[Any, list[Hashable]] = {}
    for name in ids:
        observations, actions = world.spaces_of(name)
        kinds.setdefault((_kind_of(observations), repr(actions)), []).append(name)
    if len(kinds) > 1:
        raise _unlike_agents(world, request, list(kinds.values()))
    return ids


def _kind_of(observations: gymnasium.Space) -> Any:
    try:
        return ObservationCodec(observations).layout
    except InputError:  # a preprocessor or a reading may yet make it fit
        return repr(observations)


def _most_alive(world: World, patterns: Sequence[str]) -> int:
    # PettingZoo's own `max_num_agents` counts `possible_agents`, and is absent without them.
    stated = None if world.possible_ids else getattr(world.game, "max_num_agents", None)
    return stated or len(matching_ids(world, patterns))


def _first_turn(
    world: World, request: EnvRequest, results: Mapping[Hashable, StepResult], rng: np.random.Generator
) -> tuple[Hashable, StepResult]:
    for _ in range(_MOST_STEPS_TO_A_TURN):
        for name, item in results.items():
            if matches(name, request.ids) and not (item[2] or item[3]):
                return name, item
        results = _random_step(world, results, rng)
    raise InputError(
        f"In {_MOST_STEPS_TO_A_TURN:,} steps of random play, no agent that matches {list(request.ids)} had to act. "
        "Choose ids that do."
    )


def _random_play(world: World, request: EnvRequest, _: ActionCodec) -> Iterator[Any]:
    """What the role's agents are shown. Each passes through the preprocessors as if it began a life."""
    rng = np.random.default_rng(0)
    results = world.reset(seed=0)
    for _step in range(_MOST_STEPS_TO_A_TURN):
        for name, item in results.items():
            if matches(name, request.ids):
                body = Body(name, AgentEnv.of(world, name, request.ids), request.preprocessors or (), request.training)
                yield body.begin(item, 0)[0]
        results = _random_step(world, results, rng)


def _random_step(world: World, results: Mapping[Hashable, StepResult], rng: np.random.Generator) -> Any:
    actions = {}
    for name, item in results.items():
        if not (item[2] or item[3]):
            agent = RandomAgent(world, name)
            agent.observe(item)
            agent.choose(rng)
            actions[name] = agent.action
    try:
        return world.step(actions) if actions else world.reset(seed=int(rng.integers(2**31)))
    except RunError as error:
        raise InputError(str(error)) from error


def _unlike_agents(world: World, request: EnvRequest, groups: Sequence[Sequence[Hashable]]) -> InputError:
    env = request.env if isinstance(request.env, str) else "file.py:callable"
    lines = [f"env = {json.dumps(env)}"]
    if request.args:
        pairs = (f"{key} = {json.dumps(value, default=str)}" for key, value in request.args.items())
        lines.append(f"env_args = {{{', '.join(pairs)}}}")
    everyone = [name for group in groups for name in group]
    for number, group in enumerate(groups, 1):
        patterns = list(dict.fromkeys(re.sub(r"\d+$", "*", str(name)) for name in group))
        if [name for name in everyone if matches(name, patterns)] != list(group):
            patterns = [str(name) for name in group]
        lines += ["[[agents]]", f'name = "side-{number}"', 'algorithm = "ppo"', f"ids = {json.dumps(patterns)}"]
    kinds = "; ".join(
        "{} with observations {} and actions {}".format(_listed(group), *world.spaces_of(group[0])) for group in groups
    )
    return InputError(
        f"One policy cannot be shared by agents whose spaces differ: {kinds}. Give each kind an agent of its own: "
        "save these lines as spec.toml, and train them with `zoo run spec.toml`.\n" + "\n".join(lines)
    )


def _listed(ids: Sequence[Hashable]) -> str:
    return ", ".join(map(str, ids[:_IDS_SHOWN])) + (" and more" if len(ids) > _IDS_SHOWN else "")

"""A whole world as one array, for a centralised critic: its `state()`, or the observations of all its agents."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from zoo_core.api import ObservationLayout, RunError
from zoo_core.envs.observations import ObservationCodec
from zoo_core.envs.worlds.bodies import AgentEnv
from zoo_core.envs.worlds.pettingzoo import StepResult, World
from zoo_core.preprocessors.image import Image, has_large_image

Results = Mapping[Hashable, StepResult]
_MISFITS = (ValueError, TypeError, KeyError, IndexError)


class StateView:
    """A state with no `state_space` is read as `size` plain numbers."""

    _change: Callable[[Any], Any]

    def __init__(self, world: World, size: int) -> None:
        declared = getattr(world.game, "state_space", None)
        self._declared = given = declared if isinstance(declared, spaces.Space) else None
        space, self._change = (spaces.Box(-np.inf, np.inf, (size,)), np.ravel) if given is None else _shrunk(given)
        self._codec = ObservationCodec(space)
        self.layout: ObservationLayout = self._codec.layout

    def read(self, world: World, results: Results) -> np.ndarray:
        row, state = np.zeros(self.layout.shape, self.layout.dtype), world.game.state()
        try:
            changed = self._change(state)
            for leaf, out in self._codec.parts_of(row):
                leaf.write(out, changed)
        except _MISFITS as error:
            expected = self._declared or f"the {len(row)} numbers that it gave at first"
            raise RunError(
                f"The environment's state() gave {state!r:.200}, which does not fit {expected}. Give a state of one "
                "shape, also when agents are gone and after the last step, and declare it as `state_space`."
            ) from error
        floats = self._codec.floats(row[None])
        if floats is not None and not np.isfinite(floats).all():
            raise RunError("The environment's state() gave a value that is NaN or infinite. Mend the environment.")
        return row


class JointView:
    """A place for each of `possible_agents`, which is blank while that agent is absent, and a flag for each place.

    A world with no such list has a place like that of each of `unlisted`, which the living fill in order.
    """

    def __init__(self, world: World, unlisted: Sequence[Hashable]) -> None:
        self._places = {name: place for place, name in enumerate(world.possible_ids)}
        seen = [_shrunk(world.spaces_of(name)[0]) for name in world.possible_ids or unlisted]
        self._changes = [change for _, change in seen]
        self._codec = ObservationCodec(spaces.Tuple([*(space for space, _ in seen), spaces.MultiBinary(len(seen))]))
        self.layout: ObservationLayout = self._codec.layout

    def read(self, world: World, results: Results) -> np.ndarray:
        # One that is cut off is still there, since its value is asked for.
        seen = {name: result[0] for name, result in results.items() if not result[2] and result[0] is not None}
        if world.turn_based:
            seen = {name: seen[name] if name in seen else world.game.observe(name) for name in world.game.agents} | seen
        count = len(self._changes)
        places = self._places or dict(zip(seen, range(count), strict=False))
        present = {places[name]: value for name, value in seen.items() if name in places}
        row = np.zeros(self.layout.shape, self.layout.dtype)
        try:
            values = {place: self._changes[place](value) for place, value in present.items()}
            values[count] = [place in present for place in range(count)]
            for leaf, out in self._codec.parts_of(row):
                if leaf.path[0] in values:
                    leaf.write(out, values)
        except _MISFITS as error:
            raise RunError(
                f"One of the agents {list(seen)} has an observation that does not fit its space ({error}). Give each "
                "living agent one, whoever's turn it is."
            ) from error
        return row


def state_layout(world: World) -> ObservationLayout | None:
    """Of a world that has been reset. None if it has no `state()`."""
    game = world.game
    # Hand-written games often keep their data in an attribute of that name.
    if not callable(method := getattr(game, "state", None)) or not callable(getattr(game.unwrapped, "state", method)):
        return None
    try:
        state = method()
    except NotImplementedError:
        return None
    if state is None:
        return None
    if not isinstance(getattr(game, "state_space", None), spaces.Space):
        try:
            np.asarray(state, np.float32)
        except _MISFITS as error:
            raise RunError(
                f"The environment's state() gave {state!r:.200}, which is not one array of numbers. Give one, declare "
                "its parts in a `state_space` attribute, or have the critic see the agents' observations instead."
            ) from error
    view = StateView(world, np.asarray(state, object).size)
    view.read(world, {})
    return view.layout


def _shrunk(space: spaces.Space) -> tuple[spaces.Space, Callable[[Any], Any]]:
    """With large images made smaller, as they are for a policy."""
    if not has_large_image(env := AgentEnv(space, spaces.Discrete(1))):
        return space, lambda value: value
    wrapped: Any = Image.parse({}, "image").wrap(env, training=True)
    return wrapped.observation_space, wrapped.observation

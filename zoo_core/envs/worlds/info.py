"""What a trainer may know of its multi-agent environments, beyond the spaces."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from zoo_core.api import InputError, ObservationLayout, RunError, WorldInfo
from zoo_core.envs.source import Source
from zoo_core.envs.worlds.pettingzoo import World
from zoo_core.envs.worlds.source import WorldSource
from zoo_core.envs.worlds.views import JointView, state_layout

_Found = TypeVar("_Found")
_UNLIKE = (
    "A centralised critic needs the same view of each of its agent's environments, and these differ. Give each "
    "environment an agent of its own, or choose an algorithm without such a critic."
)


def world_info(sources: Sequence[Source]) -> WorldInfo | None:
    worlds = [source for source in sources if isinstance(source, WorldSource)]
    if worlds and len(worlds) < len(sources):
        raise InputError(_UNLIKE)
    return _Worlds(worlds) if worlds else None


class _Worlds:
    """Layouts are found only when asked for, so that a faulty `state()` troubles only those who use it."""

    def __init__(self, sources: Sequence[WorldSource]) -> None:
        self._sources = sources
        self.agents = max(source.listed for source in sources)

    def state_layout(self) -> ObservationLayout | None:
        return self._in_all(lambda world, _: state_layout(world))

    def observations_layout(self) -> ObservationLayout:
        return self._in_all(lambda world, source: JointView(world, source.unlisted).layout)

    def _in_all(self, find: Callable[[World, WorldSource], _Found]) -> _Found:
        found = []
        for source in self._sources:
            try:
                with source.fresh_world() as world:
                    found.append(find(world, source))
            except RunError as error:  # nothing has run yet
                raise InputError(str(error)) from error
        if len(set(found)) > 1:
            raise InputError(_UNLIKE)
        return found[0]

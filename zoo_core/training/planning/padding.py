"""Works out how environments with different spaces can share one policy."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from gymnasium import spaces

from zoo_core.api import InputError
from zoo_core.datasets.playback import blank_env
from zoo_core.envs.actions import ActionCodec
from zoo_core.envs.observations import ObservationCodec
from zoo_core.envs.readings import DECLARED
from zoo_core.envs.source import Source
from zoo_core.envs.worlds.source import WorldSource
from zoo_core.preprocessors.choice import build_chain
from zoo_core.preprocessors.pad import Pad
from zoo_core.settings.examining import Examined, choose_factory, find_factory


def common_shape(sources: Mapping[str, Source]) -> dict[str, Pad]:
    """For each environment the preprocessor that brings it to that shape; nothing if they already share one."""
    if len({source.spaces for source in sources.values()}) == 1:
        return {}
    remedy = "Give them separate agents, or bring them to one shape with `preprocess`."
    if pictured := [name for name, source in sources.items() if source.spaces.observation.has_images]:
        raise InputError(
            f"The spaces of {' and '.join(sources)} differ, and {pictured[0]} shows images, which cannot be padded. "
            + remedy
        )
    options = None
    if len({source.spaces.action for source in sources.values()}) > 1:
        if not all(isinstance(source.actions.space, spaces.Discrete) for source in sources.values()):
            shown = "; ".join(f"{name} has {source.actions.space}" for name, source in sources.items())
            raise InputError(f"Only Discrete actions can be padded, and these differ: {shown}. {remedy}")
        options = max(source.spaces.action.options for source in sources.values())
    size = max(spaces.flatdim(source.observations.space) for source in sources.values())
    return {name: Pad(size=size, tags=len(sources), tag=tag, actions=options) for tag, name in enumerate(sources)}


def padded(examined: Examined, pad: Pad, factory_name: Any) -> Examined:
    """With `pad` at the end of the chain. Its spaces follow from the old ones, so no environment is made."""
    source = examined.source
    blank = blank_env(source.observations.space, source.actions.space)
    env, chain = pad.wrap(blank, training=True), (*examined.chain, *build_chain([pad]))
    request = dataclasses.replace(
        source.request, preprocessors=tuple(link.preprocessor for link in chain), read_as=(DECLARED,)
    )
    # A factory that its rule chose may not suit the longer chain.
    factory_name = examined.factory_name if isinstance(source, WorldSource) else factory_name or choose_factory(request)
    source = dataclasses.replace(
        source,
        sample={},
        factory=find_factory(request, factory_name),
        request=request,
        observations=ObservationCodec(env.observation_space, source.spaces.observation.frames),
        actions=ActionCodec(env.action_space, source.spaces.action.masked or pad.actions is not None),
    )
    return Examined(source, chain, factory_name, examined.reason)

"""Works out how environments with different spaces can share one policy."""

from collections.abc import Mapping

from gymnasium import spaces

from zoo_core.api import InputError
from zoo_core.envs.source import Source
from zoo_core.preprocessors.pad import Pad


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

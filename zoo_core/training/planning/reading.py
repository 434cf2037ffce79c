"""Settles how an agent reads its observations."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from zoo_core.api import Config, NetworkConfig, Policy
from zoo_core.api.seeding import separate_globals
from zoo_core.envs.readings import DECLARED, FORMAT_1, settle
from zoo_core.envs.source import Source
from zoo_core.nets import Torso, encoders
from zoo_core.preprocessors.image import LONGEST_SIDE
from zoo_core.registry import references
from zoo_core.settings.algorithms import Algorithm
from zoo_core.settings.examining import asked_readings
from zoo_core.settings.run import RunSettings


def as_begun(settings: RunSettings) -> RunSettings:
    """The settings of a run that has begun. If it saved no reading, it is of format 1."""
    if "read_as" in settings.config or not issubclass(Algorithm.find(settings.algorithm).config_class, NetworkConfig):
        return settings
    return settings.replace(config=settings.config | {"read_as": (FORMAT_1,)})


def have_same_parts(one: Source, other: Source) -> bool:
    def parts(source: Source) -> dict[str, Any]:
        return {
            leaf.part.name: (type(leaf.space), leaf.space.shape, leaf.space.dtype)
            for leaf in source.observations.leaves
        }

    return parts(one) == parts(other)


def settled_reading(algorithm: Algorithm, config: Config, sources: Mapping[str, Source]) -> tuple[str, ...]:
    """One reading for all the environments of an agent, whose observations have the same parts."""
    if not isinstance(config, NetworkConfig):
        return (DECLARED,)
    first = next(iter(sources.values()))
    samples = [source.sample for source in sources.values()]
    shared = set(first.sample).intersection(*samples)
    sample = {name: np.concatenate([each[name] for each in samples]) for name in shared}
    asked = config.read_as or _asked_by_encoder(config)
    wants_planes = config.encoder not in ("auto", "mlp") or config.convs is not None
    own_encoder = getattr(references.find_target("encoder", config.encoder), "__module__", None) != encoders.__name__
    settled = settle(first.observations.space, asked, sample, wants_planes, own_encoder)
    if asked or len(settled) == 1:
        return settled
    # A plugin that builds its network without a `Torso` was written for the declared reading.
    policy = blank_policy(algorithm, config, first.read_as(settled))
    return settled if any(isinstance(module, Torso) for module in policy.modules()) else (DECLARED,)


def blank_policy(algorithm: Algorithm, config: Config, source: Source) -> Policy:
    with separate_globals(0):
        return algorithm.build_policy(config, source.spaces)


def was_resized_wrongly(source: Source) -> bool:
    """Whether the `image` preprocessor, which goes by shapes alone, has changed a part that is no image."""
    return any(
        len(leaf.space.shape) == 3
        and (leaf.reading.kind == "raw" or max(leaf.space.shape) >= LONGEST_SIDE)
        and not (leaf.part.is_image and leaf.part.read_as is None)
        for leaf in source.observations.leaves
    )


def _asked_by_encoder(config: NetworkConfig) -> tuple[str, ...]:
    encoder = references.find_target("encoder", config.encoder)
    return asked_readings({"read_as": getattr(encoder, "read_as", ())})

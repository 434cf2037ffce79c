"""What a user's environment, encoder or settings do not allow. The run fits itself to that, or warns."""

from collections.abc import Iterator

from torch import nn

from zoo_core.api import ActorCriticConfig, Config, InputError
from zoo_core.envs.given.source import BatchSource
from zoo_core.envs.source import Source
from zoo_core.experience import AsyncConfig, NoiseConfig, ReplayConfig
from zoo_core.nets import Torso
from zoo_core.settings.algorithms import Algorithm
from zoo_core.settings.run import RunSettings
from zoo_core.training.planning.reading import blank_policy

_MAKE_NEW = "Pass its class, or a function that makes a new one each time."
_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
_SWITCHES = (
    (ActorCriticConfig, "recurrent", ("memory", "recurrent_size")),
    (AsyncConfig, "asynchronous", ("deterministic", "queue_size", "max_lag", "fragment_steps")),
    (NoiseConfig, "noise_beta", ("noise_steps",)),
    (ReplayConfig, "prioritized", ("priority_alpha", "priority_beta")),
    (ReplayConfig, "her", ("her_strategy", "her_goals", "her_info")),
)
"""A base of configs, one of its settings, and those that count only while that one is on."""


def fitted_to_copies(settings: RunSettings, asked: RunSettings, algorithm: Algorithm, source: Source) -> RunSettings:
    """With the number of copies that a batch or a lone instance has. `asked` is `settings` without the preset."""
    if algorithm.spec.supports.offline:  # evaluation has the environment to itself
        return settings
    if source.cannot_copy and (asked.eval_every or asked.objective):
        raise InputError(f"Evaluation needs an environment of its own, and {source.cannot_copy}. {_MAKE_NEW}")
    if (copies := source.fixed_copies) is None or "num_envs" not in algorithm.config_class.model_fields:
        return settings
    config = algorithm.config_class.parse(settings.config, algorithm.spec.name)
    usual, changes = getattr(config, "num_envs", None) or copies, {"num_envs": copies}
    if "num_envs" in asked.config and usual != copies:
        raise InputError(
            f"num_envs={usual}, but the batch has {copies} environments. Leave num_envs out."
            if isinstance(source, BatchSource)
            else f"num_envs={usual} needs copies of the environment, and {source.cannot_copy}. {_MAKE_NEW}"
        )
    if usual > copies and hasattr(config, "rollout_steps") and "rollout_steps" not in asked.config:
        changes["rollout_steps"] = config.rollout_steps * (usual // copies)  # so that a rollout keeps its size
    return settings.replace(config=settings.config | changes)


def cautions(algorithm: Algorithm, config: Config, source: Source) -> Iterator[str]:
    if isinstance(source, BatchSource):
        yield (
            f"This batch of {source.size} environments resets itself and cannot be saved: it runs in this process, and "
            "a resume begins new episodes. A single environment would resume exactly."
        )
    if source.cannot_copy and not algorithm.spec.supports.offline:
        yield f"The run steps the environment itself, with no evaluation: {source.cannot_copy}. {_MAKE_NEW}"
    yield from source.slips
    for name in source.normalized_by:
        yield (
            f"{name} keeps statistics that are not saved with the policy, which will act wrongly without them. Remove "
            "it: the policy normalises observations itself."
        )
    if getattr(config, "encoder", "auto") != "auto":
        torsos = [module for module in blank_policy(algorithm, config, source).modules() if isinstance(module, Torso)]
        layers = [(name, layer) for torso in torsos[:1] for name, layer in torso.encoder.named_modules()]
        for name, layer in [each for each in layers if isinstance(each[1], _BATCH_NORMS)][:1]:
            yield (
                f"The statistics of the encoder's {type(layer).__name__} (layer {name!r}) are frozen, since an encoder "
                "runs in evaluation mode. Unless they were learnt beforehand, use LayerNorm or GroupNorm."
                if layer.track_running_stats
                else f"The encoder's {type(layer).__name__} (layer {name!r}) makes each row depend on its batch, so "
                "the network that learns is not the one that acted. Use LayerNorm or GroupNorm."
            )


def unused_settings(asked: RunSettings, config: Config) -> Iterator[str]:
    """Warnings about what the user has changed to no effect. `asked` is without the preset."""
    fields = type(config).model_fields
    for base, switch, keys in _SWITCHES:
        if isinstance(config, base) and not getattr(config, switch):
            remedy = f"{switch}=true" if fields[switch].annotation is bool else f"a {switch} above 0"
            for key in keys:
                if key in asked.config and getattr(config, key) != fields[key].default:
                    yield f"The setting {key} has no effect without {remedy}. Add that, or leave {key} out."
    if asked.init_except and not asked.init_from:
        yield "The setting init_except has no effect without init_from, since every weight starts afresh."

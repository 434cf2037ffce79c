"""Plans one learning agent: its preset, its config, and what each of its environments is like."""

import contextlib
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from zoo_core.api import Config, NetworkConfig
from zoo_core.api.errors import blaming
from zoo_core.envs.readings import DECLARED, FORMAT_1, in_doubt
from zoo_core.envs.source import Source
from zoo_core.settings.algorithms import Algorithm, MisfitError, misfit
from zoo_core.settings.examining import DEFAULT_FACTORY, Examined, Examiner
from zoo_core.settings.plan import DEFAULTS, BodyPlan
from zoo_core.settings.presets import Preset, TranslatedPreset, find_preset
from zoo_core.settings.run import RunSettings
from zoo_core.training.planning.limits import cautions, fitted_to_copies, unused_settings
from zoo_core.training.planning.padding import common_shape, padded
from zoo_core.training.planning.reading import have_same_parts, settled_reading, was_resized_wrongly

_log = logging.getLogger("zoo")


def plan_agent(
    name: str, bodies: Mapping[str, RunSettings], examiners: Mapping[str, Examiner], fresh: bool = True
) -> dict[str, BodyPlan]:
    """Both mappings, and the result, are by environment."""
    several, examined = len(bodies) > 1, {}
    if several:  # a preset that matches is tuned for just one of them
        bodies = {env: settings.replace(preset=settings.preset or "none") for env, settings in bodies.items()}
    for env, settings in bodies.items():
        with in_body(name, env):
            examined[env] = _examine(settings, examiners[env], several, fresh)
    with blaming(name) if name else contextlib.nullcontext():
        examined = _read_alike(bodies, examined)
        pads = common_shape({env: found.source for env, found in examined.items()})
    plans = {}
    for env, settings in bodies.items():
        with in_body(name, env):
            found = padded(examined[env], pads[env], settings.env_factory) if pads else examined[env]
            plans[env] = _plan_body(settings, found)
    return plans


def _examine(settings: RunSettings, examiner: Examiner, several: bool, fresh: bool) -> Examined:
    preset = _preset(settings)
    if preset and not several and settings.preprocess is None and preset[1].preprocess is not None:
        found = examiner.examine(preset[1].apply(settings))._replace(reason="from the preset")
    else:
        found = examiner.examine(settings, ids_optional=several)

    def again(chain: Sequence[Any], reason: str) -> Examined:
        return examiner.examine(settings.replace(preprocess=tuple(chain)), several)._replace(reason=reason)

    chosen = settings.preprocess is None and [link.name for link in found.chain] == ["image"]
    if chosen and was_resized_wrongly(_read_alike({"": settings}, {"": found})[""].source):
        found = again(["none"], "it is not a picture, so it is not resized")
    # A run that has begun has its masks in its chain, or has learnt without them.
    may_mask = fresh and FORMAT_1 not in found.source.request.read_as
    if may_mask and found.source.masks_after is not None and Algorithm.find(settings.algorithm).spec.supports.masks:
        chain = [link.item for link in found.chain]
        chain.insert(found.source.masks_after, "action-masks")
        reason = "" if settings.preprocess is None else "as asked, and "
        found = again([item for item in chain if item != "none"], f"{reason}it has an action_masks() method")
    if missing := _missing_preprocessors(settings, found):
        chain = [link.item for link in found.chain if link.name != "none"]
        found = again([*chain, *missing], f"the algorithm's settings need {' and '.join(missing)}")
    return found


def _missing_preprocessors(settings: RunSettings, found: Examined) -> list[str]:
    algorithm = Algorithm.find(settings.algorithm)
    if misfit(algorithm.spec, found.source.spaces, images=False):  # which is said later
        return []
    config = algorithm.config_class.parse(_with_preset(settings, found).config, algorithm.spec.name)
    return [name for name in config.required_preprocessors() if all(link.name != name for link in found.chain)]


def _read_alike(bodies: Mapping[str, RunSettings], examined: Mapping[str, Examined]) -> dict[str, Examined]:
    """Environments whose observations differ are padded, and so read as plain numbers."""
    sources = {env: found.source for env, found in examined.items()}
    first = next(iter(bodies))
    reading: tuple[str, ...] = (DECLARED,)
    if all(have_same_parts(source, sources[first]) for source in sources.values()):
        algorithm, settings = Algorithm.find(bodies[first].algorithm), _with_preset(bodies[first], examined[first])
        if not misfit(algorithm.spec, sources[first].spaces, images=False):
            config = algorithm.config_class.parse(settings.config, algorithm.spec.name)
            reading = settled_reading(algorithm, config, sources)
    return {env: found._replace(source=found.source.read_as(reading)) for env, found in examined.items()}


def in_body(agent: str, env: str) -> contextlib.AbstractContextManager[None]:
    """Say whose mistake it is, in a run that has several agents."""
    return blaming(f"{agent} in {env}") if agent else contextlib.nullcontext()


def _preset(settings: RunSettings, chain: tuple[str, ...] = ()) -> tuple[str, Preset] | None:
    env_id = settings.env if isinstance(settings.env, str) else ""
    given = [*settings.env_args, *settings.config, *(() if settings.preprocess is None else ["preprocess"])]
    return find_preset(Algorithm.find(settings.algorithm).spec, settings.preset, env_id, chain, given)


def _with_preset(settings: RunSettings, examined: Examined) -> RunSettings:
    preset = _preset(settings) or _preset(settings, tuple(link.name for link in examined.chain))
    return preset[1].apply(settings).replace(preset=preset[0]) if preset else settings.replace(preset="none")


def _plan_body(settings: RunSettings, examined: Examined) -> BodyPlan:
    algorithm, source, chain = Algorithm.find(settings.algorithm), examined.source, examined.chain
    if problem := misfit(algorithm.spec, source.spaces):
        raise MisfitError(problem)
    if (preset := _preset(settings)) and isinstance(preset[1], TranslatedPreset):
        for warning in preset[1].warnings:
            _log.warning(warning)
    asked = settings
    settings = fitted_to_copies(_with_preset(asked, examined), asked, algorithm, source)
    config = algorithm.config_class.parse(settings.config, algorithm.spec.name)
    if isinstance(config, NetworkConfig):
        config = config.model_copy(update={"read_as": source.request.read_as})
    settings = settings.replace(
        **{key: value for key, value in DEFAULTS.items() if getattr(settings, key) is None},
        config={name: getattr(config, name) for name in type(config).model_fields},
        preprocess=tuple(link.text for link in chain),
        env_factory=examined.factory_name,
        ids=source.request.ids,
    )
    masks = "; action masks are in use" if source.spaces.action.masked else ""
    notes = [
        f"Preset: {settings.preset}",
        f"Preprocessors: {', '.join(link.text for link in chain) or 'none'} ({examined.reason or 'as asked'})",
        f"Observations: {source.observations.describe()}{_how_to_change(source, config)}{masks}",
    ]
    if source.masks_after is not None:
        why = "this run began without it" if algorithm.spec.supports.masks else f"{algorithm.spec.name} takes no masks"
        notes.append(f"The environment's action_masks() method is ignored, since {why}.")
    if source.plays_itself:
        notes.append(
            "A turn-based game: the policy plays earlier snapshots of itself, is rated against them, and is evaluated "
            "against chance"
        )
    if source.unsaved_wrappers:
        notes.append(
            f"The environment has state_dict() but its wrappers {', '.join(source.unsaved_wrappers)} do not, so a "
            "resume is exact only if they keep no state. Give them state_dict() and load_state_dict()."
        )
    if not source.factory.restorable:
        notes.append(
            f"The {examined.factory_name} environments cannot be saved, so a resume will begin new episodes. "
            f"--env-factory {DEFAULT_FACTORY} makes it exact."
        )
    for caution in (*cautions(algorithm, config, source), *unused_settings(asked, config)):
        _log.warning(caution)
    return BodyPlan(settings, algorithm, config, source, chain, tuple(notes))


def _how_to_change(source: Source, config: Config) -> str:
    doubtful = any(in_doubt(leaf.space) or len(leaf.space.shape) > 1 for leaf in source.observations.leaves)
    return " (--set read_as changes that)" if doubtful and isinstance(config, NetworkConfig) else ""

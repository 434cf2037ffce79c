"""Plans one learning agent: its preset, its config, and what each of its environments is like."""

import contextlib
from collections.abc import Mapping

from zoo_core.api.errors import blaming
from zoo_core.settings.algorithms import Algorithm, MisfitError, misfit
from zoo_core.settings.examining import DEFAULT_FACTORY, Examined, Examiner
from zoo_core.settings.plan import DEFAULTS, BodyPlan
from zoo_core.settings.presets import Preset, find_preset
from zoo_core.settings.run import RunSettings
from zoo_core.training.planning.padding import common_shape, padded


def plan_agent(name: str, bodies: Mapping[str, RunSettings], examiners: Mapping[str, Examiner]) -> dict[str, BodyPlan]:
    """Both mappings, and the result, are by environment."""
    several, examined = len(bodies) > 1, {}
    if several:  # a preset that matches is tuned for just one of them
        bodies = {env: settings.replace(preset=settings.preset or "none") for env, settings in bodies.items()}
    for env, settings in bodies.items():
        with in_body(name, env):
            preset = _preset(settings)
            if preset and not several and settings.preprocess is None and preset[1].preprocess is not None:
                examined[env] = examiners[env].examine(preset[1].apply(settings))._replace(reason="from the preset")
            else:
                examined[env] = examiners[env].examine(settings, ids_optional=several)
    with blaming(name):
        pads = common_shape({env: found.source for env, found in examined.items()})
    plans = {}
    for env, settings in bodies.items():
        with in_body(name, env):
            found = padded(examined[env], pads[env], settings.env_factory) if pads else examined[env]
            plans[env] = _plan_body(settings, found)
    return plans


def in_body(agent: str, env: str) -> contextlib.AbstractContextManager[None]:
    """Say whose mistake it is, in a run that has several agents."""
    return blaming(f"{agent} in {env}") if agent else contextlib.nullcontext()


def _preset(settings: RunSettings, chain: tuple[str, ...] = ()) -> tuple[str, Preset] | None:
    env_id = settings.env if isinstance(settings.env, str) else ""
    given = [*settings.env_args, *settings.config, *(() if settings.preprocess is None else ["preprocess"])]
    return find_preset(Algorithm.find(settings.algorithm).spec, settings.preset, env_id, chain, given)


def _plan_body(settings: RunSettings, examined: Examined) -> BodyPlan:
    algorithm, source, chain = Algorithm.find(settings.algorithm), examined.source, examined.chain
    if problem := misfit(algorithm.spec, source.spaces):
        raise MisfitError(problem)
    if preset := _preset(settings) or _preset(settings, tuple(link.name for link in chain)):
        settings = preset[1].apply(settings)
    config = algorithm.config_class.parse(settings.config, algorithm.spec.name)
    settings = settings.replace(
        **{key: value for key, value in DEFAULTS.items() if getattr(settings, key) is None},
        config={name: getattr(config, name) for name in type(config).model_fields},
        preset=preset[0] if preset else "none",
        preprocess=tuple(link.text for link in chain),
        env_factory=examined.factory_name,
        ids=source.request.ids,
    )
    notes = [
        f"Preset: {settings.preset}",
        f"Preprocessors: {', '.join(link.text for link in chain) or 'none'} ({examined.reason or 'as asked'})",
    ]
    if source.plays_itself:
        notes.append("A turn-based game: the policy plays earlier snapshots of itself, and is evaluated against chance")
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
    return BodyPlan(settings, algorithm, config, source, chain, tuple(notes))

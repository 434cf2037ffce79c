"""Resolves and checks a user's settings before anything is written or trained."""

from dataclasses import dataclass

import torch

from zoo_core.api import Config, InputError
from zoo_core.envs.source import Source
from zoo_core.preprocessors.choice import Link
from zoo_core.registry import references
from zoo_core.settings.algorithms import Algorithm, MisfitError, misfit
from zoo_core.settings.examining import DEFAULT_FACTORY, examine_env
from zoo_core.settings.presets import find_preset
from zoo_core.settings.run import RunSettings
from zoo_core.training.planning.placement import place

DEFAULTS = {"steps": 100_000, "eval_episodes": 10, "eval_max_steps": 10_000}
_EVALUATIONS = 20
_LEAST_EVAL_INTERVAL = 2_000


@dataclass(frozen=True)
class Plan:
    settings: RunSettings
    """With nothing left unset that the run depends on."""
    algorithm: Algorithm
    config: Config
    source: Source
    chain: tuple[Link, ...]
    notes: tuple[str, ...]
    """What was chosen for the user, and why."""

    @property
    def title(self) -> str:
        return f"{self.algorithm.spec.name}-{references.short_name(self.settings.env)}"

    @property
    def nominal_steps(self) -> int:
        return self.settings.steps or 0


def make_plan(settings: RunSettings) -> Plan:
    if settings.algorithm is None or settings.env is None:
        raise InputError("A run needs an algorithm and an environment, or `agents` and `envs`.")
    algorithm = Algorithm.find(settings.algorithm)
    spec, wanted = algorithm.spec, settings.preset
    _check_device(settings.device)
    env_id = settings.env if isinstance(settings.env, str) else ""
    reason = "as asked"
    given = [*settings.env_args, *settings.config, *(() if settings.preprocess is None else ["preprocess"])]
    if preset := find_preset(spec, wanted, env_id, given=given):
        reason = reason if settings.preprocess is not None else "from the preset"
        settings = preset[1].apply(settings)

    source, chain, factory_name, chosen_because = examine_env(settings)
    reason = chosen_because or reason
    if problem := misfit(spec, source.spaces):
        raise MisfitError(problem)

    if not preset and (preset := find_preset(spec, wanted, env_id, [link.name for link in chain], given)):
        settings = preset[1].apply(settings)
    config = algorithm.config_class.parse(settings.config, spec.name)
    settings = settings.replace(**{key: value for key, value in DEFAULTS.items() if getattr(settings, key) is None})
    if settings.eval_every is None:
        settings = settings.replace(eval_every=eval_interval(settings.steps or 0))
    settings = settings.replace(
        config={name: getattr(config, name) for name in type(config).model_fields},
        preset=preset[0] if preset else "none",
        preprocess=tuple(link.text for link in chain),
        env_factory=factory_name,
    )
    settings = place(settings, algorithm, config, source)
    notes = [
        f"Preset: {settings.preset}",
        f"Preprocessors: {', '.join(link.text for link in chain) or 'none'} ({reason})",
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
            f"The {factory_name} environments cannot be saved, so a resume will begin new episodes. "
            f"--env-factory {DEFAULT_FACTORY} makes it exact."
        )
    return Plan(settings, algorithm, config, source, chain, tuple(notes))


def eval_interval(steps: int) -> int:
    return max(steps // _EVALUATIONS, _LEAST_EVAL_INTERVAL)


def _check_device(device: str) -> None:
    try:
        torch.zeros(1, device=device).tolist()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0].rstrip(".")
        raise InputError(f"The device {device!r} cannot be used: {reason}. Use --device cpu.") from error

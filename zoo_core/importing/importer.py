"""Turns a model that Stable-Baselines3 saved into a policy file, without SB3 and without running anything in it."""

import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from zoo_core.api import InputError, SB3Mapping
from zoo_core.api.seeding import separate_globals
from zoo_core.envs.observations import Leaf
from zoo_core.envs.source import Source
from zoo_core.envs.spaces import choices_of
from zoo_core.importing.archive import Model, SavedSpace, Statistics, read_model, read_statistics
from zoo_core.importing.layers import Transfer, count_critics, find_network, unsupported
from zoo_core.registry import references
from zoo_core.registry.discovery import installed
from zoo_core.settings.algorithms import Algorithm
from zoo_core.settings.examining import Examiner
from zoo_core.settings.flags import in_python_terms
from zoo_core.settings.plan import BodyPlan
from zoo_core.settings.run import RunSettings
from zoo_core.settings.sb3.translation import ACTIVATIONS, Translation, class_name
from zoo_core.storage.outputs import output_file
from zoo_core.storage.policy_file import describe_policy, policy_bytes
from zoo_core.training.planning.agents import plan_agent

_log = logging.getLogger("zoo")
_STANDARD_EXTRACTORS = [
    f"stable_baselines3.common.torch_layers.{name}" for name in ("FlattenExtractor", "NatureCNN", "CombinedExtractor")
]
_KEPT_ATTRIBUTES = ("gamma", "exploration_final_eps", "top_quantiles_to_drop_per_net")
_STATISTICS_REMEDY = (
    "Give the file that VecNormalize.save wrote with --vec-normalize FILE; it is read as data, and never unpickled."
)


@in_python_terms
def import_sb3(
    model: str | Path,
    env: Any,
    out: str | Path,
    *,
    vec_normalize: str | Path | None = None,
    env_args: Mapping[str, Any] | None = None,
    preprocess: Any = None,
) -> Path:
    """Turn the zip of a Stable-Baselines3 model that trained on `env` into the policy file `out`.

    `preprocess` names the preprocessors that do what its wrappers did. `vec_normalize` is the file of its
    `VecNormalize` statistics, or `"none"` to say that it has none. Nothing in these files is unpickled.
    """
    path, target = Path(model).expanduser(), Path(out).expanduser().absolute()
    if not path.exists() and Path(f"{path}.zip").exists():  # SB3 adds the suffix by itself
        path = Path(f"{path}.zip")
    given = [path] if vec_normalize in (None, "none") else [path, Path(str(vec_normalize)).expanduser()]
    if target.resolve() in [file.resolve() for file in given]:
        raise InputError(f"--out is {target}, which is being imported. Name a new file, such as policy.safetensors.")
    saved = read_model(path)
    statistics = read_statistics(given[1]) if given[1:] else None
    name, mapping = _counterpart(saved)
    config = _config(saved, statistics, mapping, Algorithm.find(name).config_class.model_fields)
    wanted = {"algorithm": name, "env": env, "env_args": dict(env_args or {}), "preprocess": preprocess}
    plan = _plan(saved, RunSettings.parse({**wanted, "preset": "none"}), config)
    known_scale = _check_statistics(saved, statistics, plan.source, vec_normalize is not None)
    with separate_globals(0):
        policy = plan.algorithm.build_policy(plan.config, plan.source.spaces)
    Transfer(saved, statistics, plan.source, policy).run(mapping)
    if not all(torch.isfinite(tensor).all() for tensor in policy.state_dict().values()):
        raise InputError(f"{path} or its statistics hold numbers that are NaN or infinite. Import an earlier save.")
    policy.value_unit = statistics.reward_unit if statistics else 1.0 if known_scale else None
    steps = saved.attributes.get("num_timesteps")
    with output_file(target) as partial:
        description = describe_policy({"": plan}, steps if isinstance(steps, int) else 0)
        partial.write_bytes(policy_bytes(policy, description))
    _log.info(f"Algorithm: {plan.algorithm.spec.name}; preprocessors: {', '.join(link.text for link in plan.chain)}")
    return target


def _counterpart(model: Model) -> tuple[str, SB3Mapping]:
    mappings = {
        installed().shortest_name(entry): references.load(entry.spec.sb3)
        for entry in installed().entries("algorithm")
        if entry.spec.sb3
    }
    fitting = [
        (name, mapping)
        for name, mapping in mappings.items()
        if model.policy_module in mapping.policy_modules
        and all(key in model.attributes and mark in (..., model.attributes[key]) for key, mark in mapping.marks.items())
    ]
    if not fitting:
        raise InputError(
            f"{model.path} has a policy class from {model.policy_module}, which no installed algorithm can import. "
            f"The standard policies of these can be: {', '.join(mappings)}."
        )
    return max(fitting, key=lambda pair: len(pair[1].marks))


def _config(model: Model, statistics: Statistics | None, mapping: SB3Mapping, fields: Any) -> dict[str, Any]:
    """The settings that shape our policy as the model's is."""
    options = model.policy_kwargs
    if (extractor := options.get("features_extractor_class")) and str(extractor) not in _STANDARD_EXTRACTORS:
        raise unsupported(model, f"the features extractor {extractor}")
    if options.get("squash_output") or (model.attributes.get("use_sde") and "log_std" not in model.tensors):
        raise InputError(
            f"{model.path} bounds its actions as only state-dependent exploration does, which no policy here "
            "reproduces. Train it without use_sde."
        )
    activation = class_name(options.get("activation_fn", mapping.defaults.get("activation_fn", "ReLU")))
    if activation not in ACTIVATIONS:
        raise InputError(f"{model.path} uses the activation {activation}. These are known: {', '.join(ACTIVATIONS)}.")
    actor, *critics = (find_network(model, modules.format(n=0)) for modules in mapping.networks.values())
    numbers = {key: value for key, value in model.attributes.items() if key in _KEPT_ATTRIBUTES}
    numbers |= {key: value for key, value in options.items() if key == "n_quantiles"}
    if counted := [modules for modules in mapping.networks.values() if "{n}" in modules]:
        numbers["n_critics"] = count_critics(model, counted[0])
    translation = Translation(numbers, fields, mapping)
    if translation.missing:
        _log.warning(f"Actions are unchanged, but this has no equivalent here: {', '.join(translation.missing)}.")
    if model.attributes.get("use_sde"):
        _log.warning("Deterministic actions are unchanged, but state-dependent exploration becomes plain normal noise.")
    config = translation.config | {
        "encoder": "sb3-cnn" if actor.cnns else "mlp",
        "hidden": actor.widths,
        "activation": ACTIVATIONS[activation],
        "normalize_observations": bool(statistics and statistics.moments),
        "read_as": [
            f"{name}={'image' if name in actor.cnns else 'numbers' if space.kind == 'Box' else 'declared'}"
            for name, space in model.observations.items()
        ],
    }
    if critics and "critic_hidden" in fields and (critics[0].widths != actor.widths or (counted and actor.cnns)):
        config["critic_hidden"] = critics[0].widths
    if "share_encoder" in fields:
        bare = bool(actor.cnns) and len(actor.dense) == len(critics[0].dense) == 1
        config["share_encoder"] = bare and options.get("share_features_extractor", True)
    return config


def _plan(model: Model, settings: RunSettings, config: dict[str, Any]) -> BodyPlan:
    masks = "maskable" in model.policy_module
    with Examiner() as examiner:
        found = examiner.examine(settings)
        if settings.preprocess is None and _misfit(model, found.source):  # SB3 chooses no wrapper by itself
            settings = settings.replace(preprocess=("none",))
            found = examiner.examine(settings)
        if problem := _misfit(model, found.source):
            raise InputError(
                f"{model.path} {problem}. Give the environment that it was trained on, and its wrappers with "
                "--preprocess, as in 'frame-stack(frames=4)' for VecFrameStack."
            )
        chain = tuple(link.item for link in found.chain)
        # Only a fresh plan reads an environment's action_masks() method.
        plan = plan_agent("", {"": settings.replace(config=config, preprocess=chain)}, {"": examiner}, masks)[""]
    if plan.source.spaces.action.masked and not masks:
        _log.warning("The environment has action masks, which this model did not use. Here it will honour them.")
    if plan.source.observations.frames > 1:
        _log.warning(
            "At the start of an episode VecFrameStack fills the stack with zeros, and ours with the first frame, so "
            "the first few observations differ."
        )
    return plan


def _misfit(model: Model, source: Source) -> str | None:
    leaves, actions = {leaf.part.name: leaf for leaf in source.observations.leaves}, source.actions.space
    frames = source.observations.frames
    if leaves.keys() != model.observations.keys() or not all(
        _same_observations(saved, leaves[name], frames) for name, saved in model.observations.items()
    ):
        shown = ", ".join(f"{name}: {space}" for name, space in model.observations.items())
        return f"is for observations ({shown.removeprefix('observation: ')}), not {source.observations.space}"
    saved = model.actions
    same = _same_kind(saved, actions) and saved.shape == actions.shape
    if same and isinstance(actions, spaces.Box):
        bounds = np.array([saved.low, saved.high])
        if not np.allclose(bounds, [actions.low, actions.high]):
            return f"is for actions from {saved.low} to {saved.high}, not {actions}"
    return None if same else f"is for actions {saved}, not {actions}"


def _same_kind(saved: SavedSpace, space: Any) -> bool:
    same_sizes = not saved.sizes or (not isinstance(space, spaces.Box) and tuple(choices_of(space)[1]) == saved.sizes)
    return saved.kind == type(space).__name__ and same_sizes


def _same_observations(saved: SavedSpace, leaf: Leaf, frames: int) -> bool:
    shape = tuple(leaf.space.shape)
    if not _same_kind(saved, leaf.space):
        return False
    if saved.is_image and len(shape) > 1:
        return leaf.space.dtype == np.uint8 and saved.shape in (shape, _as_image(leaf))
    # VecFrameStack joins frames along the last axis, which is our order only for vectors.
    return saved.shape == shape or (len(shape) == 2 and frames > 1 and saved.shape == (math.prod(shape),))


def _as_image(leaf: Leaf) -> tuple[int, ...]:
    return Leaf(leaf.path, leaf.space, leaf.reading._replace(kind="image", peak=None)).part.shape


def _check_statistics(model: Model, statistics: Statistics | None, source: Source, stated: bool) -> bool:
    """Refuses statistics that do not fit, and their lack if the model shows it. Gives whether rewards were unscaled."""
    if statistics is not None:
        leaves, frames = {leaf.part.name: leaf for leaf in source.observations.leaves}, source.observations.frames
        for name, (_, mean, _) in statistics.moments.items():
            if name not in leaves or mean.size not in (leaves[name].part.size, leaves[name].part.size / frames):
                raise InputError("The VecNormalize statistics are for other observations. Give this model's own.")
            if leaves[name].part.is_image:
                raise InputError("Images that VecNormalize normalised cannot be imported. Train with norm_obs=False.")
        return False
    if stated or model.last_observations is None:
        return True
    seen, raw = model.last_observations
    if "buffer_size" not in model.attributes:  # an on-policy model keeps raw observations only under VecNormalize
        needed = any(np.sort(seen[name], None).tolist() != np.sort(raw[name], None).tolist() for name in raw)
        if not needed:
            _log.warning(f"The model's rewards were normalised, so Agent.value needs their scale. {_STATISTICS_REMEDY}")
            return False
    else:
        needed = any(_looks_normalised(seen[name], raw[name], part) for name, part in model.observations.items())
    if needed:
        raise InputError(
            f"{model.path} was trained with VecNormalize, and needs its statistics. {_STATISTICS_REMEDY} "
            "--vec-normalize none imports it without them."
        )
    if all(part.is_image for part in model.observations.values()):
        return True
    _log.warning(
        "A model with a replay buffer may not show whether it was trained with VecNormalize. If it was, it acts "
        f"wrongly without its statistics. {_STATISTICS_REMEDY} If not, --vec-normalize none says so."
    )
    return True


def _looks_normalised(seen: np.ndarray, raw: np.ndarray, space: SavedSpace) -> bool:
    """Without VecNormalize, a model with replay keeps the observation before as `raw`, so they always differ."""
    return seen.dtype != raw.dtype or (_is_outside(seen, space) and not _is_outside(raw, space))


def _is_outside(values: np.ndarray, space: SavedSpace) -> bool:
    if space.low is None or values.shape[1:] != space.shape:
        return False
    return bool(((values < space.low) | (values > space.high)).any())

"""Estimates a run's peak memory, so that one which cannot fit is refused before the system kills it."""

import math
from collections import Counter

import torch
from torch import Tensor, nn

from zoo_core.api import ObservationLayout, require_memory
from zoo_core.api.seeding import separate_globals
from zoo_core.experience import ReplayConfig
from zoo_core.experience.replay.buffer import filled_bytes
from zoo_core.nets import Torso
from zoo_core.settings.plan import BodyPlan, RunPlan

_ANY_RUN = 40e6
"""Traces, compiled code and logs."""
_RECURRENT_INPUTS = 2
"""As measured, a recurrent policy holds about this many times as many copies of its inputs."""
_REMEDIES = {
    "observations": "Lower `rollout_steps` or `num_envs`, or make the observations smaller.",
    "batches": "Lower the batch size.",
    "weights": "Lower `hidden`, or make the observations smaller.",
    "replay": "Lower `buffer_size`.",
    "other arrays": "Lower the algorithm's largest settings.",
}


def check_memory(plan: RunPlan) -> None:
    parts = estimate_memory(plan)
    largest = max(_REMEDIES, key=parts.__getitem__)
    what = f"This run, with {parts[largest] / 1e9:,.1f} GB for its {largest},"
    remedy = _REMEDIES[largest]
    for bodies in plan.agents.values() if largest == "other arrays" else ():
        body = next(iter(bodies.values()))
        if (use := body.config.memory_use(body.settings.workers or 1)) and use.other_setting:
            remedy = f"Lower `{use.other_setting}`."
    require_memory(round(parts.total()), what, remedy)


def estimate_memory(plan: RunPlan) -> Counter[str]:
    """Bytes by purpose, beyond what this process has already. A plugin that declares nothing counts for nothing."""
    parts = Counter({"any run": round(_ANY_RUN)})
    for bodies in plan.agents.values():
        parts.update(_of_agent(next(iter(bodies.values())), len(bodies), plan.nominal_steps))
    return parts


def _of_agent(body: BodyPlan, envs: int, steps: int) -> dict[str, int]:
    config, spaces = body.config, body.source.spaces
    if (use := config.memory_use(body.settings.workers or 1)) is None:
        return {}
    with separate_globals(0):
        policy = body.algorithm.build_policy(config, spaces)
        activations = _activation_bytes(policy)
    weights = sum(parameter.nbytes for parameter in policy.parameters())
    layout = spaces.observation
    normalized = sum(4 * part.size for part in layout.parts if part.dtype == "float32" and not part.is_image)
    normalized *= getattr(config, "normalize_observations", False)
    kept = use.observations * layout.nbytes + use.normalized * normalized * 4  # twice in float64
    parts = {"observations": envs * kept, "other arrays": use.other_bytes}
    if isinstance(config, ReplayConfig):
        parts["replay"] = filled_bytes(config, spaces, steps)
    if body.settings.device == "cpu":
        inputs = use.inputs * (_RECURRENT_INPUTS if policy.state_size else 1)
        parts["batches"] = inputs * (_input_bytes(layout) + 2 * normalized) + use.activations * activations
        parts["weights"] = use.weights * weights
    return {name: round(size) for name, size in parts.items()}


def _input_bytes(layout: ObservationLayout) -> int:
    return 4 * sum(math.prod(part.shape) for part in layout.parts)


def _activation_bytes(policy: nn.Module) -> int:
    """What the layers give for one row. An encoder is tried out; elsewhere, each bias stands for one number."""
    sizes: list[int] = []
    torsos = [module for module in policy.modules() if isinstance(module, Torso)]
    for torso in torsos:
        for layer in (layer for layer in torso.modules() if not list(layer.children())):
            layer.register_forward_hook(lambda _, given, result: sizes.append(_new_bytes(given, result)))
        with torch.no_grad():
            torso(torch.zeros(1, *torso.layout.shape, dtype=getattr(torch, torso.layout.dtype)))
    inside = {parameter for torso in torsos for parameter in torso.parameters()}
    return sum(sizes) + sum(2 * each.nbytes for each in policy.parameters() if each.ndim == 1 and each not in inside)


def _new_bytes(given: tuple[Tensor, ...], result: Tensor) -> int:
    return result.nbytes if isinstance(result, Tensor) and not result._is_view() else 0

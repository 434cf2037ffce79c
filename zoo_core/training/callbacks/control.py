"""The core's side of `RunControl`."""

from __future__ import annotations

import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo_core.api import Episode, InputError
from zoo_core.inference.agent import Agent
from zoo_core.inference.evaluation import Evaluation
from zoo_core.inference.saved_policy import SavedPolicy
from zoo_core.settings.roster import NAME
from zoo_core.storage.files import atomic_write
from zoo_core.storage.policy_file import PolicyFile, describe_policy, save_policy
from zoo_core.training.agent import LearningAgent
from zoo_core.training.callbacks.envs import CallbackEnvs

if TYPE_CHECKING:
    from zoo_core.training.callbacks.runner import Callbacks

_RESERVED = re.compile(r"(eval|eval_info|eval_held_out|episode|info|time|budget)/.*")


class Control:
    def __init__(self, callbacks: Callbacks, agents: Sequence[LearningAgent], name: str | None = None) -> None:
        """`name` is given for the view of one agent among several."""
        self._callbacks, self._run, self._agents, self._name = callbacks, callbacks.run, agents, name

    @property
    def directory(self) -> Path:
        return self._run.folder.location()

    @property
    def steps(self) -> int:
        return self._agents[0].context.steps if self._name else self._run.progress.steps

    @property
    def progress(self) -> float:
        return min(agent.progress for agent in self._agents)

    @property
    def episodes(self) -> Sequence[Episode]:
        return [episode for agent in self._agents for episode in self._callbacks.episodes.get(agent.name, ())]

    @property
    def metrics(self) -> Mapping[str, float]:
        return MappingProxyType(self._callbacks.metrics)

    @property
    def score(self) -> float | None:
        return self._callbacks.scores.get(self._name or "")

    @property
    def config(self) -> Any:
        return self._only("config").plan.config

    @property
    def envs(self) -> CallbackEnvs:
        return CallbackEnvs([agent.tracked[0] for agent in self._agents], self._callbacks.note_env_change)

    @property
    def eval_envs(self) -> CallbackEnvs:
        if not self._run.settings.eval_every:
            raise InputError("This run has no evaluations. Remove --eval-every 0.")
        parts = [part for agent in self._agents for part in agent.tracked[1:]]
        return CallbackEnvs(parts, self._callbacks.note_env_change)

    @property
    def agents(self) -> Mapping[str, Control]:
        return {agent.name: Control(self._callbacks, [agent], agent.name) for agent in self._agents}

    def policy(self, env: str | None = None) -> Agent:
        agent = self._only("policy()")
        policy, description = agent.trainer.policy(), describe_policy(agent.bodies, self._run.progress.steps, None)
        description["value_unit"] = getattr(policy, "value_unit", None)
        file = PolicyFile(f"The policy of {agent.name}", description, policy.state_dict(), trusted=True).for_env(env)
        plan = agent.bodies.get(env or "", agent.plan)
        pieces = {"algorithm": plan.settings.algorithm, "preprocess": [link.item for link in plan.chain]}
        return Agent(SavedPolicy(file, True, dict(plan.config) | pieces))

    def save_policy(self, name: str) -> None:
        if not re.fullmatch(NAME, name := str(name)):
            raise InputError(f"{name!r} cannot name a policy. Use up to 64 letters, digits, - and _.")
        with self._run.disk() as folder:
            for agent in self._agents:
                (path := folder.kept_of(name, agent.name)).parent.mkdir(exist_ok=True)
                save_policy(path, agent.trainer.policy(), agent.bodies, self._run.progress.steps, folder.identity)

    def set(self, **settings: Any) -> None:
        self._callbacks.settings.change(self._agents, settings, self._run.progress.steps, self._callbacks.current)

    def log(self, tag: str, value: float) -> None:
        try:
            number = float(value)
        except (TypeError, ValueError, RuntimeError):
            raise InputError(f"{tag} is a {type(value).__name__}. Log one number, or use log_image.") from None
        self._callbacks.log(self._tag(tag), number)

    def log_image(self, tag: str, image: Any) -> None:
        tag, steps, png = self._tag(tag), self._run.progress.steps, _as_png(image)
        with self._run.disk() as folder:
            path = folder.path / "images" / re.sub(r"[^\w-]+", "-", tag)[:100] / f"step-{steps:012d}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(path) as file:
                file.write(png)
        self._run.observers.tell("record_image", steps, tag, png)

    def checkpoint(self) -> None:
        self._callbacks.wants_checkpoint = True

    def stop(self, reason: str) -> None:
        self._run.progress.stop_reason = self._run.progress.stop_reason or str(reason) or "no reason given"

    def _tag(self, tag: str) -> str:
        if not isinstance(tag, str) or not tag.strip() or _RESERVED.fullmatch(tag):
            raise InputError(f"A callback cannot log under {tag!r}. Give a name outside the run's own groups of tags.")
        tag = tag if "/" in tag else f"callback/{tag}"
        return f"{tag}/{self._name}" if self._name else tag

    def _only(self, what: str) -> LearningAgent:
        if len(self._agents) > 1:
            names = ", ".join(agent.name for agent in self._agents)
            raise InputError(f"This run has several agents: {names}. Write run.agents[NAME].{what}.")
        return self._agents[0]


def episodes_by_agent(evaluation: Evaluation) -> dict[str, Sequence[Episode]]:
    return {name: part.episodes for name, part in (evaluation.parts or {"": evaluation}).items()}


def _as_png(image: Any) -> bytes:
    pixels = np.asarray(image.numpy(force=True) if hasattr(image, "detach") else image)
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    if (
        pixels.ndim < 2
        or pixels.shape[2:] not in ((), (3,), (4,))
        or not pixels.size
        or pixels.dtype.kind not in "biuf"
    ):
        raise InputError(
            f"An image is numbers of shape [height, width] or [height, width, 1, 3 or 4], not {pixels.shape}."
        )
    top = 255 if pixels.dtype.kind in "iu" else 1
    if not (pixels.min() >= 0 and pixels.max() <= top):
        raise InputError(f"An image of {pixels.dtype} has values from 0 to {top}. Scale it to that range.")
    import PIL.Image  # Most runs never need it.

    PIL.Image.fromarray(np.rint(pixels * (255 / top)).astype(np.uint8)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()

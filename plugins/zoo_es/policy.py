"""A deterministic network whose trainable weights can be read and written as one vector."""

import logging

import numpy as np
import torch
from torch import Tensor

from zoo_core.api import Policy, Spaces
from zoo_core.nets import ActionDistribution, Normalizer, Torso, linear
from zoo_es.config import EvolvedPolicyConfig
from zoo_es.tasks import find_tasks

_log = logging.getLogger("zoo")


class EvolvedPolicy(Policy):
    def __init__(self, config: EvolvedPolicyConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.normalizer = Normalizer(spaces.observation, config.normalize_observations)
        self.torso = Torso(spaces.observation, config, hidden=(32, 32))
        self.head = linear(self.torso.size, spaces.action.options + spaces.action.continuous, gain=0.01)
        self.action_noise, self.eval_tasks = config.action_noise, getattr(config, "eval_tasks", None)
        self.is_dense = config.encoder in ("auto", "mlp") and spaces.observation.is_flat

    def forward(
        self, observations: Tensor, masks: Tensor | None, state: Tensor, noise: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        outputs = self.outputs(observations)
        if noise is not None:
            outputs = outputs + self.action_noise * noise
        return ActionDistribution(self.spaces.action, outputs, outputs, masks).sample(None), state

    def outputs(self, observations: Tensor) -> Tensor:
        """A preference for each option, then the real actions."""
        return self.head(self.torso(self.normalizer(observations)))

    def inspect_probabilities(self, observations: Tensor, masks: Tensor | None, state: Tensor) -> Tensor:
        layout, outputs = self.spaces.action, self.outputs(observations)
        logits = ActionDistribution(layout, outputs, outputs, masks).logits.split(list(layout.choices), 1)
        if self.action_noise:  # scaled Gumbel noise samples a softmax at that temperature
            return torch.cat([((own - own.amax(1, True)) / self.action_noise).softmax(1) for own in logits], 1)
        return torch.cat([torch.zeros_like(own).scatter(1, own.argmax(1, True), 1) for own in logits], 1)

    def evaluation_options(self) -> list[dict[str, object]]:
        if self.eval_tasks is None:
            return []
        if not (tasks := find_tasks(self.eval_tasks)):
            _log.warning(f"The held-out tasks {self.eval_tasks} are not there, so episodes are played without a task.")
        return [{"task": task} for task in tasks]

    def evolved(self) -> list[Tensor]:
        """The parameters that are not frozen, in the order of `vector`."""
        return [parameter for parameter in self.parameters() if parameter.requires_grad]

    def vector(self) -> np.ndarray:
        return torch.cat([parameter.detach().reshape(-1) for parameter in self.evolved()]).numpy(force=True)

    def set_vector(self, vector: np.ndarray) -> None:
        parameters = self.evolved()
        pieces = torch.from_numpy(vector).split([parameter.numel() for parameter in parameters])
        for parameter, piece in zip(parameters, pieces, strict=True):
            parameter.detach().copy_(piece.view(parameter.shape))

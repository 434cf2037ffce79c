"""An algorithm's classes, loaded, and the check that it fits an environment."""

from dataclasses import dataclass
from typing import Any

from zoo_core.api import AlgorithmSpec, Config, InputError, Spaces
from zoo_core.registry import references
from zoo_core.registry.discovery import installed


@dataclass(frozen=True)
class Algorithm:
    spec: AlgorithmSpec
    reference: str
    """How saved files name it."""

    @classmethod
    def find(cls, reference: Any) -> "Algorithm":
        spec = references.find("algorithm", reference)
        if not isinstance(spec, AlgorithmSpec):
            raise InputError(
                f"{reference!r} is not an algorithm. Give an AlgorithmSpec of its trainer, policy and config."
            )
        if not isinstance(reference, str):
            return cls(spec, references.placeholder(spec))
        if references.is_local("algorithm", reference):
            return cls(spec, references.absolute(reference))
        return cls(spec, installed().find("algorithm", reference).qualified_name)

    @property
    def config_class(self) -> type[Config]:
        return references.load(self.spec.config)

    def build_policy(self, config: Config, spaces: Spaces) -> Any:
        return references.load(self.spec.policy)(config, spaces)


class MisfitError(InputError):
    """An algorithm does not suit an environment, which is no mistake in a suite."""


def misfit(spec: AlgorithmSpec, spaces: Spaces, images: bool = True) -> str | None:
    """Why the algorithm cannot train on these spaces, with the remedy; None if it can. Images count if `images`."""
    supports, action = spec.supports, spaces.action
    if action.kind not in supports.actions:
        binnable = action.kind == "continuous" and "discrete" in supports.actions
        remedy = "Add --preprocess bin-actions, or choose" if binnable else "Choose"
        return (
            f"{spec.name} takes {' or '.join(supports.actions)} actions, and this environment's are {action.kind}. "
            f"{remedy} another algorithm from `zoo list algorithms`."
        )
    if not supports.unbounded_actions and not all(action.bounded):
        return f"{spec.name} squashes its actions into their bounds. Give the action space finite bounds."
    if action.masked and not supports.masks:
        return f"{spec.name} cannot honour this environment's action masks. Choose an algorithm that supports masks."
    if images and spaces.observation.has_images and not supports.images:
        return f"{spec.name} does not take images. Choose an algorithm that does, or add --set read_as=numbers."
    return None

"""Notices a trainer that never updates its policy's normaliser, which then clips raw observations."""

from zoo_core.api import Policy
from zoo_core.nets import Normalizer


def unfed_normalizer_note(algorithm: str, policy: Policy) -> str | None:
    """For a policy that has been trained."""
    for name, module in policy.named_modules():
        if isinstance(module, Normalizer) and module.enabled and not module.statistics.any():
            return (
                f"{algorithm} has never updated its policy's `{name}`, so observations are clipped to "
                f"±{Normalizer.CLIP:g} without being scaled, and larger ones all look alike. Its trainer must call "
                f"`{name}.update(observations)`, or give it to OffPolicyLoop. Or set normalize_observations=false."
            )
    return None

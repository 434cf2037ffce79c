"""Losses and schedules as pure functions. A loss gives one result for each sample, so the caller weighs them."""

from typing import TYPE_CHECKING

from zoo_core.lazy import lazy_names

if TYPE_CHECKING:
    from zoo_core.losses.deterministic import smoothed_actions
    from zoo_core.losses.distributional import categorical_projection, quantile_huber, truncated_quantiles
    from zoo_core.losses.maximum_entropy import expected_soft_values, soft_values, squashed_sample, temperature_losses
    from zoo_core.losses.offline import advantage_weights, expectile_loss
    from zoo_core.losses.policy_gradient import adapt_kl_coefficient, clipped_surrogate
    from zoo_core.losses.q_learning import best_actions, huber, q_targets
    from zoo_core.losses.schedules import Schedule, linear_schedule, scheduled
    from zoo_core.losses.weights import LossWeight

__all__ = [
    "LossWeight",
    "Schedule",
    "adapt_kl_coefficient",
    "advantage_weights",
    "best_actions",
    "categorical_projection",
    "clipped_surrogate",
    "expected_soft_values",
    "expectile_loss",
    "huber",
    "linear_schedule",
    "q_targets",
    "quantile_huber",
    "scheduled",
    "smoothed_actions",
    "soft_values",
    "squashed_sample",
    "temperature_losses",
    "truncated_quantiles",
]

# A config imports from here, and describing an algorithm should not wait for PyTorch.
_NAMES = {
    "deterministic": ("smoothed_actions",),
    "distributional": ("categorical_projection", "quantile_huber", "truncated_quantiles"),
    "maximum_entropy": ("expected_soft_values", "soft_values", "squashed_sample", "temperature_losses"),
    "offline": ("advantage_weights", "expectile_loss"),
    "policy_gradient": ("adapt_kl_coefficient", "clipped_surrogate"),
    "q_learning": ("best_actions", "huber", "q_targets"),
    "schedules": ("Schedule", "linear_schedule", "scheduled"),
    "weights": ("LossWeight",),
}
__getattr__ = lazy_names(__name__, {name: home for home, names in _NAMES.items() for name in names})

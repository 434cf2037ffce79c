"""Keeps these imports working for subclasses. New code uses `zoo_core.losses`."""

from zoo_core.losses import adapt_kl_coefficient, clipped_surrogate  # noqa: F401

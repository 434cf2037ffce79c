"""Keeps these imports working for subclasses. New code uses `zoo_core.losses`."""

from zoo_core.losses import soft_values, squashed_sample, temperature_losses  # noqa: F401

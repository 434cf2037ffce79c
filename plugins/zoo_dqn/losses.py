"""Keeps these imports working for subclasses. New code uses `zoo_core.losses`."""

from zoo_core.losses import best_actions, huber, q_targets  # noqa: F401

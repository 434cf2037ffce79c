"""Finds the Python state that a call reads or changes, and tests cheaply that it is still as it was."""

from zoo_core.accel.guards.guard import Guard
from zoo_core.accel.guards.probe import Probe

__all__ = ["Guard", "Probe"]

"""The built-in observers, and the group of them that a run reports to."""

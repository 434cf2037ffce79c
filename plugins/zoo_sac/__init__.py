"""Soft actor-critics: `sac` and `tqc`."""

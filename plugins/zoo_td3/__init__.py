"""Deterministic actor-critics: `td3` and `ddpg`."""

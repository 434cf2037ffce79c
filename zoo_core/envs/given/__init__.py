"""Environments that a user has already made: an instance, a Gymnasium `VectorEnv` or an SB3 `VecEnv`."""

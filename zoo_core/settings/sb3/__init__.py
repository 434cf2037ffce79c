"""Stable-Baselines3's hyperparameters as our settings."""

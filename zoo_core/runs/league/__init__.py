"""Runs with several agents or several environments."""

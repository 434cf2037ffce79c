"""Launching a run, and the loop around its trainers."""

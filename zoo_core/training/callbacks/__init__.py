"""Callbacks: running them, what they can see and do, and the built-in ones."""

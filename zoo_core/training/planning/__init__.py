"""Resolves and checks a run before anything is written or trained."""

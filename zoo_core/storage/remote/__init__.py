"""A run's copy in a remote store."""

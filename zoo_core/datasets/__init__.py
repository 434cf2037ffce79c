"""Datasets in Minari's format: writing, finding and checking them, and bringing them to what a policy meets."""

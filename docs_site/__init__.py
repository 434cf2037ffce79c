"""Builds the manual as a site. `make docs` runs it."""

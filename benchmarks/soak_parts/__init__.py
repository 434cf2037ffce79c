"""The pieces of `soak.py`."""

"""Copies of an environment stepped as one batch: in this process, in workers or by a native library."""

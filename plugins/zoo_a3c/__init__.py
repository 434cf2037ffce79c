"""Advantage actor-critic: asynchronous `a3c` and its synchronous twin `a2c`."""

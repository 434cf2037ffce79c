"""Advantage actor-critics: the synchronous `a2c`, and the asynchronous `a3c` and `impala`."""

"""Environments written as plain functions that numba compiles, and batches of them that step in machine code."""

import logging
import sys
from collections.abc import Sequence

import gymnasium

from zoo_core.envs.batched.copies import Copy
from zoo_core.envs.batched.vector import LocalVectorEnv


def is_compiled(env: gymnasium.Env) -> bool:
    module = sys.modules.get("zoo_core.envs.compiled.env")  # Other environments never load it.
    return module is not None and isinstance(env.unwrapped, module.CompiledEnv)


def compiled_batch(copies: Sequence[Copy], warn: bool = False) -> type[LocalVectorEnv] | None:
    """The class that steps these copies in machine code, if they allow it."""
    if not all(is_compiled(copy.env) for copy in copies):
        return None
    from zoo_core.envs.compiled.batch import CompiledBatch, obstacle

    reason = next(filter(None, map(obstacle, copies)), None)
    if reason and warn:
        logging.getLogger("zoo").warning(f"The compiled environment is stepped from Python, which is slower: {reason}.")
    return None if reason else CompiledBatch

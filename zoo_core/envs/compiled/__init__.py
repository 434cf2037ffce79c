"""Environments written as plain functions that numba compiles, and batches of them that step in machine code."""

import logging
import sys
from collections.abc import Sequence

from zoo_core.envs.batched.copies import Copy
from zoo_core.envs.batched.vector import LocalVectorEnv


def compiled_batch(copies: Sequence[Copy], warn: bool = False) -> type[LocalVectorEnv] | None:
    """The class that steps these copies in machine code, if they allow it. Other environments never load it."""
    module = sys.modules.get("zoo_core.envs.compiled.env")
    if module is None or not all(isinstance(copy.env.unwrapped, module.CompiledEnv) for copy in copies):
        return None
    from zoo_core.envs.compiled.batch import CompiledBatch, obstacle

    reason = next(filter(None, map(obstacle, copies)), None)
    if reason and warn:
        logging.getLogger("zoo").warning(f"The compiled environment is stepped from Python, which is slower: {reason}.")
    return None if reason else CompiledBatch

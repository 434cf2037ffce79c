"""`np.random.default_rng(seed)` in machine code, so that an episode is the same whichever side begins it."""

from functools import cache

import numpy as np

from zoo_core.caching import njit
from zoo_core.envs.compiled.env import generator_address
from zoo_core.envs.compiled.intrinsics import INNER, call_c, pointer

_LOW = 0xFFFFFFFF


@njit(_nrt=False)
def seed_generator(address: int, seed: int, scratch: np.ndarray) -> None:
    """Seed the PCG64 whose `bitgen_t` is at `address`. `seed` has at most 32 bits, and `scratch` is 12 integers."""
    # NumPy's SeedSequence: hash the seed into a pool of four words, mix each into the others, and draw eight.
    pool, drawn, factor = scratch[:4], scratch[4:], 0x43B0D7E5
    for n in range(4):
        pool[n], factor = _hashed(0 if n else seed, factor, 0x931E8875)
    for source in range(4):
        for target in range(4):
            if source != target:
                word, factor = _hashed(pool[source], factor, 0x931E8875)
                mixed = (0xCA01F9DD * pool[target] - 0x4973F715 * word) & _LOW
                pool[target] = mixed ^ mixed >> 16
    factor = 0x8B51F9DD
    for n in range(8):
        drawn[n], factor = _hashed(pool[n % 4], factor, 0x58F38DED)
    start_high, start_low = drawn[0] | drawn[1] << 32, drawn[2] | drawn[3] << 32
    stream_high, stream_low = drawn[4] | drawn[5] << 32, drawn[6] | drawn[7] << 32

    # PCG64: an odd increment from the stream, a state of the start plus the increment, and one step.
    bit_generator = pointer(address, np.int64)
    holder = pointer(bit_generator[0], np.int64)
    words = pointer(holder[0], np.int64)
    words[2], words[3] = stream_low << 1 | 1, stream_high << 1 | (stream_low < 0)
    words[0] = start_low + words[2]
    words[1] = start_high + words[3] + (np.uint64(words[0]) < np.uint64(start_low))
    holder[1] = 0  # no half of a draw is left over
    call_c(bit_generator[1], bit_generator[0])


@njit(cache=False, _nrt=False, **INNER)
def _hashed(word: int, factor: int, multiplier: int) -> tuple[int, int]:
    following = factor * multiplier & _LOW
    word = (word ^ factor) * following & _LOW
    return word ^ word >> 16, following


@cache
def seeds_as_numpy_does() -> bool:
    """NumPy does not promise how a generator lies in memory, and on Windows the halves of its words are swapped."""
    generator = np.random.default_rng(0)
    seed_generator(generator_address(generator), 1, np.zeros(12, np.int64))
    return generator.bit_generator.state == np.random.default_rng(1).bit_generator.state

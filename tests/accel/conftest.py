import numpy as np
import pytest

from zoo_core.accel.codegen import program

ZONE = 256
POISON = 0xFF  # As a float it is NaN, so reading a zone, or a buffer that nothing has written, shows too.


@pytest.fixture(autouse=True)
def guard_zones(monkeypatch):
    """Surrounds every buffer of every program, and fails the test if generated code wrote there."""
    blocks = []

    def allocate(size):
        blocks.append(np.full(size + 2 * ZONE, POISON, np.uint8))
        return blocks[-1][ZONE : ZONE + size]

    monkeypatch.setattr(program, "_allocate", allocate)
    yield blocks
    assert all((block[:ZONE] == POISON).all() and (block[-ZONE:] == POISON).all() for block in blocks)

"""Bursts: many updates in one call of machine code, and the steps that an update can be made of."""

from zoo_core.accel.bursts.burst import Burst, Series
from zoo_core.accel.bursts.minibatches import Minibatches
from zoo_core.accel.bursts.steps import (
    advance,
    as_array,
    assign,
    current,
    every,
    launch,
    number,
    standard_normal,
    stop_above,
    uniform,
)
from zoo_core.accel.bursts.tape import burst_step, depends_on

__all__ = [
    "Burst",
    "Minibatches",
    "Series",
    "advance",
    "as_array",
    "assign",
    "burst_step",
    "current",
    "depends_on",
    "every",
    "launch",
    "number",
    "standard_normal",
    "stop_above",
    "uniform",
]

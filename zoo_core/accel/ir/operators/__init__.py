"""The translation of each ATen operator into the graph. Importing a module here registers its rules."""

from zoo_core.accel.ir.operators import (  # noqa: F401
    activations,
    arithmetic,
    convolutions,
    indexing,
    normalization,
    pooling,
    products,
    recurrent,
    reductions,
    shapes,
)
from zoo_core.accel.ir.operators.table import RULES as RULES

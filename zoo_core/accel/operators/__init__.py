"""The translation of each ATen operator into ONNX. Importing a module here registers its rules."""

from zoo_core.accel.operators import activations, arithmetic, indexing, layers, reductions, shapes  # noqa: F401
from zoo_core.accel.operators.indexing import take as take
from zoo_core.accel.operators.table import RULES as RULES

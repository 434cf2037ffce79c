"""Runs a graph on ONNX Runtime, reading and writing fixed pieces of memory."""

import os
from collections import Counter
from collections.abc import Sequence
from functools import cache, partial
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any

import numpy as np
import torch

from zoo_core.accel.graph import FLOAT, Value

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read once, when the library loads.
import onnxruntime

# Below this many multiplications in its largest product, a graph loses more by waking threads than it gains.
_THREADED_WORK = 2_000_000
_ONNX_TYPES = {"float32": "FLOAT", "float64": "DOUBLE"}


class Program:
    """`run()` computes each value in `outputs` into the array paired with it."""

    def __init__(self, outputs: Sequence[tuple[Value, np.ndarray]]) -> None:
        # Writing through a reshaped view of the array saves a node.
        sources = [value.inputs[0] if value.op == "Reshape" else value for value, _ in outputs]
        outputs = [(value, array.reshape(value.shape)) for value, (_, array) in zip(sources, outputs, strict=True)]
        values = sources[0].graph.needed_by(sources)
        model = _Model(values, sources)
        self.nodes = [node.op_type for node in model.graph.node]
        work = max((each.size * _depth(each) for each in values if each.op in ("Gemm", "MatMul")), default=0)
        self.threads = torch.get_num_threads() if work >= _THREADED_WORK else 1
        options = _options(self.threads)
        # A session holds only addresses, so the arrays and their wrappers must live as long as it does.
        self._memory = [(each.array, _wrap(each.array), model.names[each]) for each in values if each.op == "Memory"]
        for _, wrapped, name in self._memory:
            # Unlike inputs, which cost 0.4 us each on every run, these are free.
            options.add_initializer(name, wrapped)
        session = onnxruntime.InferenceSession(
            model.proto.SerializeToString(), options, providers=["CPUExecutionProvider"], enable_fallback=False
        )
        binding = session.io_binding()
        for output, (_, array) in zip(model.graph.output, outputs, strict=True):
            self._memory.append((array, _wrap(array), output.name))
            binding.bind_ortvalue_output(output.name, self._memory[-1][1])
        self._session, self._binding = session, binding
        # Beneath the public method, whose checks for GPU features take longer than a small network does.
        self.run = partial(session._sess.run_with_iobinding, binding._iobinding, None)


def aligned_empty(shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """Vectorised sums round differently at different alignments, and NumPy's alignment varies between processes."""
    size = int(np.prod(shape)) * dtype.itemsize
    spare = np.zeros(size + 64, np.uint8)
    return spare[-spare.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def _wrap(array: np.ndarray) -> Any:
    wrapped = onnxruntime.OrtValue.ortvalue_from_numpy(array)
    if wrapped.data_ptr() != array.ctypes.data:
        raise RuntimeError("it copied an array that it must share")
    return wrapped


def _depth(product: Value) -> int:
    return product.inputs[0].shape[0 if product.attributes.get("transA") else -1]


def _options(threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    options.use_deterministic_compute = True
    # Both the optimiser and prepacking would take copies of weights that are about to change.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")
    # Threads spin briefly between the nodes of a run, but sleep between runs, when others need the cores.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "50")
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


@cache
def _schema() -> Any:
    """ONNX's protobuf classes alone. Importing the whole package would add a second to start-up."""
    package = find_spec("onnx")
    spec = package and PathFinder.find_spec("onnx_ml_pb2", package.submodule_search_locations)
    if spec is None or spec.loader is None:
        import onnx

        return onnx
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _onnx_type(dtype: np.dtype) -> int:
    return getattr(_schema().TensorProto, _ONNX_TYPES.get(dtype.name, dtype.name.upper()))


class _Model:
    """The ONNX form of some values."""

    def __init__(self, values: list[Value], outputs: list[Value]) -> None:
        self.proto = _schema().ModelProto(ir_version=9)
        self.proto.opset_import.add(domain="", version=20)
        self.proto.opset_import.add(domain="com.microsoft", version=1)
        self.graph = self.proto.graph
        self.graph.name = "trace"
        self.names = {value: f"v{index}" for index, value in enumerate(values)}
        self._uses = Counter([*outputs, *[each for value in values for each in value.inputs]])
        self._nodes: dict[Value, Any] = {}
        for value in values:
            self._add(value)
        written = set()
        for index, value in enumerate(outputs):
            name = self.names[value]
            if value.array is not None or value in written:
                name = f"copy{index}"
                self.graph.node.add(op_type="Identity", input=[self.names[value]], output=[name])
            written.add(value)
            self.graph.output.add(name=name)

    def _add(self, value: Value) -> None:
        name = self.names[value]
        source = value.inputs[0] if value.inputs else value
        if value.array is not None:
            data = value.array.tobytes()
            self.graph.initializer.add(name=name, dims=value.shape, data_type=_onnx_type(value.dtype), raw_data=data)
        elif value.op == "Result":
            self._nodes[source].output[value.attributes["index"]] = name
        elif value.op in ("Relu", "Tanh") and (source.op, source.dtype, self._uses[source]) == ("Gemm", FLOAT, 1):
            node = self._nodes[source]
            node.op_type, node.domain, node.output[0] = "FusedGemm", "com.microsoft", name
            self._set(node, "activation", value.op)
        else:
            attributes = dict(value.attributes)
            results = [name, *[f"{name}_{index}" for index in range(1, attributes.pop("results", 1))]]
            inputs = [self.names[each] for each in value.inputs]
            node = self._nodes[value] = self.graph.node.add(op_type=value.op, input=inputs, output=results)
            for key, setting in attributes.items():
                self._set(node, key, setting)

    @staticmethod
    def _set(node: Any, name: str, setting: Any) -> None:
        if isinstance(setting, tuple):
            node.attribute.add(name=name, type="INTS", ints=setting)
        elif isinstance(setting, float):
            node.attribute.add(name=name, type="FLOAT", f=setting)
        elif isinstance(setting, str):
            node.attribute.add(name=name, type="STRING", s=setting.encode())
        else:
            number = _onnx_type(setting) if isinstance(setting, np.dtype) else int(setting)
            node.attribute.add(name=name, type="INT", i=number)

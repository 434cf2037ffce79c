"""Exports a policy to ONNX with PyTorch's own exporter, and checks the model against the policy."""

import contextlib
import json
import logging
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch

from zoo_core.api import InputError, RunError
from zoo_core.api.seeding import separate_globals
from zoo_core.inference.export.check import check_model, random_inputs
from zoo_core.inference.export.standalone import Standalone
from zoo_core.inference.saved_policy import SavedPolicy, open_policy
from zoo_core.settings.flags import in_python_terms
from zoo_core.storage.outputs import output_file

OPSET = 18
_BATCH = "batch"


@dataclass(frozen=True)
class Export:
    """The ONNX model that `export` has written."""

    path: Path
    inputs: dict[str, str]
    """The type and shape of each input, by name."""
    outputs: dict[str, str]
    """The type and shape of each output, by name."""
    preprocess: tuple[str, ...]
    """The policy's preprocessors. They are not part of the model, so wrap the environment in them."""
    checked: int
    """On how many observations the model was compared with the policy."""


@in_python_terms
def export(path: str | Path, onnx: str | Path, *, env: Any = None, trust_code: bool = False, **pieces: Any) -> Export:
    """Write the policy of a run's folder or of a policy file as the ONNX model `onnx`.

    The model is compared with the policy on random observations, and is not written if they differ. The other arguments
    are as in `load_policy`.
    """
    if Path(onnx).suffix.lower() in (".safetensors", ".json", ".jsonl", ".zip"):
        raise InputError(f"{onnx} is named like a file of a run, which it could overwrite. End its name with .onnx.")
    with output_file(onnx) as partial, separate_globals(0):
        file = open_policy(path)
        agent = SavedPolicy(file.for_env(env), file.trusted or trust_code, pieces)
        module = Standalone(agent.policy, agent.observation_codec, agent.action_codec).eval()
        try:
            model = _convert(module)
            model.metadata_props.add(key="preprocess", value=json.dumps(agent.preprocess))
            data = model.SerializeToString()
            session = _session(data)
        except Exception as error:
            raise RunError(
                f"The policy could not be exported ({_first_line(error)}). Its networks must be ones that "
                "torch.export can trace for any batch size; --debug shows where."
            ) from error
        checked = check_model(session, module)
        partial.write_bytes(data)
    inputs, outputs = _describe(session.get_inputs()), _describe(session.get_outputs())
    return Export(Path(onnx).expanduser().absolute(), inputs, outputs, agent.preprocess, checked)


def _convert(module: Standalone) -> Any:
    # torch.export takes a batch of one for a fixed size.
    example = [torch.from_numpy(values) for values in random_inputs(module, np.random.default_rng(0), 3).values()]
    with _quiet(), torch.no_grad():
        program = torch.export.export(
            module, (example,), dynamic_shapes=([{0: torch.export.Dim.DYNAMIC}] * len(example),), strict=False
        )
        converted = torch.onnx.export(
            program,
            input_names=module.input_names,
            output_names=module.output_names,
            opset_version=OPSET,
            verbose=False,
        )
    assert converted is not None
    model: Any = converted.model_proto
    graph = model.graph
    for value in [*graph.input, *graph.output]:
        value.type.tensor_type.shape.dim[0].dim_param = _BATCH
    del graph.value_info[:]
    for item in [graph, *graph.node, *graph.input, *graph.output, *graph.initializer]:
        del item.metadata_props[:]  # stack traces, with the paths of this machine
    return model


def _session(model: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _describe(values: list[Any]) -> dict[str, str]:
    names = {"float": "float32", "double": "float64"}
    kinds = [value.type.removeprefix("tensor(").removesuffix(")") for value in values]
    return {
        value.name: f"{names.get(kind, kind)} [{', '.join(map(str, value.shape))}]"
        for value, kind in zip(values, kinds, strict=True)
    }


def _first_line(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200].rstrip('.')}"


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter remarks on its own internals, and on packages that we do not use."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)

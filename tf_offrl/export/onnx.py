"""A policy as an ONNX model."""

import importlib
import logging
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.python.framework.function_def_to_graph import function_def_to_graph

from tf_offrl.base.errors import InputError, first_line, missing_extra
from tf_offrl.export import lowering, portable
from tf_offrl.export.checking import Reloaded
from tf_offrl.export.guards import Guarded
from tf_offrl.export.signatures import Inputs

_OPSET = 17
# The converter would select by multiplying with 0 and 1, through which NaN passes.
_HANDLERS = {"SelectV2": (lambda *node: None, ["Where"])}
# For each of an operation's functions, the first of its inputs that the function is given.
_INNER_FUNCTIONS = {"While": {"cond": 0, "body": 0}, "If": {"then_branch": 1, "else_branch": 1}}


def require_packages() -> None:
    try:
        for package in ("onnxruntime", "tf2onnx"):
            importlib.import_module(package)
    except ImportError:
        raise missing_extra("--format=onnx", "onnx") from None


def save(guarded: Guarded, path: Path) -> Inputs:
    # Here, inputs and outputs share one set of names.
    reserved = (*guarded.outputs, portable.NEXT_STATE)
    function, inputs, outputs = portable.trace(guarded, lowering.FOR_ONNX, reserved)
    produced = dict(zip(sorted(outputs), function.outputs, strict=True))
    tensors = dict(zip(inputs, function.inputs, strict=False))
    tensors |= {name: produced[name] for name in outputs}
    try:
        model = _convert(function, {t.name: name for name, t in tensors.items()}, len(inputs))
    except (ValueError, NotImplementedError) as error:
        raise _refusal(guarded, error) from error
    for entry in (*model.graph.input, *model.graph.output):
        entry.type.tensor_type.shape.dim[0].dim_param = "batch"
    path.write_bytes(model.SerializeToString())
    return inputs


def _convert(function: Any, names: dict[str, str], n_inputs: int) -> Any:
    """The converter's own optimiser is left out: it is slow, and runtimes have theirs."""
    from tf2onnx import tf_loader, tfonnx

    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)  # It logs each error that it raises.
    inputs, outputs = list(names)[:n_inputs], list(names)[n_inputs:]
    frozen = tf_loader.from_function(function, inputs, outputs)
    if library := {entry.signature.name: entry for entry in frozen.library.function}:
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(frozen, name="")
            _restore_shapes(graph, library)
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(frozen, name="")
        converted = tfonnx.process_tf_graph(
            graph,
            opset=_OPSET,
            custom_op_handlers=_HANDLERS,
            input_names=inputs,
            output_names=outputs,
            tensors_to_rename=names,
        )
    return converted.make_model("A policy from tf_offrl")


def _restore_shapes(graph: tf.Graph, library: dict[str, Any]) -> None:
    """Freezing loses the shapes that loops and branches are given, and the converter needs them."""
    for op in graph.get_operations():
        for role, first in _INNER_FUNCTIONS.get(op.type.removeprefix("Stateless"), {}).items():
            inner = library[op.get_attr(role).name]
            for index, tensor in enumerate(op.inputs[first:]):
                shapes = inner.arg_attr[index].attr["_output_shapes"].list
                shapes.Clear()
                shapes.shape.append(tensor.shape.as_proto())
            _restore_shapes(function_def_to_graph(inner), library)


def reload(guarded: Guarded, path: Path, inputs: Inputs) -> Reloaded:
    import onnxruntime

    try:
        session = onnxruntime.InferenceSession(path.read_bytes(), None, ["CPUExecutionProvider"])
    except Exception as error:  # Its errors share no narrower class.
        raise _refusal(guarded, error) from error
    names = [output.name for output in session.get_outputs()]
    return portable.reloaded(
        guarded, inputs, lambda given: dict(zip(names, session.run(None, given), strict=True))
    )


def _refusal(guarded: Guarded, error: Exception) -> InputError:
    return InputError(
        f"The policy {guarded.user_policy.label} cannot be written as ONNX: "
        f"{first_line(error)[-300:]}. Use --format=saved_model."
    )

"""A policy as a TFLite model that uses only built-in operators."""

import contextlib
import io
import tempfile
import warnings
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.lite.python import schema_py_generated as schema

from tf_offrl.base.errors import InputError
from tf_offrl.export import lowering, portable, saved_model
from tf_offrl.export.checking import Reloaded
from tf_offrl.export.guards import Guarded
from tf_offrl.export.signatures import Inputs


def save(guarded: Guarded, path: Path) -> Inputs:
    # TFLite cannot always resize a batch that is multiplied by a number of candidates.
    function, inputs, outputs = portable.trace(
        guarded, lowering.FOR_TFLITE, draws_by_row=True, checks_widths=True
    )
    with tempfile.TemporaryDirectory(dir=path.parent) as source:
        saved_model.write(tf.Module(), guarded, {"serving_default": function}, Path(source))
        path.write_bytes(_in_order(_convert(guarded, source), outputs))
    return inputs


def _convert(guarded: Guarded, source: str) -> bytes:
    converter = tf.lite.TFLiteConverter.from_saved_model(source, ["serving_default"])
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            return converter.convert()
    except OSError:
        raise
    except Exception as error:  # The converter's error class is not public.
        raise InputError(
            f"The policy {guarded.user_policy.label} needs operators that TFLite lacks. "
            "Use --format=onnx or --format=saved_model."
        ) from error


def _in_order(content: bytes, outputs: list[str]) -> bytes:
    """The converter shuffles the outputs, and programs take the action from the first."""
    edited = bytearray(content)
    model = schema.Model.GetRootAs(edited)
    signature = model.SignatureDefs(0)
    entries = map(signature.Outputs, range(signature.OutputsLength()))
    tensors = {entry.Name().decode(): entry.TensorIndex() for entry in entries}
    model.Subgraphs(signature.SubgraphIndex()).OutputsAsNumpy()[:] = [tensors[n] for n in outputs]
    return bytes(edited)


def reload(guarded: Guarded, path: Path, inputs: Inputs) -> Reloaded:
    runner = open_interpreter(path).get_signature_runner("serving_default")
    return portable.reloaded(guarded, inputs, lambda given: runner(**given))


def open_interpreter(path: Path) -> Any:
    try:
        from ai_edge_litert.interpreter import Interpreter
    except ImportError:
        Interpreter = tf.lite.Interpreter  # Deprecated, but it needs nothing more installed.
    with warnings.catch_warnings(action="ignore"):
        return Interpreter(model_content=path.read_bytes())

"""Operations that ONNX or TFLite lacks, written in ones that both have.

Most are gradients, which guided policies take while they act.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_callbacks
from tensorflow.python.ops.control_flow_v2_func_graphs import WhileBodyFuncGraph

# From an operation, whose inputs and attributes it reads, to its output or to None to keep it.
Rule = Callable[[Any], tf.Tensor | None]


def _of_inputs(function: Callable[..., tf.Tensor]) -> Rule:
    return lambda op: function(*op.inputs)


def _select(op: Any) -> tf.Tensor | None:
    chosen, first, second = op.inputs
    return (chosen & first) | (~chosen & second) if first.dtype == tf.bool else None


def _slice_of_scalar(op: Any) -> tf.Tensor | None:
    """As in `scale[..., None]`."""
    value, shape = op.inputs[0], op.outputs[0].shape
    return tf.reshape(value, shape) if value.shape.rank == 0 else None


def _copy_in_loop(op: Any) -> tf.Tensor | None:
    """TFLite overwrites a loop's variable before it has handed the old value on to another."""
    (value,) = op.inputs
    is_handed_on = isinstance(op.graph, WhileBodyFuncGraph) and value.op.type == "Placeholder"
    # Adding 0 or multiplying by 1 would be optimised away.
    return tf.maximum(value, -3e38) if is_handed_on and value.dtype == tf.float32 else None


def _slice_gradient(op: Any) -> tf.Tensor | None:
    """The gradient of a slice is the incoming one, with zeros wherever the slice skipped."""
    known = list(map(tf.get_static_value, op.inputs[:4]))
    if any(value is None for value in known):
        return None
    kept = _kept_positions(op, *known)
    gradient = tf.reshape(op.inputs[4], list(map(len, kept)))
    for axis, (positions, n) in enumerate(zip(kept, known[0], strict=True)):
        if positions != range(n):
            sources = np.full(n, len(positions), np.int32)
            sources[positions] = range(len(positions))
            one_more = [[0, int(other == axis)] for other in range(len(kept))]
            gradient = tf.gather(tf.pad(gradient, one_more), sources, axis=axis)
    return gradient


def _kept_positions(op: Any, shape: Any, begin: Any, end: Any, strides: Any) -> list[range]:
    def is_set(mask: str, entry: int) -> bool:
        return bool(op.get_attr(f"{mask}_mask") >> entry & 1)

    entries = [entry for entry in range(len(begin)) if not is_set("new_axis", entry)]
    spans: list[slice] = []
    for entry in entries:
        if is_set("ellipsis", entry):
            spans += [slice(None)] * (len(shape) - len(entries) + 1)
        elif is_set("shrink_axis", entry):
            spans.append(slice(begin[entry], begin[entry] + 1 or None))
        else:
            first = None if is_set("begin", entry) else begin[entry]
            spans.append(slice(first, None if is_set("end", entry) else end[entry], strides[entry]))
    spans += [slice(None)] * (len(shape) - len(spans))
    return [range(n)[span] for span, n in zip(spans, shape, strict=True)]


def approximate_erf(x: tf.Tensor) -> tf.Tensor:
    """Abramowitz and Stegun's formula 7.1.26, which is good to 1.5e-7."""
    t, series = 1 / (1 + 0.3275911 * tf.abs(x)), 0.0
    for weight in (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592):
        series = (series + weight) * t
    size = 1 - series * tf.exp(-tf.square(x))
    return tf.where(x < 0, -size, size)


def _softplus(x: tf.Tensor) -> tf.Tensor:
    return tf.nn.relu(x) + tf.math.log(1 + tf.exp(-tf.abs(x)))


_RULES: dict[str, Rule] = {
    "ReluGrad": _of_inputs(lambda g, x: g * tf.cast(x > 0, g.dtype)),
    "EluGrad": _of_inputs(lambda g, y: g * tf.minimum(y + 1, 1)),
    "SoftplusGrad": _of_inputs(lambda g, x: g * tf.sigmoid(x)),
    "SigmoidGrad": _of_inputs(lambda y, g: g * y * (1 - y)),
    "TanhGrad": _of_inputs(lambda y, g: g * (1 - y * y)),
    "SqrtGrad": _of_inputs(lambda y, g: 0.5 * g / y),
    "RsqrtGrad": _of_inputs(lambda y, g: -0.5 * g * y * y * y),
    "ReciprocalGrad": _of_inputs(lambda y, g: -g * y * y),
    "StridedSlice": _slice_of_scalar,
    "StridedSliceGrad": _slice_gradient,
    "Reciprocal": _of_inputs(lambda x: 1 / x),
    "Expm1": _of_inputs(lambda x: tf.exp(x) - 1),
    "Log1p": _of_inputs(lambda x: tf.math.log(1 + x)),
    "IsFinite": _of_inputs(lambda x: tf.abs(x) <= x.dtype.max),
    "Erfc": _of_inputs(lambda x: 1 - tf.math.erf(x)),
    "SelectV2": _select,
}
FOR_ONNX = _RULES
FOR_TFLITE = _RULES | {
    "Erf": _of_inputs(approximate_erf),
    "Erfc": _of_inputs(lambda x: 1 - approximate_erf(x)),
    "Softplus": _of_inputs(_softplus),  # The converter's own form overflows.
    "Identity": _copy_in_loop,
}


@contextlib.contextmanager
def applied(rules: Mapping[str, Rule]) -> Iterator[None]:
    """While a function is traced, each operation that has a rule gives way to it."""

    def replace(kind: str, inputs: Any, attrs: Any, outputs: Any, **context: Any) -> Any:
        if kind not in rules or context.get("graph") is None:
            return None
        found = rules[kind](outputs[0].op)
        return None if found is None else [found]

    op_callbacks.add_op_callback(replace)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(replace)

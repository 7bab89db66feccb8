"""Turning a traced function's constants into an input, so that a sweep compiles once.

Agents go on using their settings as Python numbers. Only single float32 values are moved: whole
numbers decide shapes, and a setting that chooses a branch in Python changes the graph anyway.
"""

import enum
import math

import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tf_offrl.core.xla.plain_ops import add_constant

_INPUT = "numbers"
_FLOAT, _INTEGER = tf.float32.as_datatype_enum, tf.int32.as_datatype_enum
_PLAIN = (0.0, 0.5, 1.0, 2.0)  # XLA simplifies the arithmetic around these.
# The operations that pass their inputs on to functions, and the attribute that lists the types.
_CALLERS = {
    **dict.fromkeys(("PartitionedCall", "StatefulPartitionedCall"), "Tin"),
    **dict.fromkeys(("If", "StatelessIf", "Case", "StatelessCase"), "Tin"),
    **dict.fromkeys(("While", "StatelessWhile"), "T"),
}
Positions = dict[tuple[float, str], int]


class Role(enum.Enum):
    """What a function does with the vector of numbers."""

    NOTHING = enum.auto()
    TAKES = enum.auto()
    TAKES_AND_RETURNS = enum.auto()


def role_within(caller: Role, operation: str, attribute: str) -> Role:
    if caller is Role.NOTHING or operation not in _CALLERS:
        return Role.NOTHING
    return Role.TAKES_AND_RETURNS if attribute == "body" else Role.TAKES


def take_as_input(function: FunctionDef, role: Role, positions: Positions) -> None:
    """Equal numbers share a position, or XLA could no longer merge work that is repeated.

    They must also feed the same operation, since a discount may equal Adam's 0.9 by chance.
    """
    if role is Role.NOTHING:
        return
    function.signature.input_arg.add(name=_INPUT, type=_FLOAT)
    if "_input_shapes" in function.attr:
        function.attr["_input_shapes"].list.shape.add(unknown_rank=True)
    if role is Role.TAKES_AND_RETURNS:
        function.signature.output_arg.add(name=f"{_INPUT}_again", type=_FLOAT)
        function.ret[f"{_INPUT}_again"] = _INPUT
    nodes = list(function.node_def)
    first_use = {text.partition(":")[0]: node.op for node in nodes[::-1] for text in node.input}
    for node in nodes:
        if node.op in _CALLERS:
            _pass_on(node)
        elif node.op == "Const" and (number := _setting_in(node)) is not None:
            position = positions.setdefault((number, first_use.get(node.name, "")), len(positions))
            _read_instead(function, node, position)


def _setting_in(node: NodeDef) -> float | None:
    tensor = node.attr["value"].tensor
    if tensor.dtype != _FLOAT or tensor.tensor_shape.dim:
        return None
    number = float(tf.make_ndarray(tensor))
    return number if math.isfinite(number) and abs(number) not in _PLAIN else None


def _pass_on(node: NodeDef) -> None:
    node.input.insert(sum(not text.startswith("^") for text in node.input), _INPUT)
    node.attr[_CALLERS[node.op]].list.type.append(_FLOAT)
    if "body" in node.attr:
        node.ClearField("experimental_type")
        for shapes in ("output_shapes", "_output_shapes"):
            if shapes in node.attr and node.attr[shapes].list.shape:
                node.attr[shapes].list.shape.add(unknown_rank=True)


def _read_instead(function: FunctionDef, node: NodeDef, position: int) -> None:
    bounds = [
        add_constant(function, f"{node.name}_{name}", [value], _INTEGER)
        for name, value in {"begin": position, "end": position + 1, "stride": 1}.items()
    ]
    # Its output is called "output", as a constant's is. A Gather is far slower to translate.
    node.op = "StridedSlice"
    node.input[:] = [_INPUT, *bounds, *node.input]
    node.attr.clear()
    node.attr["T"].type, node.attr["Index"].type = _FLOAT, _INTEGER
    node.attr["shrink_axis_mask"].i = 1

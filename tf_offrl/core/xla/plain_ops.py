"""Writing ReLUs as the plain operations that they stand for, which compile to the same code.

TensorFlow translates each Relu and ReluGrad by an MLIR pipeline of its own, which takes a hundred
times as long as most operations. A cached compilation is found only after that translation.
"""

import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef


def add_constant(function: FunctionDef, name: str, value: object, dtype: int) -> str:
    """Returns the name of its output."""
    node = function.node_def.add(name=name, op="Const")
    node.attr["dtype"].type = dtype
    node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value, dtype))
    return f"{name}:output:0"


def replace_relus(function: FunctionDef) -> None:
    outputs = {}
    for node in [node for node in function.node_def if node.op in ("Relu", "ReluGrad")]:
        dtype = node.attr["T"].type
        zero = add_constant(function, f"{node.name}_zero", 0, dtype)
        if node.op == "Relu":
            node.op = "Maximum"
            node.input.insert(0, zero)
            outputs[f"{node.name}:activations:0"] = f"{node.name}:z:0"
        else:
            gradients, features, *controls = node.input
            is_on = function.node_def.add(name=f"{node.name}_is_on", op="Greater")
            is_on.input[:], is_on.attr["T"].type = (features, zero), dtype
            node.op = "SelectV2"
            node.input[:] = [f"{is_on.name}:z:0", gradients, zero, *controls]
            outputs[f"{node.name}:backprops:0"] = f"{node.name}:output:0"
    for node in function.node_def if outputs else ():
        node.input[:] = [outputs.get(text, text) for text in node.input]
    function.ret.update({name: outputs.get(text, text) for name, text in function.ret.items()})

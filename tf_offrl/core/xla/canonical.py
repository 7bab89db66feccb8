"""A traced function under names that depend on nothing but what it computes.

TensorFlow numbers functions, and some nodes, with a counter that every tensor of the process
advances, and XLA tells compilations apart by those names.
"""

import hashlib

from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.python.eager import context

from tf_offrl.core.xla import numbers, plain_ops

# These hold names, and serve only gradients, messages and placement among devices.
_LABELS = (
    "_class",
    "_gradient_op_type",
    "_user_specified_name",
    "backward_function_name",
    "forward_function_name",
)


def register(name: str, salt: str) -> tuple[str, list[float]]:
    """Adds a renamed copy of the function `name`, and of those that it calls.

    Returns the copy's name, and the numbers that it takes as one last input.
    """
    runtime = context.context()
    renamed: dict[tuple[str, numbers.Role], str] = {}
    positions: numbers.Positions = {}

    def visit(old: str, role: numbers.Role) -> str:
        if (old, role) not in renamed:
            function = FunctionDef()
            function.CopyFrom(runtime.get_function_def(old))
            _number_nodes(function)
            plain_ops.replace_relus(function)
            for holder in (function, *function.node_def, *function.arg_attr.values()):
                for key in sorted(holder.attr):
                    if key in _LABELS:
                        del holder.attr[key]
                    elif (value := holder.attr[key]).WhichOneof("value") in ("func", "list"):
                        for called in [value.func] if value.HasField("func") else value.list.func:
                            inner = numbers.role_within(role, getattr(holder, "op", ""), key)
                            called.name = visit(called.name, inner)
            numbers.take_as_input(function, role, positions)
            function.signature.name = salt
            digest = hashlib.sha256(function.SerializeToString(deterministic=True)).hexdigest()
            function.signature.name = renamed[old, role] = f"tf_offrl_{digest[:40]}"
            if not runtime.has_function(function.signature.name):
                runtime.add_function_def(function)
        return renamed[old, role]

    return visit(name, numbers.Role.TAKES), [number for number, _ in positions]


def _number_nodes(function: FunctionDef) -> None:
    signature, numbers = function.signature, {}
    for position, part in enumerate((*signature.input_arg, *function.node_def)):
        numbers[part.name] = f"n{position}"
        part.name = f"n{position}"

    def source(text: str) -> str:
        node, colon, output = text.partition(":")
        return numbers[node] + colon + output

    for node in function.node_def:
        node.ClearField("experimental_debug_info")
        controls = sorted(f"^{numbers[text[1:]]}" for text in node.input if text[0] == "^")
        node.input[:] = [source(text) for text in node.input if text[0] != "^"] + controls
    results = [source(function.ret[output.name]) for output in signature.output_arg]
    effects = sorted(numbers[node] for node in function.control_ret.values())
    function.ret.clear()
    function.control_ret.clear()
    for position, output in enumerate(signature.output_arg):
        output.name = f"o{position}"
        function.ret[output.name] = results[position]
    signature.control_output[:] = effects
    function.control_ret.update({node: node for node in effects})

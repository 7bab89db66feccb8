"""The names of an export's inputs, and what a traced function holds."""

from collections.abc import Collection, Sequence
from typing import Any

from tf_offrl.core.layouts import Part

Inputs = dict[str, Part]


def name_inputs(parts: Sequence[Part], reserved: Collection[str] = ()) -> Inputs:
    """`observation`, or a name for each key, in the letters that TensorFlow allows."""
    inputs: Inputs = {}
    for part in parts:
        name = "".join(c if c.isascii() and c.isalnum() else "_" for c in part.name)
        name = name if name[:1].isalpha() else f"observation_{name}".rstrip("_")
        is_taken = name.lower() in map(str.lower, (*inputs, *reserved))
        inputs[f"{name}_{len(inputs)}" if is_taken else name] = part
    return inputs


def operations(concrete: Any) -> list[Any]:
    """The nodes of a concrete function, with those of its loops and branches."""
    graph = concrete.graph.as_graph_def()
    inner = (node for function in graph.library.function for node in function.node_def)
    return [*graph.node, *inner]

"""What a GPU would do with our graphs, worked out on a CPU."""

import contextlib
import functools

import tensorflow as tf
from tensorflow.python.framework import kernels

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
# These name or route values, and run no kernel of their own.
_WIRING = ("Placeholder", "Const", "Identity", "IdentityN", "NoOp", "While", "StatelessWhile")
_WIRING += ("If", "StatelessIf", "Case", "StatelessCase", *_CALLS)


@contextlib.contextmanager
def placed_as_on_a_gpu():
    """CPU:1 plays the GPU. An int32 variable has no kernel there, so it stays on the host."""

    def create(make, **options):
        value = options["initial_value"]
        dtype = (
            options["dtype"] or tf.convert_to_tensor(value() if callable(value) else value).dtype
        )
        with tf.device("CPU:0") if dtype == tf.int32 else contextlib.nullcontext():
            return make(**options)

    with tf.device("CPU:1"), tf.variable_creator_scope(create):
        yield


def operations(function, compiled=False):
    """Each operation that a traced function runs, and whether XLA compiles it."""
    graph = function.graph.as_graph_def()
    library = {body.signature.name: body for body in graph.library.function}

    def walk(nodes, inside):
        for node in nodes:
            yield node, inside
            for attribute in node.attr.values():
                for called in filter(lambda f: f.name, (attribute.func, *attribute.list.func)):
                    body = library[called.name]
                    must = "_XlaMustCompile" in body.attr and body.attr["_XlaMustCompile"].b
                    yield from walk(body.node_def, inside or must)

    return list(walk(graph.node, compiled))


def n_outside_xla(function):
    """Calls into XLA count, one each. Inputs and constants do not."""
    outside = [node.op for node, inside in operations(function) if not inside]
    return sum(op not in ("Placeholder", "Const") for op in outside)


def without_gpu_kernels(function, compiled=False):
    return {
        (node.op, *(tf.as_dtype(a.type).name for a in node.attr.values() if a.type))
        for node, inside in operations(function, compiled)
        if node.op not in _WIRING
        and not any(_fits(kernel, node) for kernel in _kernels(node.op, inside))
    }


@functools.cache
def _kernels(op, compiled):
    devices = ("XLA_GPU_JIT",) if compiled else ("GPU", "DEFAULT")
    return [k for k in kernels.get_registered_kernels_for_op(op).kernel if k.device_type in devices]


def _fits(kernel, node):
    def types(name):
        return [node.attr[name].type] if node.attr[name].type else node.attr[name].list.type

    return all(
        dtype in constraint.allowed_values.list.type
        for constraint in kernel.constraint
        for dtype in types(constraint.name)
    )

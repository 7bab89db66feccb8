"""Compiling with XLA, and what code inside `strategy.run` must know about the other replicas."""

import functools
import os
from collections.abc import Callable
from typing import Any, TypeVar

import tensorflow as tf
from tensorflow.python.eager import context as runtime

from tf_offrl.base import scopes
from tf_offrl.core.xla import disk_cache
from tf_offrl.core.xla.program import Program, as_tensor

# On a CPU, XLA hands whole chains of operations to YNNPACK, after writing out every broadcast in
# them at full size. Its own loops are faster. XLA aborts on a flag that it does not know, so
# check this one before setup.py allows another release.
_FUSION_FLAG = "--xla_cpu_experimental_ynn_fusion_type="
_Result = TypeVar("_Result")

disk_cache.connect()


def compiled(function: Callable[..., Any], *, jit_compile: bool = True) -> Any:
    """A `tf.function` that is traced without AutoGraph."""
    if jit_compile:
        _tune_xla()
    return tf.function(function, jit_compile=jit_compile, autograph=False)


def cached(function: Callable[..., Any], *, jit_compile: bool = True) -> Callable[..., Any]:
    """`compiled`, with a compilation kept on disk for each set of shapes.

    It takes arrays, and gives a flat list of tensors.
    """
    programs: dict[tuple[tuple[int, ...], ...], Program] = {}

    def call(*arrays: Any) -> list[tf.Tensor]:
        inputs = [*map(as_tensor, arrays)]
        if tf.config.functions_run_eagerly():
            return tf.nest.flatten(function(*inputs))
        # Building and hashing a TensorShape takes as long as a small network.
        if (shapes := tuple([tensor._shape_tuple() for tensor in inputs])) not in programs:
            traceable = compiled(function, jit_compile=jit_compile)
            specs = map(tf.TensorSpec.from_tensor, inputs)
            programs[shapes] = Program(traceable.get_concrete_function(*specs))
        return programs[shapes](inputs)

    return call


def on_a_gpu() -> bool:
    """Whether what is traced now is for a GPU, which needs none of the CPU's detours."""
    return "CPU" not in runtime.context().device_name and bool(
        tf.config.list_logical_devices("GPU")
    )


def fused(function: Callable[[], _Result]) -> _Result:
    """Calls `function`. Among replicas it becomes one XLA call, so it must not talk to the others.

    On one device the whole loop is compiled, and there is nothing to do.
    """
    if getattr(tf.distribute.get_strategy(), "compiles_pieces", False):
        return compiled(function)()
    return function()


@functools.cache
def _tune_xla() -> None:
    """XLA reads its flags once, at the first compilation."""
    given = os.environ.get("XLA_FLAGS", "")
    if _FUSION_FLAG in given:
        return
    with scopes.environment("XLA_FLAGS", f"{given} {_FUSION_FLAG}"), tf.init_scope():
        trivial = tf.function(tf.negative, jit_compile=True, autograph=False)
        trivial.get_concrete_function(tf.TensorSpec([]))(tf.constant(0.0))


def n_replicas() -> int:
    context = tf.distribute.get_replica_context()
    return 1 if context is None else context.num_replicas_in_sync


def replica_index() -> tf.Tensor:
    return tf.distribute.get_replica_context().replica_id_in_sync_group


def global_sum(value: tf.Tensor) -> tf.Tensor:
    if n_replicas() == 1:
        return value
    return tf.distribute.get_replica_context().all_reduce("SUM", value)


def global_mean(values: Callable[[], tf.Tensor]) -> tf.Tensor:
    """The mean of `values()` over every replica's rows. Call it outside a loss."""
    share = 1 / n_replicas()
    return global_sum(fused(lambda: share * tf.reduce_mean(values())))


def global_rows(rows: tf.Tensor) -> tf.Tensor:
    """Every replica's rows, joined in order."""
    if n_replicas() == 1:
        return rows
    return tf.distribute.get_replica_context().all_gather(rows, axis=0)

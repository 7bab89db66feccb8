"""Compiling with XLA, and what code inside `strategy.run` must know about the other replicas."""

import functools
import os
from collections.abc import Callable
from typing import Any

import tensorflow as tf

# On a CPU, XLA hands whole chains of operations to YNNPACK, after writing out every broadcast in
# them at full size. Its own loops are faster. XLA aborts on a flag that it does not know, which
# is why this one is tied to the releases that it was measured on.
_FUSION_FLAG = "--xla_cpu_experimental_ynn_fusion_type="
_TUNED_RELEASES = ("2.22.",)


def compiled(function: Callable[..., Any], *, jit_compile: bool = True) -> Any:
    """A `tf.function` that is traced without AutoGraph."""
    if jit_compile:
        _tune_xla()
    return tf.function(function, jit_compile=jit_compile, autograph=False)


@functools.cache
def _tune_xla() -> None:
    """XLA reads its flags once. Other libraries and child processes never see ours."""
    given = os.environ.get("XLA_FLAGS")
    if _FUSION_FLAG in (given or "") or not tf.__version__.startswith(_TUNED_RELEASES):
        return
    os.environ["XLA_FLAGS"] = f"{given or ''} {_FUSION_FLAG}"
    try:
        with tf.init_scope():
            trivial = tf.function(tf.negative, jit_compile=True, autograph=False)
            trivial.get_concrete_function(tf.TensorSpec([]))(tf.constant(0.0))
    finally:
        if given is None:
            del os.environ["XLA_FLAGS"]
        else:
            os.environ["XLA_FLAGS"] = given


def n_replicas() -> int:
    context = tf.distribute.get_replica_context()
    return 1 if context is None else context.num_replicas_in_sync


def replica_index() -> tf.Tensor:
    return tf.distribute.get_replica_context().replica_id_in_sync_group


def global_mean(values: tf.Tensor) -> tf.Tensor:
    """The mean over every replica's rows. Call it outside the loss given to `minimize`."""
    mean = tf.reduce_mean(values)
    if n_replicas() == 1:
        return mean
    return tf.distribute.get_replica_context().all_reduce("MEAN", mean)


def global_rows(rows: tf.Tensor) -> tf.Tensor:
    """Every replica's rows, joined in order."""
    if n_replicas() == 1:
        return rows
    return tf.distribute.get_replica_context().all_gather(rows, axis=0)

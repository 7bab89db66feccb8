"""The few things that code inside `strategy.run` must know about the other replicas."""

import tensorflow as tf


def count() -> int:
    context = tf.distribute.get_replica_context()
    return 1 if context is None else context.num_replicas_in_sync


def index() -> tf.Tensor:
    return tf.distribute.get_replica_context().replica_id_in_sync_group


def global_mean(values: tf.Tensor) -> tf.Tensor:
    """The mean over every replica's rows. Call it outside the loss given to `minimize`."""
    mean = tf.reduce_mean(values)
    if count() == 1:
        return mean
    return tf.distribute.get_replica_context().all_reduce("MEAN", mean)


def global_rows(rows: tf.Tensor) -> tf.Tensor:
    """Every replica's rows, joined in order."""
    if count() == 1:
        return rows
    return tf.distribute.get_replica_context().all_gather(rows, axis=0)

"""Choosing the devices that train."""

import contextlib
import functools
import os

import tensorflow as tf

from tf_offrl.base import console
from tf_offrl.base.errors import InputError
from tf_offrl.training.cluster import place_in_cluster


def make_strategy(name: str, *, jit_compile: bool) -> tf.distribute.Strategy:
    allow_memory_growth()
    if name == "multi_worker":
        strategy = _multi_worker()
    else:
        if name == "auto" and os.environ.get("TF_CONFIG"):
            # Joining opens a port that anyone can use, so it is never done unasked.
            console.warn("TF_CONFIG is ignored unless Experiment.strategy='multi_worker'.")
        gpus = tf.config.list_logical_devices("GPU")
        if name == "single" or (name == "auto" and len(gpus) < 2):
            return tf.distribute.get_strategy()
        devices = gpus or tf.config.list_logical_devices("CPU")
        strategy = _mirrored(tuple(device.name for device in devices))
    strategy.compile_gradients = jit_compile  # Read by `minimize`.
    return strategy


# A process keeps one of each: a second strategy would reuse the first one's collective keys.
@functools.cache
def _mirrored(devices: tuple[str, ...]) -> tf.distribute.Strategy:
    return tf.distribute.MirroredStrategy(list(devices))


@functools.cache
def _multi_worker() -> tf.distribute.Strategy:
    rank, size = place_in_cluster()
    console.say(f"This is worker {rank} of {size}. Waiting for the others.")
    try:
        return tf.distribute.MultiWorkerMirroredStrategy()
    except RuntimeError as error:
        raise InputError(
            f"Cannot join the cluster, which must come before any other use of TensorFlow: {error}"
        ) from error


def is_distributed(strategy: tf.distribute.Strategy) -> bool:
    return hasattr(strategy, "compile_gradients")


def allow_memory_growth() -> None:
    for gpu in tf.config.list_physical_devices("GPU"):
        # Too late if the caller's program has already used the GPU, and then its choice stands.
        with contextlib.suppress(RuntimeError, ValueError):
            tf.config.experimental.set_memory_growth(gpu, True)

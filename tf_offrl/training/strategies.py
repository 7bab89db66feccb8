"""Choosing the devices that train."""

import contextlib
import functools
import math
import os
import subprocess
from collections.abc import Sequence
from subprocess import DEVNULL

import tensorflow as tf

from tf_offrl.base import console
from tf_offrl.base.errors import InputError
from tf_offrl.training.cluster import place_in_cluster


def make_strategy(
    name: str, *, jit_compile: bool, batch_sizes: Sequence[int] = ()
) -> tf.distribute.Strategy:
    """Mirrors over as many devices as divide every batch."""
    allow_memory_growth()
    if name == "multi_worker":
        strategy = _multi_worker()
    else:
        if name == "auto" and os.environ.get("TF_CONFIG"):
            # Joining opens a port that anyone can use, so it is never done unasked.
            console.warn("TF_CONFIG is ignored unless Experiment.strategy='multi_worker'.")
        gpus = tf.config.list_logical_devices("GPU")
        found = gpus if name == "auto" else gpus or tf.config.list_logical_devices("CPU")
        rows = math.gcd(*batch_sizes)
        n_used = max((n for n in range(1, len(found) + 1) if rows % n == 0), default=1)
        if name == "single" or (name == "auto" and n_used == 1):
            return tf.distribute.get_strategy()
        strategy = _mirrored(tuple(device.name for device in found[:n_used]))
    strategy.compiles_pieces = jit_compile  # Read by `devices.fused`.
    return strategy


def describe_devices(strategy: tf.distribute.Strategy) -> str:
    """A line that names the devices that train, or says why a GPU does not."""
    gpus = tf.config.list_physical_devices("GPU")
    n_local = len(strategy.extended.worker_devices) if is_distributed(strategy) else 1
    if gpus:
        details = tf.config.experimental.get_device_details(gpus[0])
        line = f"Devices: {n_local} x {details.get('device_name', 'GPU')}"
        if n_local < len(gpus):
            line += f", of {len(gpus)} GPUs. Mirroring uses as many as divide every batch size"
        return f"{line}."
    line = f"Devices: {n_local} logical CPUs." if n_local > 1 else "Devices: the CPU."
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if _has_nvidia_gpu() and not is_hidden:
        line += (
            " There is an NVIDIA GPU, but TensorFlow cannot use it. Install the gpu extra, with "
            "pip install -e '.[gpu]', and check the driver. Windows needs WSL2."
        )
    return line


def _has_nvidia_gpu() -> bool:
    try:
        return b"GPU" in subprocess.check_output(["nvidia-smi", "-L"], stderr=DEVNULL, timeout=5)
    except (OSError, subprocess.SubprocessError):
        return False


# A process keeps one of each: a second strategy would reuse the first one's collective keys.
@functools.cache
def _mirrored(devices: tuple[str, ...]) -> tf.distribute.Strategy:
    return tf.distribute.MirroredStrategy(list(devices))


@functools.cache
def _multi_worker() -> tf.distribute.Strategy:
    rank, size, port = place_in_cluster()
    console.say(
        f"This is worker {rank} of {size}. It opens port {port} on every interface, and anyone who "
        "reaches that port can run code as you. Waiting for the others."
    )
    try:
        return tf.distribute.MultiWorkerMirroredStrategy()
    except RuntimeError as error:
        raise InputError(
            f"Cannot join the cluster, which must come before any other use of TensorFlow: {error}"
        ) from error


def is_distributed(strategy: tf.distribute.Strategy) -> bool:
    return hasattr(strategy, "compiles_pieces")


def allow_memory_growth() -> None:
    for gpu in tf.config.list_physical_devices("GPU"):
        # Too late if the caller's program has already used the GPU, and then its choice stands.
        with contextlib.suppress(RuntimeError, ValueError):
            tf.config.experimental.set_memory_growth(gpu, True)

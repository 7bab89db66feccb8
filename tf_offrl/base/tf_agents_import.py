"""Importing the packages that expect Keras 2, without changing tf.keras for anyone else."""

import contextlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from typing import Any

from tf_offrl.base.errors import InputError, missing_extra

_SWITCH = "TF_USE_LEGACY_KERAS"


@contextlib.contextmanager
def legacy_keras() -> Iterator[None]:
    """TensorFlow Probability 0.23, which TF-Agents pins, imports only with this switch on."""
    import tensorflow as tf

    tf.keras.layers  # noqa: B018  # Resolved first, so that it stays Keras 3.
    before = os.environ.get(_SWITCH)
    os.environ[_SWITCH] = "1"
    try:
        with tf.init_scope():
            yield
    finally:
        os.environ.pop(_SWITCH)
        if before is not None:
            os.environ[_SWITCH] = before


def import_tf_agents(module: str, purpose: str) -> Any:
    if importlib.util.find_spec("tf_agents") is None:
        error = missing_extra(purpose, "tf-agents")
        raise InputError(f"{error} (on Python 3.11)") if sys.version_info >= (3, 12) else error
    with legacy_keras():
        return importlib.import_module(f"tf_agents.{module}")

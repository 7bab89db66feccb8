"""Importing the packages that expect Keras 2, without changing tf.keras for anyone else."""

import contextlib
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from typing import Any

from tf_offrl.base import scopes
from tf_offrl.base.errors import InputError, missing_extra


@contextlib.contextmanager
def legacy_keras() -> Iterator[None]:
    """TensorFlow Probability 0.23, which TF-Agents pins, imports only with this switch on."""
    import tensorflow as tf

    tf.keras.layers  # noqa: B018  # Resolved first, so that it stays Keras 3.
    with scopes.environment("TF_USE_LEGACY_KERAS", "1"), tf.init_scope():
        yield


def import_tf_agents(module: str, purpose: str) -> Any:
    if importlib.util.find_spec("tf_agents") is None:
        error = missing_extra(purpose, "tf-agents")
        raise InputError(f"{error} (on Python 3.11)") if sys.version_info >= (3, 12) else error
    with legacy_keras():
        return importlib.import_module(f"tf_agents.{module}")

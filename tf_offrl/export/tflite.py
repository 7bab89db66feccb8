"""A policy as a TFLite model that uses only built-in operators."""

import contextlib
import io
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.base.errors import InputError
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.export import saved_model


def obstacle(user_policy: UserPolicy) -> str | None:
    """Why this policy cannot be a TFLite model, if it cannot."""
    if user_policy.stateful:
        return "keeps state between steps"
    if saved_model.is_random(user_policy):
        return "draws seeded noise, for which TFLite has no built-in operator"
    return None


def save(user_policy: UserPolicy, path: Path) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as source:
        saved_model.save(user_policy, Path(source))
        path.write_bytes(_convert(user_policy, source))


def _convert(user_policy: UserPolicy, source: str) -> bytes:
    converter = tf.lite.TFLiteConverter.from_saved_model(source, ["serving_default"])
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            return converter.convert()
    except OSError:
        raise
    except Exception as error:  # The converter's error class is not public.
        raise InputError(
            f"The policy {user_policy.label} needs operators that TFLite lacks. "
            "Use --format=saved_model."
        ) from error


def reload(user_policy: UserPolicy, path: Path) -> list[saved_model.Reloaded]:
    runner = open_interpreter(path).get_signature_runner("serving_default")
    names = saved_model.input_names(user_policy.task)

    def serve(parts: Sequence[np.ndarray]) -> np.ndarray:
        return runner(**dict(zip(names, parts, strict=True)))["action"]

    return [serve]


def open_interpreter(path: Path) -> Any:
    try:
        from ai_edge_litert.interpreter import Interpreter
    except ImportError:
        Interpreter = tf.lite.Interpreter  # Deprecated, but it needs nothing more installed.
    with warnings.catch_warnings(action="ignore"):
        return Interpreter(model_content=path.read_bytes())

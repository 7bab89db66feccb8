"""A policy as a TFLite model that uses only built-in operators."""

import contextlib
import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.core.acting import Actor
from tf_offrl.core.errors import InputError
from tf_offrl.export import saved_model


def obstacle(actor: Actor) -> str | None:
    """Why this policy cannot be a TFLite model, if it cannot."""
    if actor.stateful:
        return "keeps state between steps"
    if saved_model.is_random(actor):
        return "draws seeded noise, for which TFLite has no built-in operator"
    return None


def save(actor: Actor, path: Path) -> None:
    source = path.with_name("source")
    saved_model.save(actor, source)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(source), ["serving_default"])
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            path.write_bytes(converter.convert())
    except OSError:
        raise
    except Exception as error:  # The converter's error class is not public.
        raise InputError(
            f"The policy {actor.label} needs operators that TFLite lacks. Use --format=saved_model."
        ) from error


def reload(actor: Actor, path: Path) -> list[saved_model.Reloaded]:
    runner = open_interpreter(path).get_signature_runner("serving_default")
    names = saved_model.input_names(actor.task.observations)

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

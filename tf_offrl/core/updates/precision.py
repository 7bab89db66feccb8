"""Mixed precision: an update's large products in bfloat16, and all else in float32.

Policies always act in float32, so that evaluations, loaded policies and exports agree.
"""

import contextvars
import math
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tf_offrl.base.errors import InputError

PRODUCT_DTYPE = contextvars.ContextVar("product_dtype", default="float32")


def product_dtype(chosen: str | None) -> str:
    """That of the Keras policy `chosen`, or without one, of Keras's global policy."""
    policy = keras.dtype_policies.get(chosen)
    if policy.compute_dtype == "float16":
        raise InputError(
            f"Keras's policy is {policy.name}, whose range is too small for values and "
            "log-densities. Use mixed_bfloat16, or set the agent's dtype_policy='float32'."
        )
    return "bfloat16" if policy.compute_dtype == "bfloat16" else "float32"


def product(operation: Callable[..., tf.Tensor], inputs: tf.Tensor, kernel: Any) -> tf.Tensor:
    """Narrow kernels stay exact: they are cheap, and would round observations and Q values."""
    dtype = PRODUCT_DTYPE.get()
    if dtype == "float32" or min(math.prod(kernel.shape[:-1]), kernel.shape[-1]) < 32:
        return operation(inputs, kernel)
    narrowed = (tf.cast(tf.convert_to_tensor(operand), dtype) for operand in (inputs, kernel))
    return tf.cast(operation(*narrowed), tf.float32)

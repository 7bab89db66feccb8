"""Discrete actions. Values are [batch, choices], and a mask of None allows every choice.

Masks always select. Multiplying by one, or adding a large number, fails for some values.
"""

import math
from typing import Any, TypeAlias

import tensorflow as tf

from tf_offrl.ops.densities import tfp

Mask: TypeAlias = tf.Tensor | None


def masked(values: Any, allowed: Mask, filler: Any = tf.float32.min) -> tf.Tensor:
    return values if allowed is None else tf.where(allowed, values, filler)


def best(values: tf.Tensor, allowed: Mask = None) -> tf.Tensor:
    return tf.argmax(masked(values, allowed), axis=-1, output_type=tf.int32)


def entry(values: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
    """values[..., b, action[b]]. Unlike a gather's, its gradient is no scatter."""
    return tf.reduce_sum(tf.where(action[:, None] == tf.range(values.shape[-1]), values, 0.0), -1)


def log_probs(logits: tf.Tensor, allowed: Mask) -> tf.Tensor:
    """The log softmax over the allowed choices."""
    return tf.nn.log_softmax(masked(logits, allowed))


def surprise(logits: tf.Tensor, action: tf.Tensor, allowed: Mask) -> tf.Tensor:
    """-log softmax(l)[a], one a row. On Q values, this is CQL's penalty."""
    return -entry(log_probs(logits, allowed), action)


def cloning_loss(
    logits: tf.Tensor, action: tf.Tensor, allowed: Mask, logit_penalty: float = 0.0
) -> tf.Tensor:
    """mean -log softmax(l)[a] + c mean l^2, the second over the allowed entries."""
    loss = tf.reduce_mean(surprise(logits, action, allowed))
    if not logit_penalty:
        return loss
    # Row by row, so that replicas' shares add up to the whole batch's loss.
    n_allowed = tf.reduce_sum(masked(tf.ones_like(logits), allowed, 0.0), axis=-1)
    squares = tf.reduce_sum(tf.square(masked(logits, allowed, 0.0)), axis=-1)
    return loss + logit_penalty * tf.reduce_mean(squares / n_allowed)


def likely(logits: tf.Tensor, allowed: Mask, threshold: float) -> tf.Tensor:
    """BCQ's choices: b(j) / max b > threshold among the allowed, and always the likeliest."""
    logits = masked(logits, allowed)
    gaps = logits - tf.reduce_max(logits, axis=-1, keepdims=True)
    kept = (gaps > (math.log(threshold) if threshold else -math.inf)) | (gaps == 0)
    return kept if allowed is None else kept & allowed


def bootstrapped(behavior: tf.Tensor, q: tf.Tensor, trusted: tf.Tensor) -> tf.Tensor:
    """SPIBB's probabilities: the best trusted choice takes all the trusted choices' share."""
    share = tf.reduce_sum(masked(behavior, trusted, 0.0), axis=-1, keepdims=True)
    return tf.where(trusted, share * tf.one_hot(best(q, trusted), q.shape[-1]), behavior)


def distribution(logits: tf.Tensor) -> Any:
    return tfp().distributions.Categorical(logits)

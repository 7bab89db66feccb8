"""Playing a chunk of actions to its end before choosing another."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_offrl.core.agent import Policy, State
from tf_offrl.core.random import Key


def chunk_policy(
    choose: Callable[[tf.Tensor, Key], tf.Tensor], length: int, size: int, **options: Any
) -> Policy:
    """`choose` gives `length` actions of `size`, joined in time order. One needs no state."""
    if length == 1:
        return Policy.stateless(choose, **options)

    def initial_state(n: Any) -> State:
        return {"queue": tf.zeros([n, length * size]), "n_queued": tf.zeros([n])}

    def act(observation: tf.Tensor, state: State, key: Key) -> tuple[tf.Tensor, State]:
        spent = state["n_queued"] < 1
        queue = tf.where(spent[:, None], choose(observation, key), state["queue"])
        return queue[:, :size], {
            "queue": tf.pad(queue[:, size:], [[0, 0], [0, size]]),
            "n_queued": tf.where(spent, float(length), state["n_queued"]) - 1,
        }

    return Policy(act, initial_state, **options)

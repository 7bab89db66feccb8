"""A policy as a pure function of float32 arrays, for runtimes that have no noise and no state."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.core.agent import State
from tf_offrl.core.layouts import Part
from tf_offrl.core.random import FedKey
from tf_offrl.export import lowering
from tf_offrl.export.checking import Reloaded
from tf_offrl.export.guards import Guarded, by_row, is_finite, require_shape
from tf_offrl.export.signatures import Inputs, name_inputs, operations

NOISE, STATE, NEXT_STATE = "noise", "policy_state", "next_policy_state"
_MANY_DRAWS = 10_000  # A policy that needs more is slow enough to be checked on fewer rows.


class Packing:
    """A state as one vector of differences from the first, so that zeros start an episode."""

    def __init__(self, guarded: Guarded) -> None:
        first = guarded.initial_state(1)
        self._first = {name: np.asarray(value) for name, value in first.items()}
        self.size = sum(value.size for value in self._first.values())

    def pack(self, state: State) -> tf.Tensor:
        changes = (
            tf.reshape(tf.cast(state[name], tf.float32) - np.float32(first), (-1, first.size))
            for name, first in self._first.items()
        )
        return tf.concat(list(changes), axis=1)

    def unpack(self, packed: tf.Tensor, batch: tf.Tensor) -> tuple[State, tf.Tensor]:
        """The state of each row of `batch`, and in which rows it was finite."""
        whole = is_finite(packed := require_shape(packed, [self.size], batch))
        state, start, packed = {}, 0, by_row(whole, packed, 0.0)
        for name, first in self._first.items():
            change = tf.reshape(packed[:, start : start + first.size], (-1, *first.shape[1:]))
            state[name] = tf.cast(change + np.float32(first), first.dtype)
            start += first.size
        return state, whole


def trace(
    guarded: Guarded,
    rules: Mapping[str, lowering.Rule],
    reserved: Collection[str] = (),
    *,
    draws_by_row: bool = False,
    checks_widths: bool = False,
) -> tuple[Any, Inputs, list[str]]:
    """A concrete function for any batch size, its inputs, and its outputs in their order.

    Converters can work out the shapes of a gradient or a loop only for a known batch size, so such
    a policy takes its rows one at a time. With `draws_by_row`, so does any that draws noise.
    `checks_widths` is for a runtime that resizes an input to whatever it is given.
    """
    packing, columns = Packing(guarded), dict[str, slice]()
    outputs = [*guarded.outputs, *([NEXT_STATE] if packing.size else [])]

    def step(parts: Sequence[tf.Tensor], noise: Any, packed: Any) -> list[tf.Tensor]:
        state: State = {}
        sound = None if noise is None else is_finite(noise)
        if packing.size:
            state, whole = packing.unpack(packed, parts[0])
            sound = whole if sound is None else sound & whole
        found, state = guarded.step(parts, state, FedKey(noise, columns=columns), sound)
        return [*found.values(), *([packing.pack(state)] if packing.size else [])]

    def serve(*given: tf.Tensor) -> dict[str, tf.Tensor]:
        def split(*rows: tf.Tensor) -> tuple[Any, Any, Any]:
            rest = list(rows[len(guarded.inputs) :])
            noise = rest.pop(0) if n_noise else None
            return list(rows[: len(guarded.inputs)]), noise, rest[0] if rest else None

        def alone(*rows: tf.Tensor) -> list[tf.Tensor]:
            parts, noise, packed = split(*rows)
            return one(parts, tf.zeros((1, 1)) if noise is None else noise, packed)

        if checks_widths:
            given = tuple(map(_of_its_width, given))
        found = _row_by_row(alone, one.outputs, given) if is_intricate else step(*split(*given))
        return dict(zip(outputs, found, strict=True))

    with lowering.applied(rules):
        one = tf.function(step, autograph=False).get_concrete_function(
            [tf.TensorSpec((1, *part.shape)) for part in guarded.inputs],
            tf.TensorSpec((1, None)),
            tf.TensorSpec((1, packing.size)) if packing.size else None,
        )
        n_noise = FedKey(None, columns=columns).size
        is_intricate = (draws_by_row and n_noise) or any(map(_is_intricate, operations(one)))
        sizes = {NOISE: n_noise, STATE: packing.size}
        added = [Part((name,), (size,)) for name, size in sizes.items() if size]
        inputs = name_inputs([*guarded.inputs, *added], reserved)
        specs = [tf.TensorSpec((None, *p.shape), tf.float32, name) for name, p in inputs.items()]
        return tf.function(serve, autograph=False).get_concrete_function(*specs), inputs, outputs


def reloaded(
    guarded: Guarded, inputs: Inputs, run: Callable[[dict[str, np.ndarray]], Mapping[str, Any]]
) -> Reloaded:
    """`run` takes the export's inputs by name, and gives its outputs by name."""
    added = {part.name: part.size for part in list(inputs.values())[len(guarded.inputs) :]}
    last: dict[str, Any] = {}

    def call(parts: Sequence[np.ndarray], noise: np.ndarray) -> Mapping[str, Any]:
        state = last.get(NEXT_STATE, np.zeros((len(noise), added.get(STATE, 0)), np.float32))
        given = [*parts, *({NOISE: noise, STATE: state}[name] for name in added)]
        last.update(run(dict(zip(inputs, given, strict=True))))
        return last

    n_noise = added.get(NOISE, 0)
    return Reloaded([call], n_noise, 4 if n_noise > _MANY_DRAWS else 16)


def _of_its_width(rows: tf.Tensor) -> tf.Tensor:
    """A converter drops a reshape that seems idle, but keeps this, which fails on other widths."""
    return tf.concat([rows, tf.zeros([1, *rows.shape[1:]])], axis=0)[:-1]


def _is_intricate(node: Any) -> bool:
    return node.name.startswith("gradient_tape") or node.op.endswith(("While", "If"))


def _row_by_row(
    function: Callable[..., list[tf.Tensor]], like: Sequence[tf.Tensor], given: Sequence[tf.Tensor]
) -> list[tf.Tensor]:
    n = tf.shape(given[0])[0]

    def turn(row: tf.Tensor, done: list[tf.Tensor]) -> Any:
        found = function(*(tf.reshape(tf.gather(x, [row]), (1, *x.shape[1:])) for x in given))
        pairs = zip(done, found, strict=True)
        return row + 1, [by_row(tf.range(n) != row, old, new) for old, new in pairs]

    empty = [tf.zeros([n, *output.shape[1:]], output.dtype) for output in like]
    # In ONNX, this loop may share no name with one inside it.
    return tf.while_loop(lambda row, _: row < n, turn, (tf.constant(0), empty), name="rows")[1]

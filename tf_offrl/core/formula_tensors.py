"""Formulas on tensors of observations and actions, for the twin and for exports.

Values are exact. A comparison has the gradient of a smooth step, so that a policy can learn
from a reward such as `where(level < 60, 1, 0)`.
"""

import ast
import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.core import formulas
from tf_offrl.core.features import category, loose
from tf_offrl.core.layouts import ActionLayout, ObservationLayout

_STEP_WIDTH = 0.25  # Of a smooth step, as a share of the mean distance from it.


@dataclasses.dataclass(frozen=True)
class _Labels:
    """A column of text: `flags` is [rows, labels]."""

    flags: tf.Tensor
    labels: tuple[str, ...]

    def match(self, other: Any) -> tf.Tensor:
        if isinstance(other, _Labels):
            pairs = np.equal.outer(np.array(self.labels, object), np.array(other.labels, object))
            return tf.reduce_sum((self.flags @ pairs.astype("f4")) * other.flags, axis=-1)
        is_it = np.array([label == category(other) for label in self.labels], "f4")
        return tf.reduce_sum(self.flags * is_it, axis=-1)


def is_readable(
    formula: str,
    observations: ObservationLayout,
    actions: ActionLayout,
    offsets: tuple[Collection[int], Collection[int]],
) -> bool:
    """Whether it names only observations and actions, each kind at its `offsets` in time."""
    readers = _observation_readers(observations), _action_readers(actions)
    return all(
        any(
            _find(name, known) and at in given
            for known, given in zip(readers, offsets, strict=True)
        )
        for name, at in formulas.references(formula)
    )


def on_tensors(
    formula: str,
    observations: ObservationLayout,
    actions: ActionLayout,
    frames: Mapping[int, tf.Tensor],
    taken: Mapping[int, tf.Tensor],
    *,
    as_margin: bool = False,
) -> tf.Tensor:
    """A number a row, from flat observations and actions in the user's units, by offset in time.

    A discrete action is given one-hot. Check `is_readable` first.
    """
    of_frames, of_actions = _observation_readers(observations), _action_readers(actions)

    def lookup(name: str, offset: int) -> Any:
        if (reader := _find(name, of_actions)) and offset in taken:
            return reader(taken[offset])
        return _find(name, of_frames)(frames[offset])

    found = formulas.compute(formula, lookup, _TENSORS, "The formula", as_margin=as_margin)
    return _number(found) + tf.zeros_like(frames[0][:, 0])


def _find(name: str, readers: Mapping[str, Any]) -> Any:
    return readers.get(name) or {loose(key): each for key, each in readers.items()}.get(loose(name))


def _observation_readers(layout: ObservationLayout) -> dict[str, Callable[[tf.Tensor], Any]]:
    readers, start = dict[str, Any](), 0
    for feature in layout.table.features if layout.table else ():
        readers[feature.name] = functools.partial(_block, start, feature.size, feature.categories)
        start += feature.size
    return readers


def _block(start: int, size: int, labels: tuple[str, ...], rows: tf.Tensor) -> Any:
    if labels:
        return _Labels(rows[:, start : start + size], labels)
    return rows[:, start] if size == 1 else rows[:, start : start + size]


def _action_readers(layout: ActionLayout) -> dict[str, Callable[[tf.Tensor], Any]]:
    if layout.labels:
        is_one_column = len(layout.names) == 1
        return {layout.names[0]: lambda rows: _Labels(rows, layout.labels)} if is_one_column else {}
    columns: dict[str, list[int]] = {}
    for index, name in enumerate(layout.names):
        is_entry = name.endswith("]") and name.rpartition("[")[2][:-1].isdigit()
        columns.setdefault(name.rpartition("[")[0] if is_entry else name, []).append(index)
    return {
        name: functools.partial(_action, layout, at[0], len(at)) for name, at in columns.items()
    }


def _action(layout: ActionLayout, start: int, size: int, rows: tf.Tensor) -> Any:
    if layout.discrete:
        rows = rows @ layout.choices.reshape(layout.size, -1).astype("f4")
    if labels := layout.texts[start] if layout.texts else ():
        # At a whole number, a plain peak would give no gradient towards the other labels.
        gaps = rows[:, start, None] - np.arange(len(labels), dtype="f4")
        flags = _exactly(tf.abs(gaps) < 0.5, tf.nn.softmax(-tf.square(gaps)))
        return _Labels(flags, labels)
    return _block(start, size, (), rows)


def _number(value: Any) -> tf.Tensor:
    return tf.cast(value, tf.float32)


def _exactly(value: tf.Tensor, smooth: tf.Tensor) -> tf.Tensor:
    """`value`, with the gradient of `smooth`."""
    return tf.stop_gradient(_number(value)) + (smooth - tf.stop_gradient(smooth))


def _comparison(test: Callable[..., tf.Tensor], sign: int) -> Callable[..., tf.Tensor]:
    def compare(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
        gap = sign * (left - right)
        width = _STEP_WIDTH * tf.stop_gradient(tf.reduce_mean(tf.abs(gap))) + 1e-12
        return _exactly(test(left, right), tf.sigmoid(gap / width))

    return compare


def _equal(left: Any, right: Any) -> tf.Tensor:
    if isinstance(left, _Labels) or isinstance(right, _Labels):
        return left.match(right) if isinstance(left, _Labels) else right.match(left)
    gap = _number(left) - _number(right)
    return _exactly(gap == 0, -tf.minimum(tf.square(gap), 1.0) / 2)


def _truth(value: tf.Tensor) -> tf.Tensor:
    return _exactly(value != 0, tf.clip_by_value(value, -1.0, 1.0))


def _where(condition: tf.Tensor, first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    gap = tf.stop_gradient(first - second)
    steering = _exactly(0.0, _truth(condition)) * tf.where(tf.math.is_finite(gap), gap, 0.0)
    return tf.where(condition != 0, first, second) + steering


def _on_numbers(function: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    return lambda *values: function(*map(_number, values))


def _stepped(function: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    return lambda value: _exactly(function(value), value)


_FUNCTIONS: dict[str, Callable[..., tf.Tensor]] = {
    **{name: getattr(tf.math, name) for name in formulas.UNARY.split() if name != "log10"},
    **{name: _stepped(getattr(tf.math, name)) for name in ("floor", "ceil", "round")},
    "sqrt": lambda value: tf.sqrt(tf.maximum(value, 1e-20)),  # Its slope at 0 is endless.
    "log10": lambda value: tf.math.log(value) / np.log(10),
    **dict.fromkeys(("min", "minimum"), lambda *values: functools.reduce(tf.minimum, values)),
    **dict.fromkeys(("max", "maximum"), lambda *values: functools.reduce(tf.maximum, values)),
    "clip": lambda value, low, high: tf.minimum(tf.maximum(value, low), high),
    "where": _where,
}
_OPERATORS: dict[type, Callable[..., tf.Tensor]] = {
    ast.Add: tf.add,
    ast.Sub: tf.subtract,
    ast.Mult: tf.multiply,
    ast.Div: tf.divide,
    ast.FloorDiv: lambda left, right: _stepped(tf.floor)(left / right),
    ast.Mod: lambda left, right: left - right * tf.floor(left / right),
    ast.Pow: tf.pow,
    ast.Lt: _comparison(tf.less, -1),
    ast.LtE: _comparison(tf.less_equal, -1),
    ast.Gt: _comparison(tf.greater, 1),
    ast.GtE: _comparison(tf.greater_equal, 1),
    **dict.fromkeys((ast.And, ast.BitAnd), lambda a, b: _truth(a) * _truth(b)),
    **dict.fromkeys((ast.Or, ast.BitOr), lambda a, b: 1 - (1 - _truth(a)) * (1 - _truth(b))),
    ast.USub: tf.negative,
    ast.UAdd: tf.identity,
    **dict.fromkeys((ast.Not, ast.Invert), lambda value: 1 - _truth(value)),
}
_TENSORS = formulas.Arithmetic(
    {node: _on_numbers(function) for node, function in _OPERATORS.items()}
    | {ast.Eq: _equal, ast.NotEq: lambda left, right: 1 - _equal(left, right)},
    {name: _on_numbers(function) for name, function in _FUNCTIONS.items()},
    lambda rows, index: rows if rows.shape.rank == 1 else rows[:, int(index)],
)

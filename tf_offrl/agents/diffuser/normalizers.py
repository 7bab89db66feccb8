"""Diffuser's two ways of scaling each coordinate."""

import dataclasses

import numpy as np
import tensorflow as tf

from tf_offrl.core.task import Statistics


@dataclasses.dataclass(frozen=True)
class Normalizer:
    """`gaussian` gives mean 0 and spread 1, `limits` gives [-1, 1]. A constant gives 0."""

    centre: np.ndarray
    spread: np.ndarray
    bounded: bool

    @classmethod
    def fit(cls, kind: str, statistics: Statistics, columns: slice = slice(None)) -> "Normalizer":
        mean, std, low, high = (np.array(v)[columns] for v in dataclasses.astuple(statistics))
        centre, spread = (mean, std) if kind == "gaussian" else ((high + low) / 2, (high - low) / 2)
        return cls(
            centre.astype("f4"), np.where(high > low, spread, 0).astype("f4"), kind == "limits"
        )

    def normalize(self, values: tf.Tensor) -> tf.Tensor:
        inverse = np.divide(1, self.spread, out=np.zeros_like(self.spread), where=self.spread > 0)
        return (values - self.centre) * inverse

    def restore(self, values: tf.Tensor) -> tf.Tensor:
        if self.bounded:
            values = tf.clip_by_value(values, -1.0, 1.0)
        return values * self.spread + self.centre

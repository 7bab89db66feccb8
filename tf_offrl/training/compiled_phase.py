"""One phase, compiled: a single call samples and runs many updates."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.base.errors import TrainingError
from tf_offrl.core.agent import PRIORITIES, Metrics, Phase, Update
from tf_offrl.core.devices import compiled
from tf_offrl.core.random import Key
from tf_offrl.sampling.feeds import Feed
from tf_offrl.training.strategies import is_distributed


class CompiledPhase:
    """Runs a phase's updates, summing their metrics on the device until they are taken.

    Noise depends on the seed and the step alone, so the length of a call changes nothing.
    """

    def __init__(
        self,
        phase: Phase,
        feed: Feed,
        strategy: tf.distribute.Strategy,
        *,
        seed: int,
        jit_compile: bool,
    ) -> None:
        self._feed, self._strategy, self._seed = feed, strategy, seed
        self._shapes: dict[str, tuple[int, ...]] = {}
        cycle = phase.update if isinstance(phase.update, Sequence) else [phase.update]
        self._cycle: list[Any] = [
            functools.partial(self._distributed_step, update) for update in cycle
        ]
        self._sums: Any = None
        self._run: Any = self._run_in_python
        if tf.config.functions_run_eagerly():
            return
        whole = jit_compile and not is_distributed(strategy)
        step_spec = tf.TensorSpec([], tf.int32)
        self._cycle = [
            tf.function(step, autograph=False).get_concrete_function(step_spec, *feed.chunk_specs)
            for step in self._cycle
        ]
        for step in self._cycle:
            self._note_shapes(step.structured_outputs)
        if len(cycle) > 1 and is_distributed(strategy):
            return  # A branch inside a graph's loop cannot capture mirrored variables.
        self._run = compiled(self._run_loop, jit_compile=whole)
        self._run = self._run.get_concrete_function(
            tf.TensorSpec([2], tf.int32), tf.TensorSpec(self._zeros().shape), *feed.chunk_specs
        )

    def run(self, start: int, stop: int) -> None:
        """Runs the updates numbered start..stop-1, or raises at the first that is not finite."""
        for span in self._feed.spans(start, stop):
            self._run_span(*span)

    def _run_span(self, start: int, stop: int, chunk: Sequence[tf.Tensor]) -> None:
        sums = tf.constant(self._zeros()) if self._sums is None else self._sums
        reached, self._sums = self._run(tf.constant([start, stop], tf.int32), sums, *chunk)
        if not np.isfinite(self._sums.numpy()).all():
            broken = [
                name for name, mean in self.take_means().items() if not np.isfinite(mean).all()
            ]
            losses = [name for name in broken if name.endswith("loss")] or broken
            raise TrainingError(
                f"{', '.join(losses)} stopped being finite at step {int(reached):,}. Lower the "
                "learning rates, or scale the data with normalize_observations and reward_tune."
            )

    def take_means(self) -> dict[str, Any]:
        """Each metric's mean since the last call, as a float or a list."""
        if self._sums is None:
            return {}
        (totals, counts), self._sums = self._sums.numpy().astype(float), None
        means, start = {}, 0
        for name, shape in self._shapes.items():
            entries = slice(start, start + int(np.prod(shape)))
            if counts[start]:
                means[name] = (totals[entries] / counts[entries]).reshape(shape).tolist()
            start = entries.stop
        return means

    def _run_loop(self, span: tf.Tensor, sums: tf.Tensor, *chunk: tf.Tensor) -> Any:
        def unfinished(step: tf.Tensor, sums: tf.Tensor) -> tf.Tensor:
            return (step < span[1]) & tf.reduce_all(tf.math.is_finite(sums))

        def advance(step: tf.Tensor, sums: tf.Tensor) -> Any:
            branches = [lambda run=run: self._pack(run(step, *chunk)) for run in self._cycle]
            if len(branches) == 1:
                return step + 1, sums + branches[0]()
            return step + 1, sums + tf.switch_case(step % len(branches), branches)

        return tf.while_loop(unfinished, advance, (span[0], sums), parallel_iterations=1)

    def _run_in_python(self, span: tf.Tensor, sums: tf.Tensor, *chunk: tf.Tensor) -> Any:
        step, stop = span.numpy().tolist()
        while step < stop and np.isfinite(sums).all():
            metrics = self._cycle[step % len(self._cycle)](tf.constant(step), *chunk)
            self._note_shapes(metrics)
            packed = self._pack(metrics)
            sums = tf.pad(sums, [[0, 0], [0, packed.shape[1] - sums.shape[1]]]) + packed
            step += 1
        return step, sums

    def _distributed_step(self, update: Update, step: tf.Tensor, *chunk: tf.Tensor) -> Metrics:
        if not is_distributed(self._strategy):
            return self._step(update, step, *chunk)
        metrics = self._strategy.run(functools.partial(self._step, update), (step, *chunk))
        return {name: self._strategy.reduce("MEAN", value, None) for name, value in metrics.items()}

    def _step(self, update: Update, step: tf.Tensor, *chunk: tf.Tensor) -> Metrics:
        batch, rows = self._feed.sample(step, chunk)
        metrics = dict(update(batch, Key.at(self._seed, step, "update"), step))
        if PRIORITIES in metrics:
            metrics |= self._feed.sampler.reprioritize(rows, metrics.pop(PRIORITIES), step)
        return {name: tf.cast(value, tf.float32) for name, value in metrics.items()}

    def _note_shapes(self, metrics: Metrics) -> None:
        self._shapes |= {name: tuple(value.shape) for name, value in metrics.items()}

    def _zeros(self) -> np.ndarray:
        return np.zeros((2, sum(int(np.prod(shape)) for shape in self._shapes.values())), "f4")

    def _pack(self, metrics: Metrics) -> tf.Tensor:
        """A row of values over a row that counts them: an update may leave some out."""
        values, counts = [tf.zeros([0])], []
        for name, shape in self._shapes.items():
            values.append(tf.reshape(metrics[name] if name in metrics else tf.zeros(shape), [-1]))
            counts += [float(name in metrics)] * int(np.prod(shape))
        return tf.stack([tf.concat(values, axis=0), tf.constant(counts, tf.float32)])

"""One phase, compiled: a single call samples and runs many updates."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.base import scopes
from tf_offrl.base.errors import TrainingError
from tf_offrl.core import devices
from tf_offrl.core.agent import PRIORITIES, Phase, Update
from tf_offrl.core.random import Key
from tf_offrl.core.updates import precision
from tf_offrl.core.xla.program import Program
from tf_offrl.sampling.feeds import Feed
from tf_offrl.training import together
from tf_offrl.training.loop import add_step, run_loop
from tf_offrl.training.strategies import is_distributed


class CompiledPhase:
    """Runs a phase's updates, summing their metrics on the device until they are taken.

    Noise depends on the seed and the step alone, so the length of a call changes nothing.
    `steps` has a function of (step, seed, *chunk) for each update of the cycle. It gives a 1, to
    count by, and then the update's metrics, all in one vector. `loop` takes ([start, stop], seed,
    sums, *chunk). The seed is an input, so that all seeds share one compilation.
    """

    def __init__(
        self,
        phase: Phase,
        feed: Feed,
        strategy: tf.distribute.Strategy,
        *,
        seed: int,
        jit_compile: bool,
        product_dtype: str = "float32",
    ) -> None:
        self._product_dtype = product_dtype
        self._feed, self._strategy, self._seed = feed, strategy, tf.constant(seed, tf.int64)
        cycle = phase.update if isinstance(phase.update, Sequence) else [phase.update]
        self._shapes: list[dict[str, tuple[int, ...]]] = [{} for _ in cycle]
        self.steps: list[Any] = [
            functools.partial(self._distributed_step, update, shapes)
            for update, shapes in zip(cycle, self._shapes, strict=True)
        ]
        self._sums = self._zeros = [tf.zeros([1])] * len(cycle)
        self.loop: Any = None
        self._program: Program | None = None
        if tf.config.functions_run_eagerly():
            return
        step_spec, seed_spec = tf.TensorSpec([], tf.int32), tf.TensorSpec([], tf.int64)
        self.steps = [
            tf.function(step, autograph=False).get_concrete_function(
                step_spec, seed_spec, *feed.chunk_specs
            )
            for step in self.steps
        ]
        self._sums = self._zeros = [tf.zeros(step.structured_outputs.shape) for step in self.steps]
        if len(cycle) > 1 and is_distributed(strategy):
            return  # A branch inside a graph's loop cannot capture mirrored variables.
        whole = jit_compile and not is_distributed(strategy)
        self.loop = devices.compiled(self._run_loop, jit_compile=whole).get_concrete_function(
            tf.TensorSpec([2], tf.int32),
            seed_spec,
            [tf.TensorSpec.from_tensor(zeros) for zeros in self._zeros],
            *feed.chunk_specs,
        )
        if whole:
            self._program = Program(self.loop)

    def run(self, start: int, stop: int) -> None:
        """Runs the updates numbered start..stop-1, or raises at the first that is not finite."""
        for span in self._feed.spans(start, stop):
            self._run_span(*span)

    def used_variables(self) -> list[tf.Variable]:
        return [variable for step in self.steps for variable in getattr(step, "variables", ())]

    def take_means(self) -> dict[str, Any]:
        """Each metric's mean since the last call, over the updates that report it."""
        totals: dict[str, Any] = {}
        counts: dict[str, float] = {}
        for shapes, sums in zip(self._shapes, self._sums, strict=True):
            (count, *values), start = sums.numpy().astype(float), 0
            for name, shape in shapes.items() if count else ():
                entries = np.reshape(values[start : (start := start + math.prod(shape))], shape)
                totals[name] = totals.get(name, 0) + entries
                counts[name] = counts.get(name, 0) + count
        self._sums = self._zeros
        return {name: (total / counts[name]).tolist() for name, total in totals.items()}

    def _run_span(self, start: int, stop: int, chunk: Sequence[tf.Tensor]) -> None:
        span = tf.constant([start, stop], tf.int32)
        if self._program and (member := together.member.get()):
            request = together.Request(self.steps, (self._seed, *chunk), self._sums, start, stop)
            member.wait_for(request)
            reached, self._sums = request.step, request.sums
        elif self._program:
            reached, *self._sums = self._program([span, self._seed, *self._sums, *chunk])
        else:
            loop = self.loop or self._run_in_python
            reached, self._sums = loop(span, self._seed, self._sums, *chunk)
        if not all(np.isfinite(sums.numpy()).all() for sums in self._sums):
            broken = [
                name for name, mean in self.take_means().items() if not np.isfinite(mean).all()
            ]
            losses = [name for name in broken if name.endswith("loss")] or broken
            raise TrainingError(
                f"{', '.join(losses)} stopped being finite at step {int(reached):,}. Lower the "
                "learning rates, or scale the data with normalize_observations and reward_tune."
            )

    def _run_loop(
        self, span: tf.Tensor, seed: tf.Tensor, sums: list[tf.Tensor], *chunk: tf.Tensor
    ) -> Any:
        return run_loop(self.steps, span, sums, (seed, *chunk))

    def _run_in_python(
        self, span: tf.Tensor, seed: tf.Tensor, sums: list[tf.Tensor], *chunk: tf.Tensor
    ) -> Any:
        step, stop = span.numpy().tolist()
        while step < stop and np.isfinite(sums[(step - 1) % len(sums)]).all():
            sums = add_step(self.steps, step % len(sums), tf.constant(step), sums, (seed, *chunk))
            step += 1
        return step, sums

    def _distributed_step(
        self, update: Update, shapes: dict[str, Any], *inputs: tf.Tensor
    ) -> tf.Tensor:
        step = functools.partial(self._step, update, shapes)
        if not is_distributed(self._strategy):
            return step(*inputs)
        return self._strategy.reduce("MEAN", self._strategy.run(step, inputs), None)

    def _step(
        self,
        update: Update,
        shapes: dict[str, Any],
        step: tf.Tensor,
        seed: tf.Tensor,
        *chunk: tf.Tensor,
    ) -> tf.Tensor:
        batch, rows = self._feed.sample(seed, step, chunk)
        with scopes.holding(precision.PRODUCT_DTYPE, self._product_dtype):
            metrics = dict(update(batch, Key.at(seed, step, "update"), step))
        if PRIORITIES in metrics:
            metrics |= self._feed.sampler.reprioritize(rows, metrics.pop(PRIORITIES), step)
        shapes |= {name: tuple(getattr(value, "shape", ())) for name, value in metrics.items()}

        def packed() -> tf.Tensor:
            flat = [tf.reshape(tf.cast(metrics[name], tf.float32), [-1]) for name in shapes]
            return tf.concat([[1.0], *flat], axis=0)

        return devices.fused(packed)

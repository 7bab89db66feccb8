"""What a guarded policy would have done at each logged step."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.base import console
from tf_offrl.core.agent import State
from tf_offrl.core.devices import compiled
from tf_offrl.core.random import Key
from tf_offrl.core.task import ACTION_MASK, GOAL, PREVIOUS_REWARD, Task
from tf_offrl.data.dataset import Dataset
from tf_offrl.export.guards import Guarded, by_row

_BATCH, _ROWS_A_CALL = 64, 512


def shadow(
    guarded: Guarded,
    dataset: Dataset,
    seed: int,
    has_action: np.ndarray | None = None,
    *,
    jit_compile: bool,
) -> dict[str, np.ndarray]:
    """Each output, with a row a step. A policy that remembers is told of the logged actions.

    Where `has_action` is false, it remembers its own.
    """
    n = dataset.n_transitions
    has_action = np.ones(n, bool) if has_action is None else has_action
    episodes = np.repeat(np.arange(dataset.n_episodes), dataset.lengths)
    starts, lengths = np.arange(n), np.ones(n, int)
    if guarded.user_policy.stateful:
        starts, lengths = dataset.starts, dataset.lengths

    def act(state: State, parts: list[tf.Tensor], seeds: Any, logged: Any, is_known: Any) -> Any:
        outputs, state = guarded.step(parts, state, Key.at(seeds[0], seeds[1]))
        told, rows = guarded.after_action(state, logged), outputs["valid"] & is_known
        return outputs, {name: by_row(rows, told[name], state[name]) for name in state}

    size = min(_BATCH, len(starts))
    span = min(_ROWS_A_CALL // size, lengths.max())
    run_span = compiled(functools.partial(_in_turn, act), jit_compile=jit_compile)
    longest_first, found = np.argsort(-lengths, kind="stable"), dict[str, np.ndarray]()
    with console.Progress("Predicting", n, "rows") as progress:
        for first in range(0, len(starts), size):
            # A short last group is filled with repeats, so that one compilation serves.
            group = np.resize(longest_first[first : first + size], size)
            state, is_real = guarded.initial_state(size), first + np.arange(size) < len(starts)
            for begin in range(0, longest := lengths[group[0]], span):
                times = begin + np.arange(span)[:, None]
                rows = starts[group] + np.minimum(times, lengths[group] - 1)
                parts = _inputs(guarded.task, dataset, rows.ravel(), episodes[rows.ravel()])
                parts = [part.reshape(span, size, *part.shape[1:]) for part in parts]
                seeds = np.column_stack([np.full(span, seed), rows[:, 0]])
                steps = parts, seeds, dataset.actions[rows], has_action[rows]
                outputs, state = run_span(state, steps, np.int32(min(span, longest - begin)))
                live = is_real & (times < lengths[group])
                for name, values in ((name, value.numpy()) for name, value in outputs.items()):
                    if name not in found:
                        found[name] = np.zeros((n, *values.shape[2:]), values.dtype)
                    found[name][rows[live]] = values[live]
                progress.update(int(live.sum()))
    return found


def _in_turn(act: Callable[..., Any], state: State, steps: Any, n_steps: tf.Tensor) -> Any:
    """Acts on the first `n_steps` of `steps` in one loop, as a call costs more than a step."""

    def at(time: Any) -> Any:
        return tf.nest.map_structure(lambda each: tf.gather(each, time), steps)

    def advance(time: tf.Tensor, written: Any, state: State) -> Any:
        outputs, state = traced(state, *at(time))
        return time + 1, {k: written[k].write(time, outputs[k]) for k in written}, state

    traced = compiled(act, jit_compile=False).get_concrete_function(state, *at(0))
    blank = {
        name: tf.TensorArray(output.dtype, steps[1].shape[0], element_shape=output.shape)
        for name, output in traced.structured_outputs[0].items()
    }
    _, written, state = tf.while_loop(lambda time, *_: time < n_steps, advance, (0, blank, state))
    return {name: each.stack() for name, each in written.items()}, state


def _inputs(task: Task, dataset: Dataset, rows: np.ndarray, episodes: np.ndarray) -> list[Any]:
    layout = task.observations
    nested = layout.unflatten(dataset.observations[rows + episodes])
    parts = [part.pick(nested) for part in layout.parts]
    for name in (part.name for part in task.extra_inputs):
        if name == GOAL:  # Where the episode got to.
            last = (dataset.observation_starts + dataset.lengths - 1)[episodes]
            parts.append(dataset.observations[last][:, task.goal_columns])
        elif name == PREVIOUS_REWARD:
            parts.append(np.where(rows > dataset.starts[episodes], dataset.rewards[rows - 1], 0))
        else:
            parts.append(dataset.extras[ACTION_MASK][rows])
    return [np.asarray(part, np.float32) for part in parts]

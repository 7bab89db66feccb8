"""What a guarded policy would have done at each logged step."""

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

_BATCH = 64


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

    def act(parts: list[tf.Tensor], state: State, seeds: Any, logged: Any, is_known: Any) -> Any:
        outputs, state = guarded.step(parts, state, Key.at(seeds[0], seeds[1]))
        told, rows = guarded.after_action(state, logged), outputs["valid"] & is_known
        return outputs, {name: by_row(rows, told[name], state[name]) for name in state}

    step, size = compiled(act, jit_compile=jit_compile), min(_BATCH, len(starts))
    longest_first, found = np.argsort(-lengths, kind="stable"), dict[str, np.ndarray]()
    with console.Progress("Predicting", n, "rows") as progress:
        for first in range(0, len(starts), size):
            # A short last group is filled with repeats, so that one compilation serves.
            group = np.resize(longest_first[first : first + size], size)
            state, is_real = guarded.initial_state(size), first + np.arange(size) < len(starts)
            for t in range(lengths[group[0]]):
                rows = starts[group] + np.minimum(t, lengths[group] - 1)
                parts = _inputs(guarded.task, dataset, rows, episodes[rows])
                seeds = np.array([seed, rows[0]])
                outputs, state = step(parts, state, seeds, dataset.actions[rows], has_action[rows])
                live = is_real & (t < lengths[group])
                for name, values in ((name, value.numpy()) for name, value in outputs.items()):
                    if name not in found:
                        found[name] = np.zeros((n, *values.shape[1:]), values.dtype)
                    found[name][rows[live]] = values[live]
                progress.update(int(live.sum()))
    return found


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

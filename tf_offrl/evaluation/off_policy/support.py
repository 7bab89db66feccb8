"""Whether a policy's actions resemble those that were logged in similar states."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tf_offrl.core import units
from tf_offrl.core.task import Task
from tf_offrl.data.dataset import Dataset

_N_ROWS, _N_NEIGHBOURS, _CHUNK = 1000, 10, 100


class Neighbourhood:
    """For a sample of rows, the actions logged at the nearest states of other episodes."""

    def __init__(
        self,
        dataset: Dataset,
        task: Task,
        encode: Callable[[tf.Tensor], tf.Tensor],
        rng: np.random.Generator,
    ) -> None:
        episodes = np.repeat(np.arange(dataset.n_episodes), dataset.lengths)
        positions = np.arange(dataset.n_transitions) + episodes
        self._usable = dataset.n_transitions - dataset.lengths.max() > _N_NEIGHBOURS
        if not self._usable:
            return
        states = units.observation_to_agent(task, dataset.observations[positions]).numpy()
        actions = encode(units.action_to_agent(task.actions, tf.constant(dataset.actions))).numpy()
        rows, squares, nearest = rng.permutation(len(states))[:_N_ROWS], (states**2).sum(axis=1), []
        for chunk in np.array_split(rows, -(-len(rows) // _CHUNK)):
            distances = squares - 2 * states[chunk] @ states.T
            distances[episodes[chunk, None] == episodes] = np.inf
            nearest.append(np.argpartition(distances, _N_NEIGHBOURS, axis=1)[:, :_N_NEIGHBOURS])
        self._positions, self._nearby = positions[rows], actions[np.concatenate(nearest)]
        self._usual = np.percentile(self._distance(actions[rows]), 95)

    def warnings(self, actions: np.ndarray) -> list[str]:
        """`actions` has a row for each stored observation."""
        if not self._usable:
            return ["too few episodes: the range says little, and support was not checked"]
        share = (self._distance(actions[self._positions]) > self._usual + 1e-6).mean()
        if share <= 0.2:
            return []
        return [f"unsupported: {share:.0%} of its actions are unlike any logged in similar states"]

    def _distance(self, actions: np.ndarray) -> np.ndarray:
        return np.linalg.norm(self._nearby - actions[:, None], axis=-1).min(axis=1)

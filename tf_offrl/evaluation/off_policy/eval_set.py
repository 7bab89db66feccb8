"""The log as estimators see it: each observation with the steps before it."""

import copy
import dataclasses

import numpy as np
import tensorflow as tf

from tf_offrl.base import console
from tf_offrl.base.memory import require_memory
from tf_offrl.core import units
from tf_offrl.core.agent import Agent
from tf_offrl.core.history import History
from tf_offrl.core.layouts import ObservationLayout, Part
from tf_offrl.core.task import ACTION_MASK, Task
from tf_offrl.data import arrays, holdout
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.statistics import observation_statistics
from tf_offrl.evaluation.off_policy import periods
from tf_offrl.sampling.derived import stacks_at
from tf_offrl.sampling.placement import place
from tf_offrl.training.learner import Learner

WEIGHTS, FOLD = "member_weights", "fold"  # The columns that are added.
_UPDATES_A_CALL = 200


class EvalSet:
    """`rows` has a flat stack for each stored observation, in the user's units.

    Actions, in the stacks too, are in the agent's units of bounds that hold every logged action.
    Each member sees the log's blocks resampled by its column of `weights`, and at least one member
    lacks each block.
    """

    def __init__(self, log: Dataset, history: History, n_members: int, seed: int) -> None:
        self.log = log = _unclipped(log)
        self.history, self.n_members, self.seed = history, n_members, seed
        self.positions = arrays.spans(log.observation_starts, log.lengths)  # Of each step's row.
        self.actions = units.action_to_agent(log.action_layout, tf.constant(log.actions)).numpy()
        self.masks = _masks(log)
        self.block = holdout.groups(log)
        self.n_blocks = int(self.block.max()) + 1
        self.period = periods.of_episodes(log, self.block[log.starts])
        is_autocorrelated = periods.is_autocorrelated(log)
        resampled = np.repeat(self.period, log.lengths) if is_autocorrelated else self.block
        self.resampled_block = resampled
        self.weights = _resampled(resampled.max() + 1, n_members, self.rng())[resampled]
        self.rows = _stacked(log, history)
        layout = ObservationLayout((Part((), self.rows.shape[1:]),))
        self.task = Task(
            layout, log.action_layout, masked=self.masks is not None, frame=log.observation_layout
        )
        extras = {**log.extras, WEIGHTS: self.weights, FOLD: (self.block % 2).astype(np.float32)}
        self.dataset = dataclasses.replace(
            log, observations=self.rows, observation_layout=layout, extras=extras
        )
        statistics = observation_statistics(self.dataset)
        self.mean, std = np.array(statistics.mean, "f4"), np.array(statistics.std, "f4")
        # A rare flag, divided by its spread, would drown the other inputs.
        self.is_flag = _only_flags(self.rows)
        self.scale = np.where(self.is_flag | (std < 1e-6 * (1 + abs(self.mean))), 1, std)

    def with_rewards_from(self, column: str) -> "EvalSet":
        """The same rows, with one of the extras in place of the rewards."""
        eval_set, paid = copy.copy(self), self.log.extras[column]
        eval_set.log = dataclasses.replace(self.log, rewards=paid)
        eval_set.dataset = dataclasses.replace(self.dataset, rewards=paid)
        return eval_set

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def standardized(self, rows: tf.Tensor) -> tf.Tensor:
        return (rows - self.mean) / self.scale

    def features(self, actions: tf.Tensor) -> tf.Tensor:
        return (
            tf.one_hot(actions, self.task.actions.size) if self.task.actions.discrete else actions
        )

    def masks_at(self, positions: np.ndarray) -> np.ndarray | None:
        return None if self.masks is None else self.masks[positions]

    def split(self, rows: tf.Tensor) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        """The frames of stacks, oldest first, and the actions between them."""
        frames = [self.log.observation_layout.size] * self.history.frames
        pieces = tf.split(rows, frames + [self.task.actions.size] * self.history.n_actions, axis=1)
        return pieces[: len(frames)], pieces[len(frames) :]

    def newest(self, rows: np.ndarray) -> np.ndarray:
        size, frames = self.log.observation_layout.size, self.history.frames
        return rows[:, (frames - 1) * size : frames * size]

    def steps_to_start_from(self, from_all_states: bool) -> np.ndarray:
        return np.arange(self.log.n_transitions) if from_all_states else self.log.starts

    def start_weights(self, steps: np.ndarray) -> np.ndarray:
        """[members, steps]. A member that drew none of these steps takes them all alike."""
        weights = self.weights[steps].T.astype(float)
        return np.where(weights.any(axis=1, keepdims=True), weights, 1.0)

    def fit(self, agent: Agent, dataset: Dataset | None = None) -> Learner:
        """Trains an estimator's one phase on the usual compiled loop."""
        dataset, strategy, (phase,) = (
            dataset or self.dataset,
            tf.distribute.get_strategy(),
            agent.phases(),
        )
        task = dataclasses.replace(self.task, observations=dataset.observation_layout)
        store = place(dataset, task, [phase], strategy)
        learner = Learner(agent, store, strategy, seed=self.seed)
        with console.Progress(phase.name, phase.length, "updates") as progress:
            while (n_updates := min(_UPDATES_A_CALL, phase.length - learner.step)) > 0:
                learner.take_metrics()  # So that only the last updates' are left.
                learner.advance(learner.step + n_updates)
                progress.update(n_updates)
        return learner


def _unclipped(log: Dataset) -> Dataset:
    """The log may have been given a run's bounds, which would change the actions that it shows."""
    layout = log.action_layout
    if layout.discrete:
        return log
    low = np.minimum(layout.low, log.actions.min(axis=0)).tolist()
    high = np.maximum(layout.high, log.actions.max(axis=0)).tolist()
    wider = layout.with_bounds(low, high)
    return dataclasses.replace(log, action_layout=wider)


def _stacked(log: Dataset, history: History) -> np.ndarray:
    if history.frames == 1:
        return log.observations
    n_rows, task = len(log.observations), Task(log.observation_layout, log.action_layout)
    width = history.frames * task.observations.size + history.n_actions * task.actions.size
    require_memory(8 * n_rows * width, "The stacked observations", "Lower FQE.n_train.")
    stacks = stacks_at(log, task, history, np.arange(n_rows))
    return np.concatenate([stack.reshape(n_rows, -1) for stack in stacks], axis=1, dtype=np.float32)


def _masks(log: Dataset) -> np.ndarray | None:
    """One for each stored observation. After a termination, everything is allowed."""
    if ACTION_MASK not in log.extras:
        return None
    ends = log.starts + log.lengths
    finals = log.extras["next_action_mask"][ends - 1] | log.terminated[:, None]
    return np.insert(log.extras[ACTION_MASK], ends, finals, axis=0)


def _only_flags(rows: np.ndarray) -> np.ndarray:
    sample = rows[:: max(1, len(rows) // 5000)]
    return ((sample == 0) | (sample == 1)).all(axis=0)


def _resampled(n_blocks: int, n_members: int, rng: np.random.Generator) -> np.ndarray:
    """[blocks, members]: how often each member draws each block."""
    counts = np.ones((n_blocks, n_members), np.float32)
    # Shuffled, or a daily cycle could hide every morning from one member.
    lacking = rng.permutation(n_blocks) % n_members
    for member in range(n_members if n_blocks > 1 else 0):
        offered = np.flatnonzero(lacking != member)
        counts[:, member] = np.bincount(rng.choice(offered, n_blocks), minlength=n_blocks)
    return counts

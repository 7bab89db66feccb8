"""The policies to judge, all called alike on the rows of a view."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.base.errors import InputError
from tf_offrl.core.devices import cached
from tf_offrl.core.history import History
from tf_offrl.core.random import Key
from tf_offrl.core.task import GOAL, PREVIOUS_REWARD
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.evaluation.off_policy.alignment import Alignment
from tf_offrl.evaluation.off_policy.eval_set import EvalSet

_CHUNK_ROWS = 512
_DRAWS_FOR_PROBABILITIES = 16


class Candidate:
    """Actions are in the agent's units of the log's layout."""

    label = ""
    history = History()
    stateful = False  # Whether it remembers more than the view's stack shows.
    diverged = False

    def join(self, eval_set: EvalSet) -> None:
        """Refuses a log that it cannot act on."""
        self.eval_set = eval_set

    def load(self) -> None:
        """Called before each use, since a run's checkpoints share one agent."""

    def step(
        self, rows: np.ndarray, masks: np.ndarray | None, counter: int, state: Any = None
    ) -> tuple[np.ndarray, Any]:
        """Another `counter` gives other noise. A `state` of None starts episodes."""
        raise NotImplementedError

    def rewarded(self, state: Any, rewards: np.ndarray) -> Any:
        """The state for the next step, once the last one's rewards are known."""
        return state

    def actions_at(self, positions: np.ndarray, draw: int = 0) -> np.ndarray:
        return self._in_chunks(
            positions, lambda rows, masks, chunk: self.step(rows, masks, draw * 2**24 + chunk)[0]
        )

    def is_random(self) -> bool:
        positions = self.eval_set.rng().choice(self.eval_set.positions, _CHUNK_ROWS)
        first, second = (self.actions_at(positions, draw) for draw in (0, 1))
        return not np.array_equal(first, second, equal_nan=True)

    def probabilities_of(self, choices: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """The chance of each given choice. Counting draws keeps a weight unbiased."""
        draws = range(_DRAWS_FOR_PROBABILITIES if self.is_random() else 1)
        return np.mean([self.actions_at(positions, draw) == choices for draw in draws], axis=0)

    def _in_chunks(self, positions: np.ndarray, answer: Callable[..., np.ndarray]) -> np.ndarray:
        """Every chunk has one size, so that a policy compiles once."""
        answers = []
        for index, start in enumerate(range(0, len(positions), _CHUNK_ROWS)):
            chunk = positions.take(range(start, start + _CHUNK_ROWS), mode="clip")
            answers.append(answer(self.eval_set.rows[chunk], self.eval_set.masks_at(chunk), index))
        return np.concatenate(answers)[: len(positions)]


class ViewedPolicy:
    """An agent's policy, compiled for the rows of a view. A run's checkpoints share one."""

    def __init__(self, policy: UserPolicy, eval_set: EvalSet, owner: str) -> None:
        if policy.task.masked and eval_set.masks is None:
            raise InputError(f"{owner} was trained with action masks, and this data has none.")
        self.policy, self.eval_set = policy, eval_set
        self._alignment = Alignment(policy.task, eval_set.log, owner)
        self.act, self.probabilities = cached(self._act), cached(self._probabilities)

    def _act(
        self,
        rows: tf.Tensor,
        masks: Any,
        counter: tf.Tensor,
        rewards: tf.Tensor,
        *memory: tf.Tensor,
    ) -> Any:
        key = Key.at(self.eval_set.seed, counter, "selection")
        state = tf.nest.pack_sequence_as(self.policy.on_stacks.initial_state(1), memory)
        seen, given = self._inputs(rows, masks, rewards)
        action, state = self.policy.on_stacks.act(seen, state, key, **given)
        return self._alignment.action_to_log(action), state

    def _probabilities(self, rows: tf.Tensor, masks: Any) -> tf.Tensor:
        seen, given = self._inputs(rows, masks, tf.zeros_like(rows[:, 0]))
        assert self.policy.on_stacks.distribution is not None
        found = self.policy.on_stacks.distribution(seen, {}, Key.at(0, 0), **given)
        return self._alignment.choices_to_log(found.probs_parameter())

    def _inputs(self, rows: tf.Tensor, masks: Any, rewards: tf.Tensor) -> tuple[tf.Tensor, Any]:
        """What the policy's agent sees, and its keyword arguments."""
        task, own, aligned = self.policy.task, self.policy.history, self._alignment
        frames, past = self.eval_set.split(rows)
        seen = own.join(
            task,
            [*map(aligned.observation, frames[-own.frames :])],
            [*map(aligned.past_action, past[len(past) - own.n_actions :])],
        )
        extras = {PREVIOUS_REWARD: rewards} if task.reads_rewards else {}
        extras |= {GOAL: frames[-1][:, task.desired_goal]} if task.desired_goal else {}
        return seen, self.policy.arguments(
            aligned.choices(masks) if task.masked else None, **extras
        )


class AgentCandidate(Candidate):
    """`load` puts this candidate's weights into the policy's agent."""

    def __init__(
        self,
        label: str,
        policy: UserPolicy,
        load: Callable[[], Any] = lambda: None,
        *,
        sibling: "AgentCandidate | None" = None,
        diverged: bool = False,
    ) -> None:
        self.label, self.policy, self._load, self.diverged = label, policy, load, diverged
        self.history, self.stateful = policy.history, bool(policy.on_stacks.initial_state(1))
        self._sibling = sibling

    def join(self, eval_set: EvalSet) -> None:
        self.eval_set = eval_set
        shared = getattr(self._sibling, "viewed", None)
        is_ready = shared is not None and shared.eval_set is eval_set
        self.viewed: Any = shared if is_ready else ViewedPolicy(self.policy, eval_set, self.label)

    def load(self) -> None:
        self._load()

    def step(
        self, rows: np.ndarray, masks: np.ndarray | None, counter: int, state: Any = None
    ) -> tuple[np.ndarray, Any]:
        if state is None:
            memory = tf.nest.flatten(self.policy.on_stacks.initial_state(len(rows)))
            state = memory, np.zeros(len(rows), np.float32)
        memory, rewards = state
        actions, *memory = self.viewed.act(
            rows, _or_none(masks), np.array(counter), rewards, *memory
        )
        return actions.numpy(), (memory, rewards)

    def rewarded(self, state: Any, rewards: np.ndarray) -> Any:
        return state[0], rewards

    def probabilities_of(self, choices: np.ndarray, positions: np.ndarray) -> np.ndarray:
        # A greedy policy may offer the distribution whose mode it takes.
        if self.policy.on_stacks.distribution is None or not self.is_random():
            return super().probabilities_of(choices, positions)
        found = self._in_chunks(
            positions,
            lambda rows, masks, _: self.viewed.probabilities(rows, _or_none(masks))[0].numpy(),
        )
        return found[np.arange(len(found)), choices]


def _or_none(masks: np.ndarray | None) -> np.ndarray:
    """A compiled function takes only arrays."""
    return np.zeros(0, bool) if masks is None else masks

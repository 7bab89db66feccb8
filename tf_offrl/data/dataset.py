"""Logged episodes, whatever format they came from."""

import dataclasses
import functools
import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from tf_offrl.base.errors import InputError
from tf_offrl.core.layouts import ActionLayout, ObservationLayout
from tf_offrl.core.limits import Outcome
from tf_offrl.data import arrays, cache, packed
from tf_offrl.data.columns import Reading, Request, TableColumns

MASKS = ("action_mask", "next_action_mask")


@dataclasses.dataclass(frozen=True)
class Sketch:
    """A sample of a log's hashes. A fresh log's step has each with the chance `recurrence`."""

    kind: str
    hashes: tuple[int, ...]
    recurrence: float = 0.0


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Episodes laid end to end, in the user's units.

    An episode of T steps has T `actions` and `rewards` and T + 1 flat `observations`.
    `lengths`, `terminated` and `returns` have one entry per episode; an episode that did not
    terminate was truncated. Make one with `load_dataset` or `Dataset.from_arrays`.

    `extras` holds further columns, with a row for each step: `propensity`, and the boolean
    `action_mask` and `next_action_mask`, whose columns follow `action_layout.values`.
    `times` holds a table's time column, as numbers or as datetime64. Where a Dict has images,
    `observations` keeps each pixel in a byte, and gives float32 arrays when it is indexed.
    """

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray
    returns: np.ndarray
    observation_layout: ObservationLayout
    action_layout: ActionLayout
    declares_observations: bool = False
    declares_actions: bool = False
    source: str | None = None
    env_spec: str | None = None
    reference_scores: tuple[float, float] | None = None
    notes: tuple[str, ...] = ()
    reader_warnings: tuple[str, ...] = ()
    on_disk: bool = False  # Whether the arrays are memory-mapped.
    extras: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    has_rewards: bool = True  # If not, the rewards are zeros.
    env_requirements: tuple[str, ...] = ()  # The packages that its environment asks for.
    whole_fingerprint: str | None = None  # Of the data that this is a subsample of.
    times: np.ndarray | None = None
    reading: Reading | None = None  # What was decided in reading it.
    whole_sketches: tuple[Sketch, ...] = ()
    unused_steps: float = 0.0  # An episode's, on average: last actions whose result is unknown.
    limits: tuple[Outcome, ...] = ()  # Those to train under. Each has a column in `extras`.

    @classmethod
    def from_arrays(
        cls,
        observations: Any,
        actions: Any,
        rewards: Any = None,
        terminals: Any = None,
        timeouts: Any = None,
        next_observations: Any = None,
        *,
        observation_space: spaces.Space | None = None,
        action_space: spaces.Space | None = None,
        ignore_done: bool = False,
        action_mask: Any = None,
        next_action_mask: Any = None,
        propensity: Any = None,
        keep_extremes: bool = False,
    ) -> "Dataset":
        """Builds episodes from arrays with one row a step.

        `terminals` marks steps after which the task ended, `timeouts` those after which logging
        merely stopped. Observations may be a dict or tuple of arrays. Integer actions are discrete.
        `action_mask` has a flag for each choice, and `propensity` is the probability with which
        each action was taken. `next_action_mask` matters only where an episode is truncated.
        A value that lies far from all the others is refused, unless you `keep_extremes`.
        """
        from tf_offrl.data.formats.arrays import of_roles
        from tf_offrl.data.reading import settle

        arrays = {
            "observation": observations,
            "action": actions,
            "reward": rewards,
            "terminal": terminals,
            "timeout": timeouts,
            "next_observation": next_observations,
            "action_mask": action_mask,
            "next_action_mask": next_action_mask,
            "propensity": propensity,
        }
        seen = observation_space and ObservationLayout.from_space(observation_space)
        taken = action_space and ActionLayout.from_space(action_space)
        table = of_roles("The arrays", arrays, observation_layout=seen, action_layout=taken)
        request = Request(TableColumns(keep_extremes=keep_extremes), ignore_done=ignore_done)
        return settle.read(table.title, [lambda: [table]], request)

    def __repr__(self) -> str:
        return f"Dataset({self.n_episodes:,} episodes, {self.n_transitions:,} transitions)"

    @property
    def n_episodes(self) -> int:
        return len(self.lengths)

    @property
    def n_transitions(self) -> int:
        return len(self.rewards)

    @property
    def starts(self) -> np.ndarray:
        """Each episode's first row in `actions` and `rewards`."""
        return np.cumsum(self.lengths) - self.lengths

    @property
    def observation_starts(self) -> np.ndarray:
        return self.starts + np.arange(self.n_episodes)

    @property
    def start_times(self) -> np.ndarray | None:
        """When each episode began, unless the log has no clock or one that restarts with each."""
        if self.times is None:
            return None
        first, last = self.times[self.starts], self.times[self.starts + self.lengths - 1]
        # A restarting clock may begin a little late, but hardly by half an episode.
        least = 0 if self.times.dtype.kind == "M" else np.median(last - first) / 2
        return first if np.ptp(first).astype(float) > least else None

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of what training sees, the same in every file format."""
        digest = hashlib.sha256()
        # Formats differ in the filler that follows a termination, and nothing reads it.
        counted = np.ones(len(self.observations), bool)
        counted[(self.observation_starts + self.lengths)[self.terminated]] = False
        for block in arrays.blocks(len(counted), self.observation_layout.size):
            rows = self.observations[block][counted[block]]
            digest.update((rows + 0).tobytes())  # + 0 makes -0.0 plain.
        for array in (self.actions, self.rewards):
            for block in arrays.blocks(len(array), array[0].size):
                digest.update((array[block] + 0).tobytes())
        digest.update(self.lengths.astype("<i8"))
        digest.update(self.terminated.astype(np.uint8))
        if "action_mask" in self.extras:  # Propensities serve only to judge a policy.
            digest.update(np.packbits(self.extras["action_mask"]))
        return digest.hexdigest()[:32]

    def subsample(self, n_steps: int, seed: int = 0) -> "Dataset":
        """Whole episodes, drawn at random, up to `n_steps` transitions."""
        if n_steps >= self.n_transitions:
            return self
        chosen, room = [], n_steps
        for episode in np.random.default_rng(seed).permutation(self.n_episodes):
            if self.lengths[episode] <= room:
                chosen.append(episode)
                room -= self.lengths[episode]
        if not chosen:
            raise InputError(
                f"n_train is {n_steps:,}, but the shortest episode has "
                f"{self.lengths.min():,} steps."
            )
        whole = self.whole_fingerprint or self.fingerprint
        return dataclasses.replace(self.select(np.sort(chosen)), whole_fingerprint=whole)

    def select(self, episodes: Any) -> "Dataset":
        """The episodes with these indices, in that order."""
        kept = np.asarray(episodes)
        return self.stretches(self.starts[kept], self.lengths[kept])

    def stretches(self, firsts: np.ndarray, lengths: np.ndarray) -> "Dataset":
        """Runs of steps, each within one episode. One that stops before its end is truncated."""
        kept, n_steps = np.searchsorted(self.starts, firsts, side="right") - 1, int(lengths.sum())
        reaches_end = firsts + lengths == (self.starts + self.lengths)[kept]
        returns = self.returns[kept]
        for index in np.flatnonzero(lengths < self.lengths[kept]):
            returns[index] = self.rewards[firsts[index] :][: lengths[index]].sum(dtype=float)
        layout = self.observation_layout
        row_bytes = layout.row_bytes + self.actions[0].nbytes + 4
        on_disk = self.on_disk and cache.needs_disk(n_steps * row_bytes, f"{n_steps:,} steps")
        steps = (firsts, lengths, on_disk)
        frames = (firsts + kept, lengths + 1, on_disk)
        observations = _joined(packed.stored(self.observations, layout), *frames)
        rows = None if self.times is None else _joined(np.arange(self.n_transitions), *steps)
        return dataclasses.replace(
            self,
            observations=packed.readable(observations, layout),
            actions=_joined(self.actions, *steps),
            rewards=_joined(self.rewards, *steps),
            lengths=lengths,
            terminated=self.terminated[kept] & reaches_end,
            returns=returns,
            on_disk=on_disk,
            extras={name: _joined(column, *steps) for name, column in self.extras.items()},
            times=None if self.times is None else self.times[rows],
        )


def _joined(table: np.ndarray, starts: np.ndarray, lengths: np.ndarray, on_disk: bool) -> Any:
    pieces = [table[start:][:length] for start, length in zip(starts, lengths, strict=True)]
    return cache.joined(pieces, on_disk)

"""Logs in which no candidate gains anything, so that none may be called better.

In the plain ones no action changes any reward. Each is judged with a policy that was fitted to the
noise of the other episodes, and with both extreme actions. The rest are made to mislead.

Usage: python -m benchmarks.testbed.placebos [--seed 0] [KIND ...]
"""

import argparse
import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

import tf_offrl
from benchmarks.testbed import misleading
from tf_offrl.data import arrays, holdout


@dataclasses.dataclass(frozen=True)
class Shape:
    """With a `narrow` logger, the action follows the state closely, and so predicts the reward."""

    episodes: str
    discrete: bool
    narrow: bool
    reward: str


_LENGTHS = {"one step": 1, "short": 6, "ending": 0, "timed": 60, "unbroken": 8000}
_REWARDS = itertools.cycle(
    ["state", "rare", "heavy tails", "hidden drift", "noisy state"] * 2 + ["state"]
)
SHAPES = [
    Shape(*kind, next(_REWARDS))
    for kind in itertools.product(_LENGTHS, (False, True), (False, True))
]


def make(shape: Shape, seed: int, n: int = 8000) -> tf_offrl.Dataset:
    """The first two observations drift by themselves. The third follows the actions."""
    rng = np.random.default_rng(seed)
    length = _LENGTHS[shape.episodes]
    ends = np.arange(n) % length == length - 1 if length else rng.random(n) < 0.05
    states, following, actions, chances = (
        np.zeros((n, 3)),
        np.zeros((n, 3)),
        np.zeros(n),
        np.ones(n),
    )
    state = rng.normal(size=3)
    for row in range(n):
        lean = np.tanh(state[0] + 0.5 * state[2])
        if shape.discrete:
            odds = np.exp((2.5 if shape.narrow else 0.3) * lean * np.array([-1, 0, 1]))
            actions[row] = choice = rng.choice(3, p=odds / odds.sum())
            push, chances[row] = choice - 1.0, odds[choice] / odds.sum()
        else:
            push = actions[row] = np.clip(
                rng.normal(0.6 * lean, 0.1 if shape.narrow else 0.5), -1, 1
            )
        states[row] = state
        following[row] = 0.95 * state + [0.3 * rng.normal(), 0.3 * rng.normal(), -0.3 * push]
        state = rng.normal(size=3) if ends[row] else following[row]
    weather = -abs(states[:, 0]) + 0.5 * states[:, 1]
    rewards = {
        "state": weather,
        "noisy state": weather + rng.normal(size=n),
        "rare": rng.random(n) < 0.01,
        "heavy tails": rng.standard_t(2.5, n),
        "hidden drift": weather + np.sin(np.arange(n) / 300),
    }[shape.reward]
    terminates = shape.episodes in ("one step", "short", "ending")
    return tf_offrl.Dataset.from_arrays(
        states,
        actions.astype(int if shape.discrete else float),
        rewards,
        ends & terminates,
        ends & (not terminates),
        following,
        propensity=chances if shape.discrete and shape.narrow else None,
    )


def rules(training: tf_offrl.Dataset) -> list[Callable[[np.ndarray], Any]]:
    layout = training.action_layout
    offered = np.array(layout.values) if layout.discrete else np.linspace(-0.5, 0.5, 5)

    def features(states: np.ndarray, actions: Any) -> np.ndarray:
        actions = actions.reshape(-1, 1) + np.zeros((len(states), 1))
        return np.hstack([states, states * actions, actions, actions**2, 1 + 0 * actions])

    states = training.observations[arrays.spans(training.observation_starts, training.lengths)]
    fitted = np.linalg.lstsq(features(states, training.actions), training.rewards)[0]

    def greedy(states: np.ndarray) -> np.ndarray:
        return offered[np.argmax([features(states, each) @ fitted for each in offered], axis=0)]

    return [greedy, lambda states: offered[0], lambda states: offered[-1]]


def plain(index: int, seed: int) -> misleading.Rows:
    training, held = holdout.split(make(SHAPES[index], 100 * seed + index), 0.4)
    return tf_offrl.estimate(rules(training), held)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=[*misleading.KINDS, "plain"])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for kind in options.kinds:
        if kind == "plain":
            judged = [plain(index, options.seed) for index in range(len(SHAPES))]
        else:
            judge, n_logs = misleading.KINDS[kind]
            judged = [judge(np.random.default_rng([options.seed, n])) for n in range(n_logs)]
        n_fooled = sum(any(row["verdict"] == "better" for row in rows) for rows in judged)
        print(f"{kind}: {n_fooled} of {len(judged)} logs had a policy called better.", flush=True)


if __name__ == "__main__":
    main()

"""Finding the columns that no action moves, such as the weather, a tariff or a set point.

That a room's temperature helps to predict the weather does not show that it moves it. So the test
is an experiment that the log already holds: the part of each action that nothing foretold.
"""

import numpy as np
from scipy import signal

_MOST_ROWS, _MOST_COLUMNS, _FEWEST_ROWS = 12_000, 64, 300
_CLEAR = 5.5  # Standard errors.
_MUCH_BETTER = 1.5
_FADING = 0.75


def moved_columns(frames: np.ndarray, actions: np.ndarray, following: np.ndarray) -> np.ndarray:
    """From [rows, steps, size] observations and actions in order of time, and what followed.

    A column is moved if it answers the actions' noise, or if moved columns predict it much better.
    """
    rows, size = np.arange(len(frames)), frames.shape[2]
    if frames.shape[1] > 1:
        # Before an episode's start its first frame repeats, which the actions' filler gives away.
        rows = rows[(frames[:, 0] != frames[:, 1]).any(axis=1)]
    if size > _MOST_COLUMNS or len(rows) < _FEWEST_ROWS:
        return np.ones(size, bool)
    frames, actions, following = (
        each[rows[:_MOST_ROWS]].astype(float) for each in (frames, actions, following)
    )
    n, changes = len(frames), following - frames[:, -1]
    history = np.hstack([_features(frames), _standard(actions[:, :-1].reshape(n, -1))])
    noise = _remainder(history, actions[:, -1])
    # Where a controller switches, its few large remainders are the fit's error and no experiment.
    noise = np.tanh(noise / (np.median(np.abs(noise), axis=0) + 1e-12))
    delayed = [np.roll(noise, lag, axis=0) for lag in range(frames.shape[1] + 1)]
    echoes = np.hstack([*delayed, signal.lfilter([1], [1, -_FADING], noise, axis=0)])
    rounding = (1e-6 * np.abs(following).max(axis=0)) ** 2 + 1e-6 * changes.var(axis=0) + 1e-30
    moved = np.zeros(size, bool)
    while not moved.all():
        others = _features(frames[:, :, ~moved])
        left, signals = np.split(_remainder(others, np.hstack([changes, echoes])), [size], axis=1)
        errors = np.sqrt(np.square(signals).T @ (np.square(left) + rounding) + 1e-30)
        answers = (np.abs(signals.T @ left) > _CLEAR * errors).any(axis=0)
        least = _remainder(np.hstack([others, history, _standard(actions[:, -1])]), changes)
        follows = left.var(axis=0) > _MUCH_BETTER * (least.var(axis=0) + rounding)
        if not (found := (answers | follows) & ~moved).any():
            break
        moved |= found
    return moved


def _features(frames: np.ndarray) -> np.ndarray:
    """The history, and random hinges on a few of the latest readings each."""
    n, rng = len(frames), np.random.default_rng(0)
    steps, n_hinges = np.diff(frames, axis=1), min(200, n // 20)
    latest = np.hstack([_standard(frames[:, -1]), _standard(steps[:, -1:].reshape(n, -1)) / 2])
    shape = latest.shape[1], n_hinges
    kernel = rng.normal(size=shape) * (rng.random(shape) * shape[0] < 2.5)
    kernel /= np.linalg.norm(kernel, axis=0) + 1e-9
    hinges = np.maximum(latest @ kernel + rng.normal(size=n_hinges), 0)
    return _standard(np.hstack([frames[:, -1], steps.reshape(n, -1), hinges]))


def _standard(table: np.ndarray) -> np.ndarray:
    spread = table.std(axis=0)
    return (table - table.mean(axis=0))[:, spread > 1e-12] / spread[spread > 1e-12]


def _remainder(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    centred = targets - targets.mean(axis=0)
    gram = inputs.T @ inputs + 1e-7 * len(inputs) * np.eye(inputs.shape[1])
    return centred - inputs @ np.linalg.solve(gram, inputs.T @ centred)

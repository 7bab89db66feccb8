"""Whether one row of a log is its whole state, or the rows before it tell more."""

from collections.abc import Sequence

import numpy as np

from tf_offrl.data import arrays
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.variation import standardized

_SHORT, _LONG = 3, 8
_LENGTHS = (2, 3, 5, 8, 12, 16, 24, 32)
_MOST_ROWS, _LEAST_ROWS, _WIDEST, _N_FEATURES = 20_000, 500, 64, 256
_MOST_INPUTS, _MOST_COLUMNS_FOR_SMALL_GAINS = 160, 10
_LEAST_SHARE, _LEAST_RATIO, _ROUGH_RATIO, _GOOD_ENOUGH = 0.1, 0.05, 0.2, 0.005


def frames_needed(dataset: Dataset) -> int:
    """The shortest history that predicts the changes, rewards and actions about as well as any.

    A twin needs it to reach over a dead time, and to tell a controller's memory from its noise.
    """
    size = dataset.observation_layout.size
    if size > _MOST_COLUMNS_FOR_SMALL_GAINS and not _hides_much(dataset):
        return 1
    longest = min(
        _MOST_INPUTS / (size + dataset.action_layout.size), np.median(dataset.lengths) / 4
    )
    lengths = [length for length in _LENGTHS if length <= max(longest, _SHORT)]
    if (errors := _errors(dataset, lengths)) is None:
        return 1
    scores, with_speeds = np.log(errors[:-1] + _GOOD_ENOUGH), np.log(errors[-1] + _GOOD_ENOUGH)
    # The changes must be predicted well. A long history for the rest would only overfit.
    allowed = np.where(np.arange(scores.shape[1]) < size, _LEAST_RATIO, _ROUGH_RATIO)
    is_enough = (scores - scores.min(axis=0) < allowed).all(axis=1)
    best = is_enough.argmax() if is_enough.any() else scores.sum(axis=1).argmin()
    # A long linear history can stand in for a curved effect of speed, but replays unstably.
    if [1, *lengths][best] >= _LONG and (with_speeds - scores[best] < allowed).all():
        return 2
    return [1, *lengths][best]


def _hides_much(dataset: Dataset) -> bool:
    """Whether two earlier steps explain a tenth more of some changes than the present one does."""
    if (errors := _errors(dataset, (_SHORT,))) is None:
        return False
    gains = (errors[0] - errors[1])[: dataset.observation_layout.size + 1]
    # Among many columns, some are always too jagged for the features, as a robot's contacts are.
    return bool(np.sort(gains)[-max(1, len(gains) // 2 - 1) :].mean() > _LEAST_SHARE)


def _errors(dataset: Dataset, lengths: Sequence[int]) -> np.ndarray | None:
    """[histories, columns]: what one step, and then each length, leaves of the variance.

    The columns are the changes, the reward and the actions. The present step enters through
    random features, so that mere curvature does not count as memory. In a last row, so does the
    change since the step before.
    """
    layout, actions, longest = dataset.observation_layout, dataset.action_layout, max(lengths)
    # Each episode's last step is left out, since its next observation may be a filler.
    counts = np.maximum(dataset.lengths - longest, 0)
    if layout.has_images or layout.size + actions.size > _WIDEST or counts.sum() < _LEAST_ROWS:
        return None
    rng = np.random.default_rng(0)
    chosen = rng.permutation(counts.sum())[:_MOST_ROWS]
    steps = arrays.spans(dataset.starts + longest - 1, counts)[chosen]
    positions = arrays.spans(dataset.observation_starts + longest - 1, counts)[chosen]

    def row(back: int) -> np.ndarray:
        taken = dataset.actions[steps - back]
        taken = taken[:, None] == actions.values if actions.discrete else taken
        return standardized(np.hstack([dataset.observations[positions - back], taken]))

    def errors(now: np.ndarray, targets: np.ndarray) -> np.ndarray:
        present, targets = np.hstack([now, _bent(now, rng)]), standardized(targets)
        inputs = np.hstack([present, *past])
        widths = [inputs.shape[1] - (longest - n) * past[0].shape[1] for n in (1, *lengths)]
        speeds = standardized(now[:, : layout.size] - past[0][:, : layout.size])
        moving = _bent(np.hstack([now, speeds]), np.random.default_rng(1))
        pair = np.hstack([present, past[0], moving])
        return np.vstack(
            [_unexplained(inputs, targets, widths), _unexplained(pair, targets, [pair.shape[1]])]
        )

    now, *past = map(row, range(longest))
    change = dataset.observations[positions + 1] - dataset.observations[positions]
    outcomes = errors(now, np.column_stack([change, dataset.rewards[steps]]))
    return np.hstack([outcomes, errors(now[:, : layout.size], now[:, layout.size :])])


def _bent(inputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    kernel = rng.normal(size=(inputs.shape[1], _N_FEATURES)) / np.sqrt(inputs.shape[1])
    return standardized(np.maximum(inputs @ kernel + rng.normal(size=_N_FEATURES), 0))


def _unexplained(inputs: np.ndarray, targets: np.ndarray, widths: Sequence[int]) -> np.ndarray:
    """The squared errors on unseen rows of ridge regressions on the first `width` inputs."""
    n = len(inputs) * 3 // 4
    gram = inputs[:n].T @ inputs[:n] + 1e-4 * n * np.eye(inputs.shape[1])
    products = inputs[:n].T @ targets[:n]
    fits = (np.linalg.solve(gram[:width, :width], products[:width]) for width in widths)
    return np.array([np.mean((inputs[n:, : len(f)] @ f - targets[n:]) ** 2, axis=0) for f in fits])

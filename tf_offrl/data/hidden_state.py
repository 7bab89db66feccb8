"""Whether one row of a log is its whole state, or the rows before it tell more."""

import numpy as np

from tf_offrl.data import arrays
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.variation import standardized

FRAMES = 3
_MOST_ROWS, _LEAST_ROWS, _WIDEST, _N_FEATURES = 20_000, 500, 64, 256
_LEAST_SHARE = 0.1


def history_helps(dataset: Dataset) -> bool:
    """Whether two earlier steps explain a tenth more of some changes than the present one does.

    The present step enters through random features, so that mere curvature does not count.
    """
    layout, actions = dataset.observation_layout, dataset.action_layout
    if layout.has_images or layout.size + actions.size > _WIDEST:
        return False
    # Each episode's last step is left out, since its next observation may be a filler.
    counts = np.maximum(dataset.lengths - FRAMES, 0)
    steps = arrays.spans(dataset.starts + FRAMES - 1, counts)
    positions = arrays.spans(dataset.observation_starts + FRAMES - 1, counts)
    if len(steps) < _LEAST_ROWS:
        return False
    rng = np.random.default_rng(0)
    chosen = rng.permutation(len(steps))[:_MOST_ROWS]
    steps, positions = steps[chosen], positions[chosen]

    def row(back: int) -> np.ndarray:
        taken = dataset.actions[steps - back]
        taken = taken[:, None] == actions.values if actions.discrete else taken
        return standardized(np.hstack([dataset.observations[positions - back], taken]))

    now = row(0)
    kernel = rng.normal(size=(now.shape[1], _N_FEATURES)) / np.sqrt(now.shape[1])
    bent = np.maximum(now @ kernel + rng.normal(size=_N_FEATURES), 0)
    present = np.hstack([now, standardized(bent)])
    change = dataset.observations[positions + 1] - dataset.observations[positions]
    targets = standardized(np.column_stack([change, dataset.rewards[steps]]))
    with_past = np.hstack([present, *map(row, range(1, FRAMES))])
    gains = _unexplained(present, targets) - _unexplained(with_past, targets)
    # Among many columns, some are always too jagged for the features, as a robot's contacts are.
    return bool(np.sort(gains)[-max(1, len(gains) // 2 - 1) :].mean() > _LEAST_SHARE)


def _unexplained(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each column's squared error under a ridge regression, on rows that it was not fitted to."""
    n = len(inputs) * 3 // 4
    gram = inputs[:n].T @ inputs[:n] + 1e-4 * n * np.eye(inputs.shape[1])
    fitted = np.linalg.solve(gram, inputs[:n].T @ targets[:n])
    return np.mean((inputs[n:] @ fitted - targets[n:]) ** 2, axis=0)

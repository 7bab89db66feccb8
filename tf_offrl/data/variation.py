"""How much the logged actions differ between similar states.

A log can show that one action beats another only if both were tried in much the same state.
"""

import dataclasses

import numpy as np

from tf_offrl.data.dataset import Dataset

_MOST_ROWS, _MOST_QUERIES, _FEWEST_ROWS, _MOST_FEATURES = 10_000, 500, 200, 512
_APART = 10  # Rows closer than this in one episode are alike only because little time has passed.
_PAST = 2
_LITTLE = {False: 0.15, True: 0.3}  # For amounts, and for choices.


@dataclasses.dataclass(frozen=True)
class Variation:
    """Distances from some rows' actions to those in the nearest state, and in any state.

    Two choices are at distance 0 or 1.
    """

    near: np.ndarray
    anywhere: np.ndarray
    discrete: bool

    @property
    def ratio(self) -> float:
        """0 if the state settles the action, and about 1 if it says nothing of it."""
        spread = np.mean(self.anywhere**2)
        return float(np.sqrt(np.mean(self.near**2) / spread)) if spread > 0 else 0.0

    @property
    def is_little(self) -> bool:
        return self.ratio < _LITTLE[self.discrete]


def measure(dataset: Dataset) -> Variation | None:
    """None for images, and for too few rows."""
    layout, discrete = dataset.observation_layout, dataset.action_layout.discrete
    if layout.has_images or layout.size > _MOST_FEATURES or dataset.n_transitions < _FEWEST_ROWS:
        return None
    rng = np.random.default_rng(0)
    n_steps = dataset.n_transitions
    steps = np.sort(rng.choice(n_steps, min(n_steps, _MOST_ROWS), replace=False))
    episodes = np.searchsorted(dataset.starts, steps, side="right") - 1
    states = standardized(dataset.observations[steps + episodes])
    queries = rng.permutation(len(steps))[:_MOST_QUERIES]
    nearest, squares = np.zeros_like(queries), (states**2).sum(axis=1)
    for index, row in enumerate(queries):
        too_close = (episodes == episodes[row]) & (np.abs(steps - steps[row]) < _APART)
        nearest[index] = np.where(too_close, np.inf, squares - 2 * states @ states[row]).argmin()
    others, actions = rng.integers(len(steps), size=len(queries)), dataset.actions[steps]
    if discrete:
        near, anywhere = (1.0 * (actions[queries] != actions[rows]) for rows in (nearest, others))
        return Variation(near, anywhere, True)
    # In many dimensions no two states are close, so what a linear rule explains is taken out too.
    actions = standardized(actions[:, :_MOST_FEATURES])
    unexplained = actions
    if len(steps) > 10 * layout.size:
        unexplained = actions - states @ np.linalg.lstsq(states, actions)[0]
    tables = [actions, unexplained, *_beyond_the_past(dataset, steps, episodes)]
    distances = (np.linalg.norm(table[queries] - table[nearest], axis=1) for table in tables)
    near = min(distances, key=np.linalg.norm)
    return Variation(near, np.linalg.norm(actions[queries] - actions[others], axis=1), False)


def _beyond_the_past(dataset: Dataset, steps: np.ndarray, episodes: np.ndarray) -> list[np.ndarray]:
    """What the last steps leave open about each action. An integrator follows from them exactly."""
    has_past = steps - dataset.starts[episodes] >= _PAST
    back = np.arange(_PAST + 1) * has_past[:, None]
    seen = dataset.observations[(steps + episodes)[:, None] - back]
    taken = dataset.actions[steps[:, None] - back][..., :_MOST_FEATURES]
    inputs = standardized(np.hstack([a.reshape(len(steps), -1) for a in (seen, taken[:, 1:])]))
    # A saturated controller follows no linear rule, so those rows are not fitted.
    is_inside = (taken > taken.min(axis=(0, 1))) & (taken < taken.max(axis=(0, 1)))
    is_free = has_past & is_inside.all(axis=(1, 2))
    if is_free.sum() < 10 * inputs.shape[1] or has_past.mean() < 0.8:
        return []
    inputs, actions = np.column_stack([inputs, np.ones(len(steps))]), standardized(taken[:, 0])
    fitted = inputs @ np.linalg.lstsq(inputs[is_free], actions[is_free])[0]
    return [(actions - fitted.clip(actions.min(axis=0), actions.max(axis=0))) * has_past[:, None]]


def standardized(table: np.ndarray) -> np.ndarray:
    centred = table - table.mean(axis=0, dtype=np.float64)
    spread = centred.std(axis=0)
    return centred / np.where(spread > 0, spread, 1)

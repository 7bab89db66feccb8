"""Where a policy's actions differ from the logged ones, and on which inputs that depends."""

import dataclasses

import numpy as np

from tf_offrl.core.layouts import ActionLayout, ObservationLayout

_N_BINS, _MOST_ACTIONS = 10, 12


@dataclasses.dataclass(frozen=True)
class Dependence:
    """Mean actions, [bins, actions], in bins of one input that hold equal numbers of rows."""

    name: str
    explained: float  # The share of the differences' variance that the bins account for.
    centres: np.ndarray
    logged: np.ndarray
    chosen: np.ndarray


@dataclasses.dataclass(frozen=True)
class Sample:
    """Steps with both actions. Observations are in the user's units, and actions in the agent's."""

    observations: np.ndarray
    names: list[str]
    logged: np.ndarray
    chosen: np.ndarray
    layout: ActionLayout


@dataclasses.dataclass(frozen=True)
class Differences:
    """An action is a coordinate, or the share of a choice. Both lists have the largest first."""

    discrete: bool
    actions: list[str]
    logged: np.ndarray
    chosen: np.ndarray
    distance: np.ndarray  # The mean absolute difference of a row.
    changed: float  # The share of rows with another choice, or a move of a tenth of the range.
    inputs: list[Dependence]
    sample: Sample


def compare(
    observations: np.ndarray,
    logged: np.ndarray,
    chosen: np.ndarray,
    seen: ObservationLayout,
    layout: ActionLayout,
) -> Differences:
    """Flat observations in the user's units, and actions in the agent's."""
    if layout.discrete:
        names = [*map(layout.name_of, range(layout.size))]
        moved = np.subtract(
            *(np.bincount(each, minlength=layout.size) for each in (chosen, logged))
        )
        shown = np.argsort(-abs(moved), kind="stable")[:_MOST_ACTIONS]
        before, after = ((each[:, None] == shown).astype(float) for each in (logged, chosen))
        gaps = after - before
    else:
        names = names_or(layout.names, "action", layout.size)
        shown = np.argsort(-abs(chosen - logged).mean(axis=0), kind="stable")[:_MOST_ACTIONS]
        before, after = (
            (layout.centre + layout.half_width * a)[:, shown] for a in (logged, chosen)
        )
        gaps = (chosen - logged)[:, shown]
    observed = names_or(seen.names, "observation", seen.size)
    inputs = [
        dependence(name, column, before, after, gaps)
        for name, column in zip(observed, observations.T, strict=True)
    ]
    return Differences(
        layout.discrete,
        [names[index] for index in shown],
        before.mean(axis=0),
        after.mean(axis=0),
        abs(after - before).mean(axis=0),
        float(changed_rows(logged, chosen, layout).mean()),
        sorted(inputs, key=lambda each: -each.explained),
        Sample(observations, observed, logged, chosen, layout),
    )


def changed_rows(logged: np.ndarray, chosen: np.ndarray, layout: ActionLayout) -> np.ndarray:
    return logged != chosen if layout.discrete else (abs(chosen - logged) > 0.2).any(axis=1)


def names_or(given: tuple[str, ...], stem: str, size: int) -> list[str]:
    return list(given) if len(given) == size else [f"{stem}[{index}]" for index in range(size)]


def dependence(
    name: str, column: np.ndarray, logged: np.ndarray, chosen: np.ndarray, gaps: np.ndarray
) -> Dependence:
    edges = np.unique(column)
    if len(edges) > _N_BINS:
        edges = np.quantile(column, np.arange(1, _N_BINS) / _N_BINS)
    bins = np.unique(np.searchsorted(edges, column), return_inverse=True)[1]
    shares = np.eye(bins.max() + 1)[bins].T / np.bincount(bins)[:, None]
    total = gaps.var(axis=0).sum()
    explained = (shares @ gaps)[bins].var(axis=0).sum() / total if total > 1e-12 else 0.0
    return Dependence(name, float(explained), shares @ column, shares @ logged, shares @ chosen)

"""What a policy does differently, in forms that an operator can check."""

import dataclasses
import math

import numpy as np

from tf_offrl.base.console import figure
from tf_offrl.core.layouts import ActionLayout
from tf_offrl.evaluation import differences, trees
from tf_offrl.evaluation.differences import Dependence, Sample
from tf_offrl.workflows.pages.charts import Chart, chart

_MOST_COLUMNS, _MOST_INPUTS, _MOST_LISTED = 2, 3, 8
_WORTH_DRAWING, _LEAST_ROWS = 0.1, 20


@dataclasses.dataclass(frozen=True)
class Column:
    """One column of the action, as [rows, 1] amounts or as a flag for each of `labels`."""

    name: str
    labels: list[str]
    logged: np.ndarray
    chosen: np.ndarray
    width: float

    @property
    def distance(self) -> float:
        return float(abs(self.chosen - self.logged).sum(axis=1).mean() / self.width)

    @property
    def most_moved(self) -> np.ndarray:
        """The choices in order of how often they differ, and among equals of how they grew."""
        gaps = self.chosen - self.logged
        return np.lexsort((-gaps.mean(axis=0), -abs(gaps).mean(axis=0).round(9)))

    def title(self, index: int) -> str:
        return f"share of {self.name} = {self.labels[index]}" if self.labels else self.name

    def text(self, value: float) -> str:
        return f"{value:.0%}" if self.labels else to_scale(value, self.width)

    def usual(self, rows: np.ndarray) -> str:
        means = rows.mean(axis=0)
        best = int(means.argmax())
        return f"{self.labels[best]} ({means[best]:.0%})" if self.labels else self.text(means[0])


@dataclasses.dataclass(frozen=True)
class Tree:
    """Each rule is its condition, the policy's action, the other's, and its share of the steps."""

    action: str
    fidelity: str
    rules: list[list[str]]


@dataclasses.dataclass(frozen=True)
class Behaviour:
    """`other` is what the policy is compared with."""

    other: str
    summary: str
    means: list[list[str]]
    curves: list[Chart]
    trees: list[Tree]


def describe(sample: Sample, other: str) -> Behaviour | None:
    if len(sample.observations) < _LEAST_ROWS:
        return None
    layout, columns = sample.layout, sorted(_columns(sample), key=lambda each: -each.distance)
    changed = differences.changed_rows(sample.logged, sample.chosen, layout).mean()
    how = "moves an action by over a tenth of its range"
    how = "makes another choice" if layout.discrete else how
    means = [
        [each.title(i), each.text(each.chosen[:, i].mean()), each.text(each.logged[:, i].mean())]
        for each in columns
        for i in each.most_moved[: 1 if len(each.labels) == 2 else _MOST_LISTED]
    ]
    shown = columns[:_MOST_COLUMNS]
    return Behaviour(
        other,
        f"Given the same readings as {other}, the policy {how} in {changed:.0%} of the steps.",
        means[:_MOST_LISTED],
        [curve for each in shown for curve in _curves(each, sample, other)],
        [_tree(each, sample) for each in shown],
    )


def to_scale(value: float, spread: float) -> str:
    """To about a hundredth of `spread`, so that 293.15 K keeps the digits that vary."""
    places = 2 - math.floor(math.log10(spread)) if 0 < spread < math.inf else 3
    return figure(round(float(value), places), digits=9)


def labels_of(layout: ActionLayout, index: int) -> dict[float, str]:
    """What each number of a mixed action's choice stands for. It is empty for an amount."""
    levels = layout.levels[index] if layout.levels else ()
    texts = layout.texts[index] if layout.texts else ()
    return dict(zip(levels, texts or [f"{level:g}" for level in levels], strict=True))


def _columns(sample: Sample) -> list[Column]:
    layout = sample.layout
    if layout.discrete:
        used = np.unique([sample.logged, sample.chosen])
        logged, chosen = (
            (a[:, None] == used).astype(float) for a in (sample.logged, sample.chosen)
        )
        name = " + ".join(layout.names) or "action"
        return [Column(name, list(map(layout.name_of, used)), logged, chosen, 2)]
    columns = []
    for index, name in enumerate(differences.names_or(layout.names, "action", layout.size)):
        width, labels = 2 * float(layout.half_width[index]), labels_of(layout, index)
        sides = [
            layout.centre[index] + width / 2 * each[:, index, None].astype(float)
            for each in (sample.logged, sample.chosen)
        ]
        if labels:
            sides = [np.eye(len(labels))[abs(side - list(labels)).argmin(axis=1)] for side in sides]
        logged, chosen = sides
        columns.append(Column(name, list(labels.values()), logged, chosen, 2 if labels else width))
    return columns


def _curves(column: Column, sample: Sample, other: str) -> list[Chart]:
    """Against the inputs that best explain the difference, or the policy's own action."""
    index = int(np.lexsort((-column.logged.var(axis=0), -column.chosen.var(axis=0).round(9)))[0])
    logged, chosen = column.logged[:, [index]], column.chosen[:, [index]]
    found: dict[str, tuple[float, Dependence]] = {}
    for name, values in zip(sample.names, sample.observations.T, strict=True):
        if np.ptp(values) > 0:
            both = (
                differences.dependence(name, values, logged, chosen, explained)
                for explained in (chosen - logged, chosen)
            )
            best = max(both, key=lambda each: each.explained)
            feature = name.partition("=")[0] if _is_flag(name, values) else name
            if best.explained > found.get(feature, (-1, None))[0]:
                found[feature] = best.explained, best
    ranked = [each for _, each in sorted(found.values(), key=lambda pair: -pair[0])]
    kept = ranked[:1] + [e for e in ranked[1:_MOST_INPUTS] if e.explained >= _WORTH_DRAWING]
    return [_curve(column, index, each, other) for each in kept]


def _curve(column: Column, index: int, found: Dependence, other: str) -> Chart:
    x, ours, theirs = found.centres, found.chosen[:, 0], found.logged[:, 0]
    is_flag = _is_flag(found.name, x.round(6))
    ends = (to_scale(end, float(np.ptp(x))) for end in x[[0, -1]])
    lead = (
        f"Where {found.name}" if is_flag else "As {} rises from {} to {}".format(found.name, *ends)
    )
    subject = f"the {column.title(index)}" if column.labels else column.name
    caption = (
        f"{lead}, {subject} {_direction(column, ours)} under the policy. For {other} it "
        f"{_direction(column, theirs)}."
    )
    return chart(
        column.title(index),
        found.name,
        x,
        {"other": theirs, "policy": ours},
        caption=caption,
        x_labels=("no", "yes") if is_flag else (),
        is_share=bool(column.labels),
    )


def _direction(column: Column, means: np.ndarray) -> str:
    span = np.ptp(means)
    if span < 0.04 * (1 if column.labels else column.width):
        return f"stays near {column.text(means.mean())}"
    first, last = column.text(means[0]), column.text(means[-1])
    if abs(means[-1] - means[0]) >= 0.6 * span:
        return f"{'rises' if means[-1] > means[0] else 'falls'} from {first} to {last}"
    turn = means[abs(means - means[[0, -1]].mean()).argmax()]
    return f"goes from {first} through {column.text(turn)} to {last}"


def _tree(column: Column, sample: Sample) -> Tree:
    leaves, fidelity = trees.fit(sample.observations, column.chosen, is_choice=bool(column.labels))
    rules = []
    for leaf in leaves:
        rows = leaf.holds(sample.observations)
        conditions = (_condition(sample, index, *ends) for index, ends in leaf.bounds.items())
        actions = (column.usual(side[rows]) for side in (column.chosen, column.logged))
        rules.append([" and ".join(conditions) or "always", *actions, f"{rows.mean():.0%}"])
    claim = (
        "make {:.0%} of the policy's choices"
        if column.labels
        else "explain {:.0%} of how it varies"
    )
    return Tree(column.name, claim.format(max(fidelity, 0)), rules)


def _condition(sample: Sample, index: int, low: float, high: float) -> str:
    name, above, at_most = sample.names[index], figure(low, digits=9), figure(high, digits=9)
    if _is_flag(name, sample.observations[:, index]):
        return name.replace("=", " is " if high == math.inf else " is not ", 1)
    if high == math.inf:
        return f"{name} > {above}"
    return f"{name} ≤ {at_most}" if low == -math.inf else f"{above} < {name} ≤ {at_most}"


def _is_flag(name: str, values: np.ndarray) -> bool:
    """Whether it is one category of a column, as in mode=night."""
    return "=" in name and bool(np.isin(values, (0, 1)).all())

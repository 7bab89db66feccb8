"""A report as one file that needs no other: the decision, what changes, and the evidence."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from tf_offrl.base import files, pictures
from tf_offrl.base.console import counted, figure
from tf_offrl.base.errors import listed
from tf_offrl.core.layouts import ActionLayout
from tf_offrl.data.dataset import Dataset
from tf_offrl.workflows.pages.behaviour import labels_of

_LIMIT_WORDS = {
    "held": "held",
    "estimated": "kept, by a model's estimate",
    "broken": "broken",
    "cannot_tell": "cannot tell",
}


@dataclasses.dataclass(frozen=True)
class Gain:
    """Over `other`, which earns `baseline`. `per` says what both are counted over."""

    mean: float
    low: float
    high: float
    baseline: float | None = None
    per: str = ""
    other: str = ""

    @property
    def ends(self) -> list[float]:
        """The mean and its interval, without digits far finer than the interval is wide."""
        width = self.high - self.low
        places = 2 - math.floor(math.log10(width)) if 0 < width < math.inf else 12
        return [round(value, places) for value in (self.mean, self.low, self.high)]

    @property
    def shares(self) -> list[str]:
        """Of the baseline's size, unless that is too near 0 for a share to mean anything."""
        if not self.baseline or max(abs(self.mean) / 20, (self.high - self.low) / 4) > abs(
            self.baseline
        ):
            return []
        return [
            f"{figure(100 * x / abs(self.baseline), signed=True, digits=2)}%" for x in self.ends
        ]


def write(path: Path, template: str, **content: Any) -> None:
    """`template` extends page.html, and lies in the package `workflows`."""
    pictures.require_replaceable(path)
    loader = jinja2.FileSystemLoader(Path(__file__).parents[1])
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"figure": figure, "signed": lambda value: figure(value, signed=True)}
    page = environment.get_template(template).render(signature=files.SIGNATURE, **content)
    files.write_text(path, page)


def limit_rows(rows: Sequence[Mapping[str, Any]], counted: str) -> list[dict[str, str]]:
    """Limits, and outcomes that are only reported. A `never` counts breaches among `counted`."""
    found = []
    for row in rows:
        name, verdict = row.get("limit") or f"mean {row['outcome']}", row.get("verdict", "")
        is_never = name.startswith("never ")
        estimate, low, high, logged = (
            ""
            if (x := row[key]) is None
            else f"{figure(100 * x, digits=2)}%"
            if is_never
            else figure(x)
            for key in ("estimate", "low", "high", "logged")
        )
        found.append(
            {
                "name": name,
                "verdict": verdict,
                "words": _LIMIT_WORDS.get(verdict, ""),
                "estimate": f"broken in {estimate} of {counted}" if is_never else estimate,
                "interval": f"{low} to {high}" if estimate else "",
                "logged": logged,
            }
        )
    return found


def reward_of(data: Dataset) -> str:
    """The formula, or the column's name."""
    if not data.reading:
        return "reward"
    return (
        data.reading.settings.reward_formula
        or [*data.reading.columns.get("reward", ()), "reward"][0]
    )


def facts(data: Dataset) -> list[str]:
    """How the log was read."""
    seen, actions = data.observation_layout, data.action_layout
    size = f"{data.n_transitions:,} steps in {counted(data.n_episodes, 'episode')}"
    if data.n_episodes in (1, data.n_transitions):
        size = (
            f"{data.n_transitions:,} {'steps in one run' if data.n_episodes == 1 else 'decisions'}"
        )
    folder = (
        f"{Path(data.source).parent}/" if data.source and Path(data.source).is_absolute() else ""
    )
    lines = [
        f"{data.source or 'Data from memory'}: {size}.",
        f"Observations: {listed(seen.names, 40) or seen.describe()}.",
        f"Actions: {_actions(actions)}.",
        f"Reward: {reward_of(data)}",
        *data.notes,
    ]
    return [line.replace(folder, "") if len(folder) > 2 else line for line in lines]


def _actions(layout: ActionLayout) -> str:
    if layout.discrete or len(layout.names) != layout.size or layout.size > 12:
        return ", ".join(filter(None, [listed(layout.names), layout.describe()]))
    ranges = (
        " or ".join(labels_of(layout, index).values()) or f"from {figure(low)} to {figure(high)}"
        for index, (low, high) in enumerate(zip(layout.low, layout.high, strict=True))
    )
    return "; ".join(f"{name}, {each}" for name, each in zip(layout.names, ranges, strict=True))

"""Candidates' estimated gains, with their intervals."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_offrl.plots.panels import panels


def draw_selection(path: Path, rows: Sequence[Mapping[str, Any]], baseline: str) -> None:
    """`rows` is best first. Each has `gain`, `gain_low`, `gain_high`, `label` and `set_aside`."""
    rows = rows[::-1]
    gains, low, high, aside = (
        np.array([row[key] for row in rows])
        for key in ("gain", "gain_low", "gain_high", "set_aside")
    )
    with panels(path, 1, size=(9, 1.4 + 0.24 * len(rows))) as (panel,):
        panel.axvline(0, color="black", linestyle="--", linewidth=1)
        panel.hlines(range(len(rows)), low, high)
        for mask, face in ((~aside, "C0"), (aside, "white")):
            panel.scatter(gains[mask], np.flatnonzero(mask), color=face, edgecolor="C0", zorder=3)
        panel.set_yticks(range(len(rows)), [row["label"][-60:] for row in rows])
        panel.set_ylim(-0.7, len(rows) - 0.3)
        hollow = "; a hollow one is set aside" if aside.any() else ""
        panel.set_xlabel(f"gain over {baseline[-60:]}, with its 95% interval{hollow}")

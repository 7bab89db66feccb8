"""Candidates' estimated values, beside the logging policy's."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_offrl.plots.panels import panels


def draw_selection(path: Path, rows: Sequence[Mapping[str, Any]], log: Mapping[str, Any]) -> None:
    """`rows` is best first. Each has `estimate`, `low`, `high`, `label` and `flagged`."""
    rows = rows[::-1]
    estimates, low, high, flagged = (
        np.array([row[key] for row in rows]) for key in ("estimate", "low", "high", "flagged")
    )
    with panels(path, 1, size=(9, 1.4 + 0.24 * len(rows))) as (panel,):
        panel.axvspan(log["low"], log["high"], color="grey", alpha=0.25)
        panel.axvline(log["estimate"], color="black", linestyle="--", label="the logging policy")
        panel.hlines(range(len(rows)), low, high)
        for mask, face, label in (
            (~flagged, "C0", "no warning"),
            (flagged, "white", "has a warning"),
        ):
            if mask.any():
                places = estimates[mask], np.flatnonzero(mask)
                panel.scatter(*places, color=face, edgecolor="C0", zorder=3, label=label)
        panel.set_yticks(range(len(rows)), [row["label"][-60:] for row in rows])
        panel.set_xlabel("estimated discounted value, with the members' range")
        panel.legend(loc="best")

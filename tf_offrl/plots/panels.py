"""The look that all our figures share."""

import contextlib
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure

from tf_offrl.base import pictures
from tf_offrl.base.files import SIGNATURE, replacing

_EAST_ASIAN_FONTS = {"Noto Sans CJK JP", "Microsoft YaHei", "Malgun Gothic", "Hiragino Sans"}
_STYLE: Any = {
    "font.family": ["sans-serif", *sorted(_EAST_ASIAN_FONTS & {*font_manager.get_font_names()})],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.titlesize": 10,
    "grid.alpha": 0.25,
    "font.size": 9,
    "legend.frameon": False,
    "text.parse_math": False,  # Names come from users, and a $ in one is just a $.
}
_QUICK_STYLE = {"axes.titley": 1.0, "axes.formatter.limits": (-4, 6)}


@contextlib.contextmanager
def panels(
    path: Path,
    n: int,
    *,
    columns: int = 4,
    size: tuple[float, float] = (3.6, 2.6),
    title: str = "",
    quick: bool = False,
) -> Iterator[list[Any]]:
    """Yields `n` axes, and saves them to `path` afterwards.

    `quick` leaves fixed room for a title, numbers and an x label: measuring them is slow.
    """
    pictures.require_replaceable(path)
    columns = min(n, columns)
    rows = math.ceil(n / columns)
    with matplotlib.rc_context(_STYLE | (_QUICK_STYLE if quick else {})):
        figure = Figure(figsize=(size[0] * columns, size[1] * rows))
        if quick:
            _leave_room(figure, rows, columns)
        else:
            figure.set_layout_engine("constrained")
        yield [figure.add_subplot(rows, columns, index + 1) for index in range(n)]
        if title:
            figure.suptitle(title)
        with replacing(path) as scratch, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            kind = path.suffix.lower().lstrip(".")
            metadata = {"Software" if kind == "png" else "Creator": SIGNATURE}
            figure.savefig(scratch, format=kind, dpi=110, metadata=metadata)


def _leave_room(figure: Figure, rows: int, columns: int) -> None:
    left, right, bottom, top = 0.2, 0.04, 0.19, 0.12  # As shares of one panel's cell.
    figure.subplots_adjust(
        left=left / columns,
        right=1 - right / columns,
        bottom=bottom / rows,
        top=1 - top / rows,
        wspace=(left + right) / (1 - left - right),
        hspace=(bottom + top) / (1 - bottom - top),
    )


def histogram(panel: Any, values: np.ndarray, bins: int = 40) -> None:
    """Values that differ only by rounding leave no room for bins, and are drawn as one value."""
    finite = values[np.isfinite(values)].astype(np.float64)
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
    size = max(abs(low), abs(high))
    margin = max(0.5, 1e-6 * size) if high - low <= max(1e-12 * size, 1e-280) else 0
    panel.hist(finite, bins=bins + bool(margin), range=(low - margin, high + margin))

"""The look that all our figures share."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from tf_offrl.base.files import replacing

_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 10,
    "grid.alpha": 0.25,
    "font.size": 9,
    "legend.frameon": False,
    "text.parse_math": False,  # Names come from users, and a $ in one is just a $.
}


@contextlib.contextmanager
def panels(
    path: Path, n: int, *, columns: int = 4, size: tuple[float, float] = (3.6, 2.6), title: str = ""
) -> Iterator[list[Any]]:
    """Yields `n` axes, and saves them to `path` afterwards."""
    columns = min(n, columns)
    rows = math.ceil(n / columns)
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
        yield [figure.add_subplot(rows, columns, index + 1) for index in range(n)]
        if title:
            figure.suptitle(title)
        with replacing(path) as scratch:
            figure.savefig(scratch, dpi=110)

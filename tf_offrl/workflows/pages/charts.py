"""The geometry of a page's charts. The browser draws them, so names may be in any script."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.ticker import MaxNLocator

from tf_offrl.base.console import figure

_WIDTH, _HEIGHT, _MOST_POINTS = 340, 190, 400


@dataclasses.dataclass(frozen=True)
class Chart:
    """Everything is in the picture's coordinates. `lines` has the points of each style."""

    title: str
    x_title: str
    caption: str
    left: float
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: dict[str, str]
    band: str
    zero: float | None


def chart(
    title: str,
    x_title: str,
    x: np.ndarray,
    lines: Mapping[str, np.ndarray],
    *,
    caption: str = "",
    band: tuple[np.ndarray, np.ndarray] | None = None,
    y_range: Sequence[float] = (),
    x_labels: Sequence[str] = (),
    y_labels: Mapping[float, str] | None = None,
    is_share: bool = False,
) -> Chart:
    """A line may be shorter than `x`. With a `band`, zero is marked."""
    y_ticks = _ticks(np.concatenate([y_range] if len(y_range) else list(lines.values())))
    x_ticks = np.array(x) if x_labels else _ticks(x, whole=bool((x == np.round(x)).all()))
    y_texts = [f"{figure(100 * y)}%" if is_share else figure(y, digits=9) for y in y_ticks]
    if y_labels:
        y_ticks, y_texts = np.array(list(y_labels)), [text[:12] for text in y_labels.values()]
    left = 10 + 6.5 * max(map(len, y_texts))
    kept = np.unique(np.linspace(0, len(x) - 1, _MOST_POINTS).round().astype(int))

    def across(values: np.ndarray) -> np.ndarray:
        return np.interp(values, x_ticks[[0, -1]], [left, _WIDTH - 22]).round(1)

    def up(values: np.ndarray) -> np.ndarray:
        return np.interp(values, y_ticks[[0, -1]], [_HEIGHT - 22, 8]).round(1)

    def points(y: np.ndarray) -> list[str]:
        rows = kept[kept < len(y)]
        rows = rows[np.isfinite(y[rows])]
        return [f"{a:g},{b:g}" for a, b in zip(across(x[rows]), up(y[rows]), strict=True)]

    x_texts = x_labels or [figure(value, digits=9) for value in x_ticks]
    return Chart(
        title,
        x_title,
        caption,
        left,
        list(zip(across(x_ticks).tolist(), x_texts, strict=True)),
        list(zip(up(y_ticks).tolist(), y_texts, strict=True)),
        {style: " ".join(points(y)) for style, y in lines.items()},
        " ".join([*points(band[0]), *points(band[1])[::-1]]) if band else "",
        float(up(np.zeros(1))[0]) if band else None,
    )


def _ticks(values: np.ndarray, *, whole: bool = False) -> np.ndarray:
    finite = np.asarray(values, float)[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 1.0)
    if high - low <= 1e-6 * abs(high):
        low, high = low - 1, high + 1
    ticks = np.array(MaxNLocator(4, steps=[1, 2, 5, 10], integer=whole).tick_values(low, high))
    step = ticks[1] - ticks[0]
    ticks = ticks[(ticks > low - 0.999 * step) & (ticks < high + 0.999 * step)]
    return np.where(abs(ticks) < 1e-6 * step, 0, ticks)

"""Finding wild values: fault codes and garbled readings, which would set a scale or a bound.

What gives one away is a gap. An honest heavy tail, such as spending, thins out gradually.
"""

from typing import Any

import numpy as np

from tf_offrl.data import arrays
from tf_offrl.data.reading.series import Series

# What devices and databases write for "no reading", apart from the sign.
_CODES = (
    *(10.0**n - 1 for n in range(3, 8)),
    *(999.9, 999.99, 9999.9, 9999.99, 3276.7, 3276.8, 6553.5, 32767, 32768, 65535),
    *(2.0**31, 2.0**32),
)
# A group is wild if it lies this many times further out than the rest, and is at most this share.
_CODE_GAP, _CODE_SHARE = 4, 0.45
_RARE_GAP, _RARE_SHARE, _FEW = 15, 0.005, 3
_VAST_GAP, _VAST_SHARE = 1e5, 0.2
_REWARD_GAP = 200  # Rewards are often designed with a rare large bonus or penalty.
_SAMPLE, _WIDEST = 2000, 2000
_TAIL, _UNLIKELY = 30, 15  # An honest tail makes such a gap about once in e^15 columns.


def rows_of(series: Series, role: str, is_used: np.ndarray) -> np.ndarray:
    """The rows that hold a wild value in any of the series' numbers."""
    if series.is_text or series.values.dtype.itemsize == 1 or series.width > _WIDEST:
        return np.zeros(0, int)
    is_used, stride, kept = is_used & ~series.absent, 1 + len(is_used) // _SAMPLE, []
    for block in arrays.blocks(len(is_used), series.width):
        values = series.block(block)
        if len(values := values if is_used[block].all() else values[is_used[block]]):
            kept += [values[::stride], *([values.min(0), values.max(0)] if stride > 1 else ())]
    if not kept:
        return np.zeros(0, int)
    # Only a column whose sample and extremes show a gap is worth reading whole.
    sample = np.vstack(kept).astype(float)
    centres = np.median(sample, axis=0)
    ranked = np.sort(np.abs(sample - centres), axis=0)[len(sample) // 2 :]
    has_gap = (ranked[1:] > np.maximum(_CODE_GAP * ranked[:-1], 0.9 * abs(centres))).any(axis=0)
    found, used = [np.zeros(0, int)], np.flatnonzero(is_used)
    for column in np.flatnonzero(has_gap):
        blocks = arrays.blocks(len(is_used), series.width)
        values = np.concatenate([series.block(block)[:, column] for block in blocks])[used]
        found.append(used[_find(values, centres[column], role)])
    return np.unique(np.concatenate(found))


def _find(values: np.ndarray, centre: float, role: str) -> np.ndarray:
    """A wild value is also of another size than the usual ones, unlike a set point's small step."""
    if _are_codes(centre) and centre != 999:  # A sensor that was out for most of the log.
        if (_CODE_GAP * abs(values[values != centre].astype(float)) < abs(centre)).all():
            return np.flatnonzero(values == centre)
    distances = np.abs(values.astype(float) - centre)
    ranked = -np.sort(-distances[distances > 0])  # The furthest first.
    gaps = ranked / np.append(ranked[1:], np.inf)
    gaps[-1] = np.inf  # Nothing but the centre lies within the last.
    for last in np.flatnonzero(gaps[: int(_CODE_SHARE * len(values))] > _CODE_GAP)[::-1]:
        rows = np.flatnonzero(distances >= ranked[last])
        is_far, rest = ranked[last] > 0.9 * abs(centre), ranked[last + 1 :]
        if is_far and _is_wild(values[rows], gaps[last], rest, centre, len(values), role):
            return rows
    return np.zeros(0, int)


def _are_codes(values: Any) -> bool:
    return bool(np.isin(np.abs(np.float32(values)), np.array(_CODES, np.float32)).all())


def _is_wild(
    group: np.ndarray, gap: float, rest: np.ndarray, centre: float, n_rows: int, role: str
) -> bool:
    """`rest` has the other values' distances from the centre, the furthest first."""
    kinds, is_graded = np.unique(group).astype(float), len(np.unique(rest)) >= _TAIL
    if _are_codes(group):  # Among a few prices, 999 is one more.
        is_price = kinds.tolist() == [999] and (role == "reward" or gap < _RARE_GAP)
        return is_graded or not is_price
    if not len(rest):  # A column that is otherwise constant has no scale to go by.
        return bool(abs(kinds).min() > 1e30)
    if role == "action" and not is_graded and (rest == (2 * rest).round() / 2).all():
        return False  # A few whole numbers are choices, whose sizes mean nothing.
    # Hill's estimate: in a power-law tail, the k-th gap's logarithm has a mean of this over k.
    tail = np.log(rest[: _TAIL + 1])
    heaviness = np.mean(tail[:-1] - tail[-1]) if len(tail) > 1 else 0
    if len(group) * np.log(gap) < _UNLIKELY * heaviness:
        return False
    # What lies among the rounding errors of 0 is 0, as a force is between contacts.
    if len(kinds) > _FEW and abs(centre) < rest[0] < 1e-3 and abs(kinds).max() < _VAST_GAP:
        return False
    if gap > _VAST_GAP and len(group) <= max(_FEW, _VAST_SHARE * n_rows):
        return True
    if role == "reward":  # A round bonus may come on top of the usual reward.
        is_round = (abs(v - float(f"{v:.2g}")) <= abs(centre) + rest[0] for v in kinds)
        if gap < _REWARD_GAP or all(is_round):
            return False
    elif len(kinds) == 1 and is_graded and abs(kinds[0]) > 50 and gap > _RARE_GAP:
        return True  # One value, far from readings that vary, is a device's own code.
    has_a_scale = len(rest) >= _TAIL or gap > _REWARD_GAP
    return bool(gap > _RARE_GAP and has_a_scale and len(group) <= max(_FEW, _RARE_SHARE * n_rows))

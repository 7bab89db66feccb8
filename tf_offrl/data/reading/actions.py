"""What the actions are: amounts, choices or switches, with their bounds or their values."""

import dataclasses
import math
import re
from typing import Any

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.core.features import category
from tf_offrl.core.layouts import MOST_CHOICES, ActionLayout, require_few_choices
from tf_offrl.data import arrays, cache
from tf_offrl.data.columns import CONTINUOUS, DISCRETE, WHOLE
from tf_offrl.data.reading import mixed
from tf_offrl.data.reading.log import Log
from tf_offrl.data.reading.observations import warn_of_spellings
from tf_offrl.data.reading.series import Series, distinct

_RLLIB_OUTPUTS = ("action_dist_inputs", "action_logp")


@dataclasses.dataclass
class Actions:
    """A row each: floats for amounts, integers for choices, or labels.

    `layout` is None until the values, a space or a mask have shown it.
    """

    values: Any
    layout: ActionLayout | None = None


def read(log: Log) -> Actions:
    columns, stated = log.parts["action"], log.stated.action_layout
    if any(series.absent[log.final].any() for series in columns):
        # Such a row's action is never used, but must be of the right kind.
        rows = np.where(log.final, log.final.argmin(), np.arange(len(log)))
        columns = [series.taken(rows) for series in columns]
    has_text, values = any(series.is_text for series in columns), columns[0].values
    if len(columns) > 1 and not has_text:
        values = np.hstack([series.rows for series in columns])
    if stated and not (log.settings.action_type or has_text):
        return Actions(values, stated)
    action_type, kinds = _types(log, columns, values, has_text=has_text)
    log.decide(action_type=action_type, action_kinds=kinds)
    if kinds:
        return Actions(*mixed.read(log, columns, kinds))
    if has_text:
        return Actions(_labels(log, columns))
    if action_type == CONTINUOUS:
        return Actions(values, _unbounded(values.shape[1:] or (1,)))
    return _as_choices(log, values[()])


def _types(
    log: Log, columns: list[Series], values: Any, *, has_text: bool
) -> tuple[str, tuple[str, ...]]:
    """The action's type, and if it is mixed, the type of each of its numbers."""
    given, earlier = log.settings.action_type, log.reading
    if earlier.action_kinds and len(earlier.action_kinds) == len(mixed.names(columns)):
        if given == log.request.earlier.settings.action_type:
            return CONTINUOUS, earlier.action_kinds
    if isinstance(given, dict) or given == WHOLE:
        kinds = mixed.given_kinds(log, columns)
        are_codes = len(kinds) == 1 or all(s.is_text or _are_whole(s.values) for s in columns)
        if set(kinds) == {DISCRETE} and are_codes:
            return DISCRETE, ()
        return CONTINUOUS, () if set(kinds) == {CONTINUOUS} else kinds
    if known := given or earlier.action_type or log.stated.action_type:
        return DISCRETE if has_text else known, ()
    guess = DISCRETE if has_text else _guess_type(log, values)
    may_mix = (has_text and "action_mask" not in log.parts) or guess == CONTINUOUS
    if may_mix and (kinds := mixed.guessed_kinds(log, columns, has_text=has_text)):
        return CONTINUOUS, kinds
    return guess, ()


def of_steps(log: Log, actions: Actions, steps: np.ndarray, on_disk: bool) -> tuple[Any, Any]:
    """The stored actions and their layout."""
    values, layout = actions.values, actions.layout
    if values.dtype == object:
        labels, codes = distinct(values[steps])
        require_few_choices(len(labels), log.title)
        layout = ActionLayout(values=tuple(range(len(labels))), labels=tuple(sorted(labels)))
        return arrays.aligned(np.argsort(np.argsort(labels))[codes], np.int32), layout
    width, expected = math.prod(values.shape[1:]), math.prod(layout.shape) if layout else 1
    if width != expected:
        raise InputError(
            f"{log.title}: an action has {width} numbers, but the action space has {expected}."
        )
    if layout and not layout.discrete:
        amounts = cache.taken(values, steps, np.float32, on_disk).reshape(len(steps), width)
        layout = _unscale(log, amounts, layout)
        if layout.levels and not (known := layout.includes(amounts)).all():
            raise InputError(
                f"{log.place(steps[known.argmin()])}: the action "
                f"{amounts[known.argmin()].tolist()} is not among {layout.describe()}."
            )
        return amounts, bounded_by_data(layout, amounts)
    taken = values[()][steps]
    if layout is None:
        require_few_choices(len(seen := np.unique(taken)), log.title)
        layout = ActionLayout(values=tuple(map(int, seen)))
    if not (known := layout.includes(taken)).all():
        raise InputError(
            f"{log.place(steps[known.argmin()])}: the action "
            f"{np.squeeze(taken[known.argmin()]).tolist()} is not among the {layout.describe()}."
        )
    return arrays.aligned(layout.as_stored(taken), np.int32), layout


def names(log: Log) -> tuple[str, ...]:
    return mixed.names(log.parts["action"])


def bounded_by_data(layout: ActionLayout, actions: np.ndarray) -> ActionLayout:
    """Replaces infinite bounds by the extremes of the logged actions."""
    low = np.where(np.isfinite(layout.low), layout.low, actions.min(axis=0))
    high = np.where(np.isfinite(layout.high), layout.high, actions.max(axis=0))
    return layout.with_bounds(low, high)


def _unbounded(shape: tuple[int, ...]) -> ActionLayout:
    return ActionLayout(shape, (-math.inf,) * math.prod(shape), (math.inf,) * math.prod(shape))


def _are_whole(values: Any) -> bool:
    def are(rows: np.ndarray) -> bool:
        return bool((rows == np.round(rows)).all())

    return values.dtype.kind in "biu" or (are(values[:1000]) and are(values[()]))


def _guess_type(log: Log, values: Any) -> str:
    """An array's type says what it holds. Cells go by value, as spreadsheets save 1.0 as 1."""
    if not _are_whole(values):
        return "continuous"
    rows, (series, *_) = values[()].reshape(len(values), -1)[~log.final], log.parts["action"]
    if rows.shape[1] > 1:
        n_combinations = math.prod(len(np.unique(column)) for column in rows.T[:14])
        if "action_mask" not in log.parts and rows.shape[1] < 14 and n_combinations <= MOST_CHOICES:
            log.notes.append(
                f"The action is {rows.shape[1]} whole numbers, read as amounts. If they are "
                "switches, set TableColumns.action_type='discrete', and each combination is one "
                "choice."
            )
        return "discrete" if "action_mask" in log.parts else "continuous"
    seen = np.unique(rows)
    are_few = len(seen) <= mixed.MOST_GUESSED_CHOICES
    if series.name in log.typed and values.dtype.kind == "f":
        are_indices = seen[0] in (0, 1) and np.ptp(seen) == len(seen) - 1
        are_few &= bool(are_indices and 1 < len(seen) <= len(rows) / 3)
    is_integer = series.name in log.typed and values.dtype.kind != "f"
    is_id = re.search(r"(\b|_)id$|[a-z]Id$|ID$", series.name)
    has_extras = {"action_mask", "propensity", "log_propensity"} & set(log.parts)
    are_choices = are_few or is_integer or is_id or has_extras
    taken, other = ("choices", "continuous") if are_choices else ("amounts", "discrete")
    log.notes.append(
        f"The actions are {len(seen):,} different whole numbers, read as {taken}. Otherwise, set "
        f"TableColumns.action_type={other!r}."
    )
    return "discrete" if are_choices else "continuous"


def _as_choices(log: Log, values: np.ndarray) -> Actions:
    fits = _are_whole(values) and np.abs(values.astype(float)).max() < 2**31
    if values[0].size > 1:
        if not fits:
            raise InputError(f"{log.title}: a discrete action in several columns must be whole.")
        positions = map(np.unique, values[~log.final].reshape(-1, values[0].size).T)
        switches = [(0, 1) if np.isin(p, (0, 1)).all() else tuple(map(int, p)) for p in positions]
        layout = ActionLayout.of_switches(values.shape[1:], switches)
        return Actions(values.astype(np.int64), layout)
    if fits:
        return Actions(values.astype(np.int64).reshape(-1))
    seen, indices = np.unique(values.ravel(), return_inverse=True)
    require_few_choices(len(seen), log.title)
    labels = list(map(str, map(int, seen))) if _are_whole(seen) else [f"{v:g}" for v in seen]
    if len(set(labels)) < len(seen):
        labels = list(map(str, seen))
    return Actions(np.array(labels, object)[indices])


def _labels(log: Log, columns: list[Any]) -> np.ndarray:
    for series in columns:
        if series.is_text:
            warn_of_spellings(log, series, distinct(series.values)[0])
        elif not _are_whole(series.values):
            raise InputError(
                f'The action mixes labels with the amounts in "{series.name}", so it cannot be '
                "one choice. Set TableColumns.action_type by column, as in "
                f"{ {series.name: CONTINUOUS} }."
            )
    if len(columns) == 1:
        return columns[0].values
    log.notes.append("The action columns hold labels, so each logged combination is one choice.")
    cells = zip(*(series.rows.tolist() for series in columns), strict=True)
    return np.array([" + ".join(category(v) for c in row for v in c) for row in cells], object)


def _unscale(log: Log, amounts: np.ndarray, layout: ActionLayout) -> ActionLayout:
    """RLlib and Stable-Baselines3 store -1 and 1 for the bounds. It changes `amounts` in place."""
    are_scaled = log.settings.scaled_actions
    if are_scaled is None and log.allows("scaled_actions"):
        is_rllib = "eps_id" in log.names and "actions" in log.names
        # RLlib stores what its policy drew, before clipping it.
        is_drawn = is_rllib and any(name in log.names for name in _RLLIB_OUTPUTS)
        is_within = (is_rllib or log.stated.has_scaled_actions) and np.abs(amounts).max() <= 1
        are_scaled = is_drawn or is_within
    if not are_scaled:
        return layout
    if not (bounds := log.request.action_bounds or log.reading.action_bounds):
        raise InputError(
            f"{log.title}: its library stores actions scaled from -1 to 1, and not in the "
            "environment's units. Give the bounds with --env_name, or Experiment.action_low and "
            "action_high. If the actions are not scaled, set TableColumns.scaled_actions=False."
        )
    if not {len(bounds[0]), len(bounds[1])} <= {1, layout.size}:
        raise InputError(f"{log.title}: the bounds do not fit actions of {layout.size} numbers.")
    low, high = (np.broadcast_to(side, layout.size) for side in bounds)
    amounts[:] = (high + low) / 2 + (high - low) / 2 * amounts.clip(-1, 1)
    layout = dataclasses.replace(layout, levels=(), whole=()).with_bounds(low, high)
    log.decide(action_bounds=(layout.low, layout.high), action_kinds=())
    log.repaired(
        "scaled_actions", f"The actions were rescaled from -1 to 1 to {layout.describe()}."
    )
    return layout

"""The probability with which each logged action was taken."""

import re

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.core.features import as_numbers, loose
from tf_offrl.core.layouts import ActionLayout
from tf_offrl.data.reading.log import Log
from tf_offrl.data.reading.series import distinct

_PLAIN_NAME = re.compile(r"(action)?(log)?(prob|probability|(?<=log)p)s?")
_CLEAR = 5  # Standard errors.


def read(log: Log, taken: np.ndarray, layout: ActionLayout, steps: np.ndarray) -> np.ndarray | None:
    """For each of the `steps`. For amounts it is a density, which may pass 1."""
    role = "propensity" if "propensity" in log.parts else "log_propensity"
    if role not in log.parts:
        return _among_the_ignored(log, taken, layout, steps)
    (series,) = log.parts[role]
    rows = series.rows[steps] if role == "propensity" else np.exp(series.rows[steps])
    if series.width > 1:  # A list has the probability of each choice, counted from 0.
        if layout.labels or not layout.discrete or not np.isin(taken, range(series.width)).all():
            log.notes.append(f'The lists in "{series.name}" do not fit the actions.')
            log.forget(role)
            return None
        rows = np.take_along_axis(rows, taken[:, None], axis=1)
    if "scaled_actions" in (log.reading.repairs or ()):
        rows = rows / layout.half_width.prod()
    values, most = rows[:, 0], 1 + 1e-5 if layout.discrete else np.finfo("f4").max
    if len(wrong := np.flatnonzero(~((values > 0) & (values <= most)))):
        raise InputError(
            f"{log.place(steps[wrong[0]])}: the propensity {values[wrong[0]]:g} is not the "
            "probability of an action that was taken, which is above 0 and at most 1. Fix it, or "
            f"set TableColumns.{role}='' to do without."
        )
    return values


def _among_the_ignored(
    log: Log, taken: np.ndarray, layout: ActionLayout, steps: np.ndarray
) -> np.ndarray | None:
    """A probability may be that of rain. If it is the action's, 1 / p has a mean of 1 for each.

    A plain name is believed unless that mean is clearly higher, since a choice that is not always
    on offer lowers it.
    """
    is_open = log.settings.propensity is None and log.settings.log_propensity is None
    if not is_open or log.request.to_act_on or not log.allows("propensity"):
        return None
    for series in log.parts["ignored"]:
        if not re.search("prob|propens|logp", name := loose(series.name)):
            continue
        texts, codes = distinct(series.values[steps])
        values = as_numbers(texts)[codes]
        role = "log_propensity" if "log" in name and (values <= 0).all() else "propensity"
        values = np.exp(values) if role == "log_propensity" else values
        if not layout.discrete or not ((values > 0) & (values <= 1 + 1e-5)).all():
            if name in ("probability", "prob") and not layout.discrete and (values > 0).all():
                raise InputError(
                    f'{log.title}: the column "{series.name}" may be the density of the action. If '
                    "so, name it in TableColumns.propensity, and otherwise set that to ''."
                )
            continue
        choice, n = np.searchsorted(layout.values, taken), len(taken)
        means = np.bincount(choice, 1 / values) / n
        errors = np.sqrt(np.maximum(np.bincount(choice, values**-2.0) / n, 1) / n)
        is_possible = (means < 1 + _CLEAR * errors).all()
        is_whole = abs(means.mean() - 1) < min(_CLEAR * np.linalg.norm(errors) / len(means), 0.2)
        if is_possible and (is_whole or _PLAIN_NAME.fullmatch(name)):
            log.decide(columns={**log.reading.columns, role: (series.name,)})
            return values
    return None

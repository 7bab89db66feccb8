"""Step columns beside the transitions: which actions were allowed, and how likely each was."""

from collections.abc import Callable, Mapping

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.core.layouts import ActionLayout

MASKS = ("action_mask", "next_action_mask")


def as_mask(values: np.ndarray, locate: Callable[[int], str]) -> np.ndarray:
    rows = values.reshape(len(values), -1)
    strange = np.flatnonzero(~np.isin(rows, (0, 1)).all(axis=1))
    if len(strange):
        raise InputError(f"{locate(int(strange[0]))}: an action mask may hold only 0 and 1.")
    return rows == 1


def check(
    extras: Mapping[str, np.ndarray],
    actions: np.ndarray,
    layout: ActionLayout,
    ends_task: np.ndarray,
    locate: Callable[[int], str],
) -> None:
    """`ends_task` lists the terminating steps, after which no action need be allowed."""
    if "action_mask" in extras:
        remedy = "Fix it, or set TableColumns.action_mask='' to train without masks."
        allowed, following = (extras[name] for name in MASKS)
        if not layout.discrete or {allowed.shape[1], following.shape[1]} != {layout.size}:
            raise InputError(
                f"{locate(0)}: the action mask has {allowed.shape[1]} entries, but needs one for "
                f"each choice, and the actions are {layout.describe()}. {remedy}"
            )
        taken = np.searchsorted(layout.values, actions)
        forbidden = np.flatnonzero(~allowed[np.arange(len(taken)), taken])
        if len(forbidden):
            name = (layout.labels or layout.values)[taken[forbidden[0]]]
            raise InputError(
                f"{locate(int(forbidden[0]))}: the action {name} was taken, but its own action "
                f"mask forbids it (rows like this: {len(forbidden):,}). {remedy}"
            )
        stuck = np.setdiff1d(np.flatnonzero(~following.any(axis=1)), ends_task)
        if len(stuck):
            raise InputError(
                f"{locate(int(stuck[0]))}: the action mask that follows allows nothing, although "
                f"the episode has not terminated. {remedy}"
            )
    if "propensity" in extras:
        # For amounts it is a density, which may pass 1.
        values, most = extras["propensity"], 1 + 1e-5 if layout.discrete else np.finfo("f4").max
        wrong = np.flatnonzero(~((values > 0) & (values <= most)))
        if len(wrong):
            raise InputError(
                f"{locate(int(wrong[0]))}: the propensity {values[wrong[0]]:g} is not the "
                "probability of an action that was taken, which is above 0 and at most 1. Fix it, "
                "or set TableColumns.propensity='' to do without."
            )


def with_masks_moved(
    extras: Mapping[str, np.ndarray], positions: np.ndarray, n_choices: int
) -> dict[str, np.ndarray]:
    """The masks with each choice at its new position. Choices that they lacked are forbidden."""
    moved = dict(extras)
    for name in set(MASKS) & set(extras):
        moved[name] = np.zeros((len(extras[name]), n_choices), bool)
        moved[name][:, positions] = extras[name]
    return moved

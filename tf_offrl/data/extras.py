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
            name = layout.name_of(taken[forbidden[0]])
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


def from_infos(
    infos: Mapping[str, np.ndarray], n_steps: int, layout: ActionLayout, place: str
) -> dict[str, np.ndarray]:
    """One episode's extras. Infos have a row for the reset, if any, and then one for each step."""
    for name, values in infos.items():
        is_single = name != "propensity" or values.size == len(values)
        if len(values) - n_steps not in (0, 1) or values.dtype.kind not in "biuf" or not is_single:
            raise InputError(
                f"{place}: its {name} is {values.dtype} of shape {values.shape}, which does not "
                f"fit {n_steps:,} steps. Set TableColumns.{name}='' to do without."
            )
    columns = {}
    if "action_mask" in infos:
        allowed = as_mask(infos["action_mask"], lambda step: f"{place}, step {step}")
        if allowed.shape[1] != layout.size:
            allowed = _combined(allowed, layout, place)
        allowed = np.concatenate([allowed, np.ones_like(allowed[:1])])
        columns = {"action_mask": allowed[:n_steps], "next_action_mask": allowed[1 : n_steps + 1]}
    if "propensity" in infos:
        values = infos["propensity"].astype(np.float32).reshape(-1)
        # Either end may be the filler. In doubt it is the reset's, as Minari records it.
        ends_in_filler = values[0] > 0 and not values[-1] > 0
        columns["propensity"] = values[:n_steps] if ends_in_filler else values[-n_steps:]
    return columns


def to_infos(extras: Mapping[str, np.ndarray], steps: slice) -> dict[str, np.ndarray]:
    infos = {}
    if "action_mask" in extras:
        allowed, following = (extras[name][steps] for name in MASKS)
        infos["action_mask"] = np.concatenate([allowed, following[-1:]]).astype(np.int8)
    if "propensity" in extras:
        infos["propensity"] = np.insert(extras["propensity"][steps], 0, 0)
    return infos


def _combined(allowed: np.ndarray, layout: ActionLayout, place: str) -> np.ndarray:
    """From a flag for each position of each switch, to one for each combination."""
    sizes = list(map(len, layout.switches))
    if allowed.shape[1] != sum(sizes):
        raise InputError(
            f"{place}: the action mask has {allowed.shape[1]} entries, but there are "
            f"{layout.describe()}. Set TableColumns.action_mask='' to train without masks."
        )
    positions = np.indices(sizes).reshape(len(sizes), -1) + (np.cumsum(sizes) - sizes)[:, None]
    return np.logical_and.reduce([allowed[:, columns] for columns in positions])


def with_masks_moved(
    extras: Mapping[str, np.ndarray], positions: np.ndarray, n_choices: int
) -> dict[str, np.ndarray]:
    """The masks with each choice at its new position. Choices that they lacked are forbidden."""
    moved = dict(extras)
    for name in set(MASKS) & set(extras):
        moved[name] = np.zeros((len(extras[name]), n_choices), bool)
        moved[name][:, positions] = extras[name]
    return moved

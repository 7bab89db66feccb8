"""Masks, propensities, times and costs, which Minari keeps among an episode's infos."""

from collections.abc import Mapping

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.core.layouts import ActionLayout
from tf_offrl.data.dataset import MASKS, Dataset

TIME = "tf_offrl_time"
OTHER = "infos/"  # Begins the name of one that a limit reads, such as a cost.


def as_rows(
    infos: Mapping[str, np.ndarray], n_steps: int, layout: ActionLayout | None, place: str
) -> dict[str, np.ndarray]:
    """A row for each observation. Infos have one for the reset, if any, and one for each step."""
    rows = {}
    for role, values in infos.items():
        is_single = role == "action_mask" or values.size == len(values)
        if len(values) - n_steps not in (0, 1) or values.dtype.kind not in "biuf" or not is_single:
            raise InputError(
                f"{place}: its {role} is {values.dtype} of shape {values.shape}, which does not "
                f"fit {n_steps:,} steps.{remedy(role)}"
            )
        values = values.reshape(len(values), -1) if role == "action_mask" else values.reshape(-1)
        # Either end may be the filler. In doubt it is the reset's, as Minari records it.
        has_last_filler = values[0] > 0 and not values[-1] > 0 if role == "propensity" else False
        if (role == "propensity" and not has_last_filler) or role.startswith(OTHER):
            values = values[-n_steps:]
        if role == "action_mask" and layout and values.shape[1] == sum(map(len, layout.switches)):
            values = values if values.shape[1] == layout.size else _combined(values == 1, layout)
        rows[role] = np.concatenate([values, np.ones_like(values[:1])])[: n_steps + 1]
    return rows


def remedy(role: str) -> str:
    return "" if role.startswith(OTHER) else f" Set TableColumns.{role}='' to do without."


def of_steps(dataset: Dataset, steps: slice) -> dict[str, np.ndarray]:
    infos = {}
    if "action_mask" in dataset.extras:
        allowed, following = (dataset.extras[name][steps] for name in MASKS)
        infos["action_mask"] = np.concatenate([allowed, following[-1:]]).astype(np.int8)
    if "propensity" in dataset.extras:
        infos["propensity"] = np.insert(dataset.extras["propensity"][steps], 0, 0)
    if dataset.times is not None:
        times = np.append(dataset.times[steps], dataset.times[steps][-1])
        infos[TIME] = times.astype(np.int64) if times.dtype.kind == "M" else times
    return infos


def _combined(allowed: np.ndarray, layout: ActionLayout) -> np.ndarray:
    """From a flag for each position of each switch, to one for each combination."""
    sizes = list(map(len, layout.switches))
    positions = np.indices(sizes).reshape(len(sizes), -1) + (np.cumsum(sizes) - sizes)[:, None]
    return np.logical_and.reduce([allowed[:, columns] for columns in positions])

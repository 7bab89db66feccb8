"""A user's own function from observations to actions, as a candidate."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tf_offrl.base.errors import InputError, suggestion
from tf_offrl.core.features import Encoding, as_numbers, column_names
from tf_offrl.core.layouts import ActionLayout
from tf_offrl.core.task import ACTION_MASK
from tf_offrl.evaluation.off_policy.candidates import Candidate


class NamedRows(np.ndarray):
    """An array of observations, whose columns can also be taken by a table's names."""

    table: Encoding | None = None

    def __getitem__(self, key: Any) -> Any:
        rows = np.asarray(self)
        if not isinstance(key, str) or self.table is None:
            return rows[key]
        start = 0
        for feature in self.table.features:
            block, start = rows[:, start : start + feature.size], start + feature.size
            if feature.name == key and feature.categories:
                return np.array(feature.categories)[block.argmax(axis=1)]
            if feature.name == key:
                return block.reshape(len(rows), *feature.shape)
        hint = suggestion(key, [feature.name for feature in self.table.features])
        raise InputError(f"The observations have no column {key!r}. {hint}")


class Rule(Candidate):
    """The function gets a batch in the user's units, and any masks if it asks for `action_mask`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self.label = (
            function,
            getattr(function, "__name__", type(function).__name__),
        )
        self._takes_masks = ACTION_MASK in inspect.signature(function).parameters

    def step(
        self, rows: np.ndarray, masks: np.ndarray | None, counter: int, state: Any = None
    ) -> tuple[np.ndarray, Any]:
        layout, actions = self.eval_set.log.observation_layout, self.eval_set.log.action_layout
        observations = layout.unflatten(self.eval_set.newest(rows).copy())
        if layout.table and getattr(observations, "ndim", 0) == 2:
            observations = observations.view(NamedRows)
            observations.table = layout.table
        mask = {ACTION_MASK: masks} if self._takes_masks and masks is not None else {}
        given = self._as_rows(self._function(observations, **mask), len(rows), actions)
        if actions.discrete:
            return self._as_choices(given, actions), None
        if actions.levels:
            given = self._as_mixed(given, actions)
        scaled = (given.astype(np.float32) - actions.centre) / actions.half_width
        return np.where(np.isfinite(scaled), scaled, np.float32("nan")), None

    def _as_rows(self, given: Any, n: int, layout: ActionLayout) -> np.ndarray:
        if layout.parts and isinstance(given, Mapping | tuple):
            blocks = [
                np.reshape(part.pick(given), (-1, math.prod(part.shape))) for part in layout.parts
            ]
            given = np.hstack([np.broadcast_to(block, (n, block.shape[1])) for block in blocks])
        elif isinstance(given, Mapping) or hasattr(given, "columns"):
            if not layout.names or not set(layout.names) <= set(column_names(given)):
                raise InputError(f"{self.label} must give the actions {list(layout.names)}.")
            columns = [
                np.asarray(given[name], object if layout.texts else None) for name in layout.names
            ]
            given = np.column_stack([c if c.ndim else np.full(n, c) for c in columns])
        given, width = np.asarray(given), int(np.prod(layout.shape))
        if given.ndim == 0:
            return np.full((n, width), given)
        if len(given) != n or given.size != n * width:
            raise InputError(
                f"{self.label} was given a batch of {n} observations, so it must give actions of "
                f"shape {(n, *layout.shape)}, not {given.shape}."
            )
        return given.reshape(n, width)

    def _as_mixed(self, given: np.ndarray, layout: ActionLayout) -> np.ndarray:
        """A choice of text may be given as its label, or as that label's index."""
        cells = given.astype(object)
        for index, labels in enumerate(layout.texts):
            places = {label: place for place, label in enumerate(labels)}
            cells[:, index] = [places.get(cell, cell) for cell in cells[:, index]]
        numbers = as_numbers(cells.ravel().tolist()).reshape(cells.shape)
        if not (known := layout.includes(numbers)).all():
            raise InputError(
                f"{self.label} chose {given[known.argmin()].tolist()!r}, but the actions are "
                f"{layout.describe()}."
            )
        return numbers

    def _as_choices(self, given: np.ndarray, layout: ActionLayout) -> np.ndarray:
        if given.dtype.kind in "OUS":
            known = np.isin(given[:, 0].astype(str), layout.labels)
        else:
            known = layout.includes(given)
        if not known.all():
            raise InputError(
                f"{self.label} chose {given[known.argmin()].squeeze().tolist()!r}, but the actions "
                f"are {layout.describe()}."
            )
        if given.dtype.kind in "OUS":
            order = np.argsort(layout.labels)
            places = np.searchsorted(layout.labels, given[:, 0].astype(str), sorter=order)
            return order[places].astype(np.int32)
        return np.searchsorted(layout.values, layout.as_stored(given)).astype(np.int32)

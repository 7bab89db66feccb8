"""Observations and actions that are stored under keys, as robots' logs are."""

from collections.abc import Mapping
from typing import Any

from tf_offrl.base.errors import InputError
from tf_offrl.data.formats.tables.columns import TableColumns
from tf_offrl.data.formats.tables.roles import Header, listed


def choose(
    arrays: Mapping[str, Any], role: str, settings: TableColumns, place: str, notes: list[str]
) -> list[str]:
    """The keys that the settings name, or else all that hold numbers."""
    header = Header(list(arrays), place)
    numeric = [key for key, array in arrays.items() if array.dtype.kind in "biuf"]
    given = [key for wanted in settings.given(role) for key in header.require(wanted, role)]
    keys = given or sorted(numeric)
    if not keys or not set(keys) <= set(numeric):
        raise InputError(f"{place}: the {role} must be numbers. These keys are: {listed(numeric)}.")
    if left_out := [key for key in arrays if key not in keys]:
        notes.append(f"Left out of the {role}{'' if given else ' as text'}: {listed(left_out)}.")
    if len(keys) > 1:
        notes.append(f"The {role} holds {listed(keys)}. TableColumns.{role} chooses among them.")
    return keys

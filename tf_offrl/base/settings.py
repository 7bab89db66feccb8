"""Frozen dataclasses whose fields are described, typed and range-checked."""

import dataclasses
import math
import numbers
import os
import types
import typing
from collections.abc import Sequence
from operator import ge, gt, le, lt
from typing import Any

from tf_offrl.base.errors import InputError, suggestion
from tf_offrl.base.keras_objects import Template, as_template

_TYPE_NAMES = {
    bool: "True or False",
    int: "a whole number",
    float: "a finite number",
    str: "text in quotes",
}
_COMPARISONS = {"at least": ge, "above": gt, "at most": le, "below": lt}


def setting(
    default: Any,
    description: str,
    *,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
    below: float | None = None,
    choices: Sequence[Any] | None = None,
    phase_length: bool = False,
) -> Any:
    """Declares a field. Limits apply to each entry of a tuple.

    A `phase_length` counts updates, and is scaled with the run's total length.
    """
    return dataclasses.field(
        default=default,
        metadata={
            "description": description,
            "limits": {"at least": at_least, "above": above, "at most": at_most, "below": below},
            "choices": choices,
            "phase_length": phase_length,
        },
    )


def with_default(parent: Any, name: str, default: Any) -> Any:
    """Declares an inherited field again, with only its default changed."""
    (field,) = (field for field in dataclasses.fields(parent) if field.name == name)
    return dataclasses.field(default=default, metadata=field.metadata)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Checks every field on construction. Override `check` for rules that join fields.

    A Keras object is kept as its `Template`.
    """

    def __post_init__(self) -> None:
        hints = typing.get_type_hints(type(self))
        for field in dataclasses.fields(self):
            name = f"{type(self).__name__}.{field.name}"
            value = as_template(name, getattr(self, field.name))
            if not isinstance(value, Template):
                value = _convert(name, value, hints[field.name])
                for entry in value if isinstance(value, tuple) else (value,):
                    if entry is not None:
                        _check_range(name, entry, field.metadata)
            object.__setattr__(self, field.name, value)
        self.check()

    def check(self) -> None:
        """Raises InputError if the fields contradict each other."""

    def values(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


def _convert(name: str, value: Any, hint: Any) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        if value is None and type(None) in arguments:
            return None
        options = [option for option in arguments if option not in (type(None), Any)]
        return _convert(name, value, options[0]) if len(options) == 1 else value
    if origin is tuple:
        entries = value if isinstance(value, list | tuple) else [value]
        return tuple(_convert(name, entry, arguments[0]) for entry in entries)
    if hint not in _TYPE_NAMES:
        return value
    if hint is str and isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if hint is bool and isinstance(value, bool):
        return value
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if is_number and math.isfinite(value):
        if hint is float or (hint is int and value == int(value)):
            return hint(value)
    raise InputError(f"{name} must be {_TYPE_NAMES[hint]}, not {value!r}.")


def _check_range(name: str, value: Any, metadata: typing.Mapping[str, Any]) -> None:
    choices = metadata.get("choices")
    if choices is not None and value not in choices:
        hint = suggestion(repr(value), map(repr, choices))
        raise InputError(f"{name} cannot be {value!r}. {hint}")
    for words, limit in metadata.get("limits", {}).items():
        if limit is not None and not _COMPARISONS[words](value, limit):
            raise InputError(f"{name} must be {words} {limit}, not {value!r}.")

"""How a table's named columns become the numbers of an observation."""

import collections
import dataclasses
import functools
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tf_offrl.base.errors import InputError

NO_CATEGORY = ["", "nan", "n/a", "#n/a", "<na>", "null"]
NO_NUMBER = [*NO_CATEGORY, "na", "none", "-"]
_FILLER = re.compile(r"unnamed\d+|index|")  # What frames call a column that has no name.


def category(value: Any) -> str:
    """One spelling for each value, so that 3, 3.0 and "3" agree. Empty if there is no value."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    text = unicodedata.normalize("NFKC", text).strip()
    if value is None or text.lower() in NO_CATEGORY:
        return ""
    if text.lower() in ("true", "false"):
        return text.lower()
    return re.sub(r"^(-?\d+)(?:(\.\d*[1-9])0*|\.0*)$", r"\1\2", text)


def as_numbers(values: Sequence[Any], decimal: str = ".") -> np.ndarray:
    """Cells of any type, read as a table's are. Those that are no numbers become NaN."""
    if all(isinstance(value, int | float) for value in values):
        return np.array(values, float)
    import pyarrow as pa  # A policy that is given numbers does without it.

    from tf_offrl.base import cells

    are_text = np.array([not isinstance(value, int | float) for value in values])
    texts = pa.array([str(v) for v, is_text in zip(values, are_text, strict=True) if is_text])
    numbers = cells.to_numbers(texts, cells.decimal_mark(texts)[0] or decimal)
    if are_text.all():
        return numbers
    found = np.where(are_text, np.nan, np.array(values, object)).astype(float)
    found[are_text] = numbers if numbers.ndim == 1 else np.nan
    return found


@dataclasses.dataclass(frozen=True)
class Feature:
    """One column. Each cell holds numbers of `shape`, or one of `categories`."""

    name: str
    shape: tuple[int, ...] = ()
    categories: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return len(self.categories) or math.prod(self.shape)

    @property
    def names(self) -> list[str]:
        """A name for each number that it becomes."""
        if self.categories:
            return [f"{self.name}={value}" for value in self.categories]
        return [f"{self.name}[{i}]" for i in range(self.size)] if self.size > 1 else [self.name]


@dataclasses.dataclass(frozen=True)
class Encoding:
    """Features side by side, with categories one-hot.

    `missing` lists the values that mean no reading, and with `hold` the last reading stands in.
    `fills` says what a blank means in single columns: a value, or "hold". `others` names the
    table's remaining columns, which may come along with an observation. If it is None, any may.
    """

    features: tuple[Feature, ...]
    missing: tuple[float | str, ...] = ()
    hold: bool = False
    others: tuple[str, ...] | None = dataclasses.field(default=None, compare=False)
    fills: tuple[tuple[str, float | str], ...] = ()
    decimal: str = dataclasses.field(default=".", compare=False)  # For a cell such as 1,234.

    @classmethod
    def of_names(cls, names: Sequence[str]) -> "Encoding":
        """For runs and datasets that stored only a name for each number."""
        widths = collections.Counter(re.sub(r"\[\d+\]$", "", name) for name in names)
        features = tuple(Feature(name, ((n,) if n > 1 else ())) for name, n in widths.items())
        whole = cls(features)
        return whole if whole.names == tuple(names) else cls(tuple(map(Feature, names)))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for feature in self.features for name in feature.names)

    @functools.cached_property
    def owners(self) -> np.ndarray:
        """For each number of an observation, the index of its feature."""
        return np.repeat(np.arange(len(self.features)), [f.size for f in self.features])

    @functools.cached_property
    def is_number(self) -> np.ndarray:
        """For each number of an observation, whether it is a reading and no category's flag."""
        return np.array([not feature.categories for feature in self.features])[self.owners]

    @functools.cached_property
    def sentinels(self) -> np.ndarray:
        """The numbers that mean no reading."""
        numbers = as_numbers(self.missing)
        return numbers[~np.isnan(numbers)].astype(np.float32)

    @functools.cached_property
    def is_held(self) -> np.ndarray:
        """For each number of an observation, whether the last reading stands in for a blank."""
        held = [self.hold or dict(self.fills).get(f.name) == "hold" for f in self.features]
        return np.array(held)[self.owners]

    def spelled_as(self, other: "Encoding") -> "Encoding":
        """With the names of `other`, where they differ only in case or punctuation."""
        names = {loose(f.name): f.name for f in other.features}
        if len(names) < len(other.features):
            return self
        features = (
            dataclasses.replace(f, name=names.get(loose(f.name), f.name)) for f in self.features
        )
        return dataclasses.replace(self, features=tuple(features))

    def is_named(self, observation: Any) -> bool:
        """Whether the observation's own column names should decide what is what."""
        names = column_names(observation)
        if len(self.features) == 1 and self.features[0].size > 1:
            return self.features[0].name in names or isinstance(observation, Mapping)
        return any(isinstance(name, str) for name in names) or isinstance(observation, Mapping)

    def encode(self, observation: Any) -> np.ndarray:
        """A vector from one row, or a batch from a frame. Missing readings are NaN."""
        given = column_names(observation)
        keys = {loose(str(name)): name for name in given} | {str(name): name for name in given}
        found = [keys.get(f.name, keys.get(loose(f.name))) for f in self.features]
        known = {loose(name) for name in (*(self.others or ()), *(f.name for f in self.features))}
        unknown = [n for n in given if not _FILLER.fullmatch(t := loose(str(n))) and t not in known]
        pairs = list(zip(self.features, found, strict=True))
        fills = {name: value for name, value in self.fills if value != "hold"}
        if lacking := [f.name for f, key in pairs if key is None and f.name not in fills]:
            raise InputError(
                f"The observation lacks the columns {lacking[:20]}"
                + (f", and the policy does not know {unknown[:20]}" if unknown else "")
                + "."
            )
        if unknown and self.others is not None:
            raise InputError(
                f"The observation has the columns {unknown[:20]}, which the training data did not. "
                f"The policy takes {[feature.name for feature in self.features[:20]]}."
            )
        is_frame = hasattr(observation, "columns")
        blank = [None] * len(observation) if is_frame else None
        blocks = [
            self._block(f, blank if key is None else observation[key], is_frame, fills.get(f.name))
            for f, key in pairs
        ]
        if len(counts := {len(block) for block in blocks if block.ndim == 2}) > 1:
            raise InputError(f"The observation's columns differ in length: {sorted(counts)}.")
        return np.concatenate([np.broadcast_to(b, (*counts, b.shape[-1])) for b in blocks], axis=-1)

    def as_numbers(self, observation: Any) -> np.ndarray:
        try:
            return np.array(observation, np.float32)
        except (TypeError, ValueError):
            raise InputError(
                "An observation must be numbers, or a dict or frame with the columns "
                f"{[feature.name for feature in self.features[:20]]}."
            ) from None

    def completed(self, flat: np.ndarray, last: np.ndarray | None) -> np.ndarray:
        """With each missing reading taken from `last`, the observation before, if they are held."""
        absent = np.isnan(flat) | (np.isin(flat, self.sentinels) & self.is_number)
        if not absent.any():
            return flat
        if last is not None and last.shape == flat.shape:
            flat, absent = np.where(absent & self.is_held, last, flat), absent & ~self.is_held
        if not absent.any():
            return flat
        name = self.features[self.owners[position := absent.nonzero()[-1][0]]].name
        reason = ", and there is no earlier one to hold" if self.is_held[position] else ""
        raise InputError(f'The column "{name}" has no reading (NaN or a missing value){reason}.')

    def _block(self, feature: Feature, given: Any, is_frame: bool, fill: Any) -> np.ndarray:
        for method in ("to_pylist", "to_list", "tolist"):  # Arrow, pandas or Polars, and NumPy.
            if hasattr(given, method):
                given = getattr(given, method)()
        if feature.shape and isinstance(given, str):  # A frame from CSV holds its lists as text.
            given = as_numbers([given])[0]
        elif feature.shape and isinstance(given, list) and given and isinstance(given[0], str):
            given = as_numbers(given)
        cells = np.array(given, object)
        single = not is_frame and cells.shape in (feature.shape, ())
        if cells.size != (1 if single else len(cells)) * math.prod(feature.shape):
            raise InputError(
                f'The column "{feature.name}" must hold cells of shape {feature.shape}, but has '
                f"shape {cells.shape}."
            )
        missing = set(map(category, self.missing))
        blanks = missing | set(NO_CATEGORY if feature.categories else NO_NUMBER)
        are_blank = [_is_blank(cell, blanks) for cell in cells.ravel()]
        values = np.where(are_blank, math.nan if fill is None else fill, cells.ravel()).tolist()
        if feature.categories:
            rows: Any = [_one_hot(feature, value) for value in values]
        elif (wrong := np.isnan(rows := as_numbers(values, self.decimal)) > are_blank).any():
            raise InputError(
                f'The column "{feature.name}" holds {values[wrong.argmax()]!r}, which is not a '
                "number."
            )
        with np.errstate(over="ignore"):
            return np.array(rows, np.float32).reshape((-1,) if single else (-1, feature.size))


def _is_blank(cell: Any, blanks: set[str]) -> bool:
    return (text := category(cell)) in blanks or text.lower() in blanks


def _one_hot(feature: Feature, cell: Any) -> list[float]:
    text = str(cell).strip() if str(cell).strip() in feature.categories else category(cell)
    if not text:
        return [math.nan] * feature.size
    if text not in feature.categories:
        raise InputError(
            f'The column "{feature.name}" holds {text!r}, which training never saw. It saw: '
            f"{', '.join(feature.categories[:30])}."
        )
    return [text == known for known in feature.categories]


def column_names(observation: Any) -> list[Any]:
    if hasattr(observation, "keys"):
        return list(observation.keys())
    for attribute in ("column_names", "columns"):
        if hasattr(observation, attribute):
            return list(getattr(observation, attribute))
    return list(getattr(getattr(observation, "dtype", None), "names", None) or ())


def loose(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())

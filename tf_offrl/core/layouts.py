"""How the user's observations and actions map to the arrays that agents see."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tf_offrl.base.errors import InputError, listed
from tf_offrl.core.features import Encoding, Feature, column_names

Path = tuple[str | int, ...]
MOST_CHOICES = 10_000
_SMALLEST_IMAGE_SIDE = 8


@dataclasses.dataclass(frozen=True)
class Part:
    """One array within an observation. With `categories`, its entries are one-hot encoded.

    An image's `shape` is the user's own. With `channels_first`, its first axis holds channels or
    stacked frames.
    """

    path: Path
    shape: tuple[int, ...]
    categories: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()
    image: bool = False
    channels_first: bool = False

    @property
    def name(self) -> str:
        return "_".join(map(str, self.path))

    @property
    def size(self) -> int:
        return sum(self.categories) or math.prod(self.shape)

    @property
    def image_shape(self) -> tuple[int, ...]:
        """Height, width and channels, which is how agents see every image."""
        sides = self.shape[1:3] if self.channels_first else self.shape[:2]
        return (*sides, self.size // math.prod(sides))

    def channels_last(self, rows: Any, ops: Any = np) -> Any:
        """A batch of this image in `image_shape`. `ops` is NumPy or TensorFlow."""
        if self.channels_first:
            height, width, depth = self.image_shape
            stack = (-1, self.shape[0], height, width, depth // self.shape[0])
            rows = ops.transpose(ops.reshape(rows, stack), (0, 2, 3, 1, 4))
        return ops.reshape(rows, (-1, *self.image_shape))

    def require_categories(self, rows: np.ndarray) -> None:
        columns = rows.reshape(len(rows), math.prod(self.shape)).T
        for column, n, start in zip(columns, self.categories, self.starts, strict=False):
            if not (known := np.isin(column, np.arange(start, start + n))).all():
                raise InputError(
                    f"A discrete observation lies outside {start}..{start + n - 1}: "
                    f"{self.name or 'it'} is {column[known.argmin()]:g}."
                )

    def pick(self, observation: Any) -> Any:
        for key in self.path:
            observation = observation[key]
        return observation


@dataclasses.dataclass(frozen=True)
class ObservationLayout:
    """Parts flattened in order of sorted key into one float32 vector, or a single uint8 image.

    Images among other parts lie in that vector too, as the numbers 0 to 255. A table gives
    `names` to the numbers, and an `encoding` that says which of its columns they came from.
    """

    parts: tuple[Part, ...]
    is_image: bool = False
    names: tuple[str, ...] = ()
    encoding: Encoding | None = None

    @classmethod
    def from_space(cls, space: spaces.Space) -> "ObservationLayout":
        parts = tuple(_parts_of(space, ()))
        if not parts:
            raise InputError(f"The observation space {space} is empty.")
        return cls(parts, is_image=parts[0].image and not parts[0].path)

    @property
    def table(self) -> Encoding | None:
        """The columns that the observation came from, if it came from a table."""
        return self.encoding or (Encoding.of_names(self.names) if self.names else None)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape that agents see. Images always have a channel axis."""
        if self.is_image:
            return self.parts[0].image_shape
        return (sum(part.size for part in self.parts),)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> type:
        return np.uint8 if self.is_image else np.float32

    @property
    def has_images(self) -> bool:
        return any(part.image for part in self.parts)

    @property
    def is_packed(self) -> bool:
        """Whether its rows mix pixels with other numbers, and so are stored as raw bytes."""
        return self.has_images and not self.is_image

    @property
    def row_bytes(self) -> int:
        return sum(part.size * (1 if part.image else 4) for part in self.parts)

    @property
    def pixels(self) -> np.ndarray:
        """Which columns of the flat vector belong to images."""
        return np.repeat([part.image for part in self.parts], [part.size for part in self.parts])

    def columns(self, key: str) -> slice | None:
        """Where a top-level Dict key lies in the flat vector."""
        start = 0
        for part in self.parts:
            if part.path == (key,):
                return slice(start, start + part.size)
            start += part.size
        return None

    def flatten(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        """Joins one batch per part, in the order of `parts`."""
        if self.is_image:
            return self.parts[0].channels_last(np.asarray(arrays[0], np.uint8))
        blocks = []
        for part, array in zip(self.parts, arrays, strict=True):
            rows = np.asarray(array).reshape(len(array), math.prod(part.shape))
            if not part.categories:
                blocks.append(rows)
            part.require_categories(rows)
            for column, (n, start) in enumerate(zip(part.categories, part.starts, strict=True)):
                blocks.append(rows[:, column, None] == np.arange(start, start + n))
        with np.errstate(over="ignore"):  # Overflow gives inf, which validation reports by row.
            return np.concatenate(blocks, axis=1, dtype=np.float32)

    def from_columns(self, observation: Any, last: np.ndarray | None) -> tuple[Any, Any]:
        """An observation in this layout's own form, from a table's raw columns if it has names.

        Also its flat readings, which are the next call's `last` if missing ones are held.
        """
        table, first = self.table, self.parts[0]
        if table is None or (first.path and first.path[0] in column_names(observation)):
            return observation, None
        if table.is_named(observation):
            flat = table.encode(observation)
        elif (table.missing or table.is_held.any()) and np.shape(observation)[-1:] == self.shape:
            flat = table.as_numbers(observation)
        else:
            return observation, None
        flat = table.completed(flat, last)
        nested = self.unflatten(flat.reshape(-1, self.size))
        if flat.ndim == 1:
            nested = nest([(part.path, part.pick(nested)[0]) for part in self.parts], dict, tuple)
        return nested, flat

    def unflatten(self, flat: np.ndarray) -> Any:
        """The inverse of `flatten`, in the user's own nesting."""
        if self.is_image:
            (image,) = self.parts
            if image.channels_first:
                flat = np.moveaxis(flat.reshape(*flat.shape[:3], image.shape[0], -1), 3, 1)
            return flat.reshape(-1, *image.shape)
        leaves, start = [], 0
        for part in self.parts:
            block = flat[:, start : start + part.size]
            if part.categories:
                groups = np.split(block, np.cumsum(part.categories)[:-1], axis=1)
                block = np.stack([g.argmax(axis=1) for g in groups], axis=1) + part.starts
            block = block.astype(np.uint8) if part.image else block
            leaves.append((part.path, block.reshape(-1, *part.shape)))
            start += part.size
        return nest(leaves, dict, tuple)

    def to_space(self) -> spaces.Space:
        leaves = [(part.path, _space_of(part)) for part in self.parts]
        return nest(leaves, spaces.Dict, spaces.Tuple)

    def describe(self) -> str:
        def one(part: Part) -> str:
            kind = f"discrete {part.categories}" if part.categories else f"shape {part.shape}"
            return f"{part.name} {'uint8 image of ' if part.image else ''}{kind}".strip()

        return ", ".join(map(one, self.parts))


@dataclasses.dataclass(frozen=True)
class ActionLayout:
    """A box from `low` to `high`, seen as [-1, 1], or a choice of `values`, seen as 0..n-1.

    Several switches are one choice. `switches` holds the positions of each, and `values` numbers
    their combinations, with the last switch changing fastest. Datasets store that number.

    A mixed action is a box too. `levels` holds the sorted numbers that each coordinate may take,
    or none for an amount, and `texts` the labels that a coordinate's numbers stand for. `whole`
    marks the amounts that stay whole numbers. Each of the three is empty if it says nothing.
    `parts` says where the numbers lie in a Tuple or Dict space, in order of sorted key.
    """

    shape: tuple[int, ...] = ()
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    values: tuple[int, ...] = ()
    labels: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    switches: tuple[tuple[int, ...], ...] = ()
    levels: tuple[tuple[float, ...], ...] = ()
    texts: tuple[tuple[str, ...], ...] = ()
    whole: tuple[bool, ...] = ()
    parts: tuple[Part, ...] = ()

    @classmethod
    def from_space(cls, space: spaces.Space) -> "ActionLayout":
        if isinstance(space, spaces.Discrete):
            require_few_choices(int(space.n), "The action space")
            return cls(values=tuple(range(int(space.start), int(space.start + space.n))))
        if isinstance(space, spaces.MultiBinary):
            return cls.of_switches(space.shape, [range(2)] * math.prod(space.shape))
        if isinstance(space, spaces.MultiDiscrete):
            ends = zip(space.start.flat, (space.start + space.nvec).flat, strict=True)
            return cls.of_switches(space.shape, [range(first, end) for first, end in ends])
        if isinstance(space, spaces.Box):
            low, high = (
                tuple(side.ravel().astype(float).tolist()) for side in (space.low, space.high)
            )
            whole = (True,) * len(low) if np.issubdtype(space.dtype, np.integer) else ()
            return cls(space.shape, low, high, whole=whole)
        if isinstance(space, spaces.Dict | spaces.Tuple) and (leaves := list(_leaves(space, ()))):
            return cls._of_leaves(leaves)
        raise InputError(
            "Actions must be a Box, Discrete, MultiDiscrete or MultiBinary space, or a Tuple or "
            f"Dict of those, not {space}."
        )

    @classmethod
    def _of_leaves(cls, leaves: list[tuple[Path, Any]]) -> "ActionLayout":
        """Choices alone are switches, unless their combinations are too many."""
        parts, names, columns = [], [], list[Any]()
        for path, space in leaves:
            leaf = cls.from_space(space)
            choices = leaf.switches or ([leaf.values] if leaf.discrete else [])
            counts, starts = tuple(map(len, choices)), tuple(each[0] for each in choices)
            parts.append(part := Part(path, leaf.shape, counts, starts))
            names += Feature(part.name, leaf.shape).names
            columns += [(each[0], each[-1], each, False) for each in choices]
            ends = zip(leaf.low, leaf.high, strict=True)
            columns += [(low, high, (), bool(leaf.whole)) for low, high in ends]
        low, high, levels, whole = zip(*columns, strict=True)
        if all(levels) and math.prod(map(len, levels)) <= MOST_CHOICES:
            layout = cls.of_switches((len(levels),), levels)
        else:
            low, high, *reals = (tuple(map(float, each)) for each in (low, high, *levels))
            kept = tuple(reals) if any(levels) else ()
            layout = cls((len(low),), low, high, levels=kept, whole=whole if any(whole) else ())
        is_named = isinstance(parts[0].path[0], str)
        return dataclasses.replace(layout, parts=tuple(parts), names=(*names,) if is_named else ())

    @classmethod
    def of_switches(cls, shape: Sequence[int], switches: Sequence[Sequence[int]]) -> "ActionLayout":
        n_choices = math.prod(map(len, switches))
        require_few_choices(n_choices, f"{len(switches):,} switches, taken as one choice")
        positions = tuple(map(tuple, switches))
        return cls(tuple(shape), values=tuple(range(n_choices)), switches=positions)

    @property
    def discrete(self) -> bool:
        return bool(self.values)

    @property
    def mixed(self) -> bool:
        """Whether some coordinate of a box takes only certain numbers."""
        return bool(self.levels or self.whole)

    @property
    def is_choice(self) -> np.ndarray:
        """For each coordinate of a box."""
        return np.array([bool(levels) for levels in self.levels or [()] * self.size])

    @property
    def size(self) -> int:
        """The number of choices, or of coordinates."""
        return len(self.values) or len(self.low)

    @property
    def centre(self) -> np.ndarray:
        return ((np.array(self.high) + self.low) / 2).astype(np.float32)

    @property
    def half_width(self) -> np.ndarray:
        """1 for a constant coordinate, so that dividing by it is safe.

        A choice lies in the middle of its share of [-1, 1], so a switch is at -0.5 or 0.5. At
        the very ends, a squashed policy would saturate to reach it, and then learn no more.
        """
        half = (np.array(self.high) - self.low) / 2
        half *= [len(each) / (len(each) - 1) if each[1:] else 1 for each in self.levels] or 1
        return np.where(half > 0, half, 1).astype(np.float32)

    @property
    def choices(self) -> np.ndarray:
        """Each choice as the user gives it: a number, or the switches' positions."""
        given = list(itertools.product(*self.switches)) if self.switches else self.values
        return np.array(given, np.int64).reshape(self.size, *self.shape)

    def name_of(self, index: int) -> str:
        if self.switches:
            positions = np.unravel_index(index, list(map(len, self.switches)))
            return str([switch[at] for switch, at in zip(self.switches, positions, strict=True)])
        return str((self.labels or self.values)[index])

    def includes(self, actions: np.ndarray) -> np.ndarray:
        """Whether each of a batch of the user's actions holds only choices that there are."""
        if not self.discrete:
            rows = actions.reshape(len(actions), -1).astype(np.float32)
            return ((rows == self.nearest(rows)) | ~self.is_choice).all(axis=1)
        columns = zip(
            actions.reshape(len(actions), -1).T, self.switches or [self.values], strict=True
        )
        return np.all([np.isin(column, positions) for column, positions in columns], axis=0)

    def as_stored(self, actions: np.ndarray) -> np.ndarray:
        """From a batch of the user's actions to a dataset's rows."""
        rows = actions.reshape(len(actions), -1)
        if not self.switches:
            return rows[:, 0] if self.discrete else rows
        positions = list(map(np.searchsorted, self.switches, rows.T))
        return np.ravel_multi_index(positions, list(map(len, self.switches)))

    def as_given(self, rows: np.ndarray) -> np.ndarray:
        """The inverse of `as_stored`."""
        return self.choices[rows] if self.switches else rows.reshape(len(rows), *self.shape)

    def with_bounds(self, low: Any, high: Any) -> "ActionLayout":
        """A choice keeps its own, and those of a whole amount move inwards to whole numbers."""
        whole = np.array(self.whole or False)
        low, high = np.broadcast_to(low, self.size), np.broadcast_to(high, self.size)
        low, high = np.where(whole, np.ceil(low), low), np.where(whole, np.floor(high), high)
        if (whole & (low > high)).any():
            raise InputError("An amount is to be kept whole, but its range holds no whole number.")
        ends = zip(self.levels or [()] * self.size, low.tolist(), high.tolist(), strict=True)
        low, high = zip(*((c[0], c[-1]) if c else (a, b) for c, a, b in ends), strict=True)
        return dataclasses.replace(self, low=low, high=high)

    def nearest(self, actions: np.ndarray) -> np.ndarray:
        """A batch of the user's actions, with each choice and whole amount made exact."""
        rows = np.array(actions, np.float32).reshape(len(actions), -1)
        rows = np.where(np.array(self.whole or False), np.floor(rows + np.float32(0.5)), rows)
        for index in np.flatnonzero(self.is_choice):
            levels = np.array(self.levels[index], np.float32)
            rows[:, index] = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, rows[:, index])]
        return rows.reshape(np.shape(actions))

    def nested(self, actions: np.ndarray) -> Any:
        """One of the user's actions, or a batch, as its Tuple or Dict space has it."""
        leaves, start = [], 0
        for part in self.parts:
            block = actions[..., start : (end := start + math.prod(part.shape))]
            is_whole = part.categories or any(self.whole[start:end])
            block = block.astype(np.int64 if is_whole else np.float32)
            leaves.append((part.path, block.reshape((*actions.shape[:-1], *part.shape))[()]))
            start = end
        return nest(leaves, dict, tuple) if leaves else actions

    def to_space(self) -> spaces.Space:
        if self.parts:
            return nest(list(self._spaces_of_parts()), spaces.Dict, spaces.Tuple)
        if self.switches:
            first, last = (
                np.reshape([s[end] for s in self.switches], self.shape) for end in (0, -1)
            )
            return spaces.MultiDiscrete(last - first + 1, start=first)
        if self.discrete:
            return spaces.Discrete(self.values[-1] - self.values[0] + 1, start=self.values[0])
        low, high = (
            np.reshape(side, self.shape).astype(np.float32) for side in (self.low, self.high)
        )
        return spaces.Box(low, high)

    def _spaces_of_parts(self) -> Iterator[tuple[Path, spaces.Space]]:
        low, high = (
            self.nested(np.array(side or [0] * self.shape[0])) for side in (self.low, self.high)
        )
        for part in self.parts:
            ends = np.asarray(part.pick(low)), np.asarray(part.pick(high))
            dtype: Any = ends[0].dtype
            yield part.path, _space_of(part) if part.categories else spaces.Box(*ends, dtype=dtype)

    def describe(self) -> str:
        if self.discrete:
            most = 4 if self.switches else 10
            shown = [
                *map(self.name_of, range(min(self.size, most))),
                *(["..."] if self.size > most else []),
            ]
            return f"{self.size} choices ({', '.join(shown)})"
        ranges = [f"[{low:g}, {high:g}]" for low, high in zip(self.low, self.high, strict=True)]
        for index in np.flatnonzero(self.is_choice):
            labels = self.texts and self.texts[index] or [f"{v:g}" for v in self.levels[index]]
            ranges[index] = f"{{{listed(labels, 6)}}}"
        return f"shape {self.shape} in {ranges[0] if len(set(ranges)) == 1 else listed(ranges, 8)}"


def require_few_choices(n_choices: int, place: str) -> None:
    if n_choices > MOST_CHOICES:
        count = f"{n_choices:,}" if n_choices < 10**15 else "countless"
        raise InputError(
            f"{place}: the actions take {count} different values, too many to be choices. The "
            f"limit is {MOST_CHOICES:,}. Store them as reals, or for a table set "
            "TableColumns.action_type='continuous'."
        )


def text_keys(space: spaces.Space) -> list[str]:
    """The keys of a Dict that hold text, such as a mission, which agents never see."""
    if not isinstance(space, spaces.Dict):
        return []
    inner = [f"{key}/{name}" for key, child in space.items() for name in text_keys(child)]
    return [key for key, child in space.items() if getattr(child.dtype, "kind", "") == "U"] + inner


def _image_or_numbers(space: spaces.Box | spaces.MultiBinary, path: Path) -> Part:
    shape = space.shape
    # No image has more channels than rows, and four axes are a stack of colour frames.
    first = len(shape) == 4 or (len(shape) == 3 and shape[0] < min(shape[1:]))
    sides = shape[1:3] if first else shape[:2]
    is_image = space.dtype == np.uint8 and 2 <= len(shape) <= 4
    if is_image and min(sides) >= _SMALLEST_IMAGE_SIDE:
        return Part(path, shape, image=True, channels_first=first)
    return Part(path, shape)


def _parts_of(space: spaces.Space, path: Path) -> Iterator[Part]:
    if isinstance(space, spaces.Dict):
        for key in sorted(set(space.spaces) - set(text_keys(space))):
            yield from _parts_of(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, child in enumerate(space.spaces):
            yield from _parts_of(child, (*path, index))
    elif isinstance(space, spaces.Discrete):
        yield Part(path, (), (int(space.n),), (int(space.start),))
    elif isinstance(space, spaces.MultiDiscrete):
        counts, starts = space.nvec.ravel().tolist(), space.start.ravel().tolist()
        yield Part(path, space.shape, tuple(counts), tuple(starts))
    elif isinstance(space, spaces.Box | spaces.MultiBinary):
        yield _image_or_numbers(space, path)
    else:
        place = f" at {'/'.join(map(str, path))}" if path else ""
        raise InputError(f"Observations must be numbers, but the space{place} is {space}.")


def _leaves(space: spaces.Space, path: Path) -> Iterator[tuple[Path, spaces.Space]]:
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces):
            yield from _leaves(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, child in enumerate(space.spaces):
            yield from _leaves(child, (*path, index))
    else:
        yield path, space


def _space_of(part: Part) -> spaces.Space:
    if part.image:
        return spaces.Box(0, 255, part.shape, np.uint8)
    if not part.categories:
        return spaces.Box(-np.inf, np.inf, part.shape, np.float32)
    if not part.shape:
        return spaces.Discrete(part.categories[0], start=part.starts[0])
    counts, starts = np.reshape(part.categories, part.shape), np.reshape(part.starts, part.shape)
    return spaces.MultiDiscrete(counts, start=starts)


def nest(leaves: list[tuple[Path, Any]], make_dict: Any, make_tuple: Any) -> Any:
    """Puts each leaf at its path."""
    if not leaves[0][0]:
        return leaves[0][1]
    groups: dict[str | int, list[tuple[Path, Any]]] = {}
    for path, leaf in leaves:
        groups.setdefault(path[0], []).append((path[1:], leaf))
    children = {key: nest(group, make_dict, make_tuple) for key, group in groups.items()}
    return make_tuple(children.values()) if 0 in children else make_dict(children)

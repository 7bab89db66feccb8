"""Which column plays which part."""

import dataclasses
import re
from collections.abc import Sequence

from tf_offrl.base.errors import InputError, suggestion
from tf_offrl.base.settings import Settings, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableColumns(Settings):
    """How to read a table. A column left as None is found by its usual names; '' means none."""

    observation: tuple[str, ...] | None = setting(None, "The columns of the observation.")
    action: tuple[str, ...] | None = setting(None, "The columns of the action.")
    reward: str | None = setting(None, "The column of the reward.")
    next_observation: tuple[str, ...] | None = setting(None, "The columns of the next observation.")
    terminal: str | None = setting(None, "The flag for the end of the task.")
    timeout: str | None = setting(None, "The flag for a time limit.")
    episode: str | None = setting(None, "The column that names the episode.")
    episode_start: str | None = setting(None, "The flag for an episode's first row.")
    time: str | None = setting(None, "The step number or time that orders rows.")
    action_type: str | None = setting(
        None, "discrete or continuous.", choices=("discrete", "continuous")
    )
    on_bad_rows: str = setting(
        "error", "error, or drop to cut episodes there.", choices=("error", "drop")
    )
    decimal: str | None = setting(None, "The decimal mark, if it is ambiguous.", choices=(".", ","))
    day_first: bool | None = setting(None, "Whether 01/02/2024 is in February.")
    encoding: str | None = setting(None, "The text encoding, if it is guessed wrongly.")


# In order of preference, and without case, punctuation or plural.
_USUAL_NAMES = {
    "next_observation": (
        "nextobservation",
        "nextobs",
        "newobs",
        "nextstate",
        "newobservation",
        "newstate",
    ),
    "observation": ("observation", "obs", "state"),
    "action": ("action", "act"),
    "reward": ("reward", "rew"),
    "terminal": ("terminated", "terminal", "termination", "isterminal", "done"),
    "timeout": ("truncated", "timeout", "truncation"),
    "episode": ("episodeid", "episode", "epsid", "episodeindex"),
    "episode_start": ("episodestart", "isfirst"),
    "time": ("step", "t", "timestep", "timestamp", "time", "datetime"),
}
_VECTORS = ("next_observation", "observation", "action")
Roles = dict[str, list[str]]


def squash(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def natural_order(text: str) -> list[tuple[int, int, str]]:
    """Sorts obs_2 before obs_10."""
    pieces = re.findall(r"[0-9]{1,100}|[^0-9]+", text)
    return [
        (0, int(piece), "") if piece.isascii() and piece.isdigit() else (1, 0, piece)
        for piece in pieces
    ]


def find_roles(names: Sequence[str], settings: TableColumns, place: str) -> Roles:
    """The columns of each part that the table has."""
    roles = {role: _mapped(role, names, settings, place) for role in _USUAL_NAMES}
    for role, found in roles.items():
        if getattr(settings, role) is None:
            taken = {name for columns in roles.values() for name in columns}
            found.extend(_recognized(role, [name for name in names if name not in taken]))
    if settings.next_observation is None and settings.observation:
        by_squash = {squash(name): name for name in names}
        paired = [by_squash.get("next" + squash(name)) for name in roles["observation"]]
        roles["next_observation"] = (
            [n for n in paired if n] if all(paired) else roles["next_observation"]
        )
    for role in ("observation", "action", "reward"):
        if not roles[role]:
            example = "'NAME'" if role == "reward" else "['NAME', ...]"
            raise InputError(
                f"{place}: no column is named like the {role}. The columns are: {listed(names)}. "
                f'Say which with --gin_bindings="TableColumns.{role}={example}".'
            )
    for role, columns in roles.items():
        for name in columns:
            if sum(other.casefold() == name.casefold() for other in names) > 1 and (
                names.count(name) > 1 or getattr(settings, role) is None
            ):
                raise InputError(f"{place}: more than one column is named {name!r}. Rename one.")
    return {role: columns for role, columns in roles.items() if columns}


def looks_like_header(cells: Sequence[str], settings: TableColumns) -> bool:
    """Whether a row names the reward and the action, in separate cells."""
    squashed = set(map(squash, cells))

    def names_it(role: str) -> bool:
        given = _given(role, settings)
        return bool(squash(given[0]) in squashed if given else _recognized(role, cells))

    return len(squashed) > 2 and names_it("reward") and names_it("action")


def listed(names: Sequence[str]) -> str:
    shown = [name if len(name) <= 40 else name[:37] + "..." for name in names[:30]]
    return ", ".join(shown) + (f" and {len(names) - 30:,} more" if len(names) > 30 else "")


def _given(role: str, settings: TableColumns) -> list[str]:
    value = getattr(settings, role) or ()
    return [name for name in ([value] if isinstance(value, str) else value) if name]


def _mapped(role: str, names: Sequence[str], settings: TableColumns, place: str) -> list[str]:
    found = []
    for wanted in _given(role, settings):
        matches = [n for n in names if n == wanted] or [
            n for n in names if squash(n) == squash(wanted)
        ]
        if len(set(matches)) != 1:
            raise InputError(
                f"{place}: TableColumns.{role} names {wanted!r}, but there is no one such column. "
                f"{suggestion(wanted, names[:200])}"
            )
        found.append(matches[0])
    return found


def _recognized(role: str, names: Sequence[str]) -> list[str]:
    """An exact name, or failing that for a vector, numbered columns, or ones like obs_speed."""
    patterns = [(r"{}s?", squash)]
    if role in _VECTORS:
        patterns += [(r"{}s?[0-9]+", squash), (r"{}s?_(?!prob|log|dist|mask|space)\w+", _words)]
    for pattern, simplify in patterns:
        for usual in _USUAL_NAMES[role]:
            found = [name for name in names if re.fullmatch(pattern.format(usual), simplify(name))]
            if found:
                return sorted(found, key=lambda name: natural_order(squash(name)))[
                    : None if role in _VECTORS else 1
                ]
    return []


def _words(name: str) -> str:
    """Lower case, with one underscore between words, except after "next" or "new"."""
    return re.sub(r"^(next|new)_", r"\1", re.sub(r"[\W_]+", "_", name.casefold()))

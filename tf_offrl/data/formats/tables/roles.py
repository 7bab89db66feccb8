"""Which column plays which part."""

import collections
import fnmatch
import functools
import re
from collections.abc import Sequence

from tf_offrl.base.errors import InputError, suggestion
from tf_offrl.data.formats.tables.columns import TableColumns

Roles = dict[str, list[str]]

# In order of preference, and without case, punctuation or plural.
_NAMES_IN_1_0 = {
    "next_observation": "nextobservation nextobs newobs nextstate newobservation newstate",
    "observation": "observation obs state",
    "action": "action act",
    "reward": "reward rew",
    "terminal": "terminated terminal termination isterminal done",
    "timeout": "truncated timeout truncation",
    "episode": "episodeid episode epsid episodeindex",
    "episode_start": "episodestart isfirst",
    "time": "step t timestep timestamp time datetime",
}
_LATER_NAMES = {
    "terminal": "isterminated isdone",
    "timeout": "istruncated timelimittruncated infotimelimittruncated",
    "episode": "episodeidx episodenumber episodenum episodeno epid ep trajectoryid trajid "
    "trajectoryindex trajindex trajidx trajectory traj rolloutid rollout",
    "episode_end": "islast episodeend",
    "time": "stepid stepindex stepidx stepnumber frameindex",
    "action_mask": "actionmask allowedaction legalaction validaction availableaction availaction",
    "next_action_mask": "nextactionmask nextallowedaction actionmasknext",
    "propensity": "propensity propensityscore actionprob actionprobability actionpropensity pscore "
    "actionprobabilitie allactionprobabilitie",
}
# Environments and agents that act side by side write their rows into one log.
_STREAM = re.compile(r"(env|environment|agent|worker|vector)(id|idx|index|num|rank)|env")
_LETTERS = {"observation": "s", "action": "a", "reward": "r", "terminal": "d"}
_VECTORS = ("next_observation", "observation", "action", "action_mask", "next_action_mask")
_NOT_A_PART_IN_1_0 = "prob|log|dist|mask|space"
_NOT_A_PART = r"(?:prob(?:abilit\w+)?|log(?:p|prob|it)?|dist(?:ribution)?|mask|space)s?\d*(?:_|$)"
_ABOUT_AN_ACTION = r"propensit|pscore|(?:time|timestamp|source|reason|q|q_?value)s?\d*(?:_|$)"
_LOOKS_LIKE_A_MARK = re.compile(
    r"(^|_)(id|idx|uid|uuid|key|done|ended|reset|terminal|terminated|truncated|timeout|finished)s?$"
    r"|^(is_?)?(end|last|first|start|final|over|trunc|term|success|game_?over)$"
    r"|^(run|session|trial|unit|batch|patient|user|agent|seed|worker|game|case|subject|stay|device"
    r"|episode|ep|traj|trajectory)_?(id|no|nr|num|number|name|index)?$"
)


def squash(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def natural_order(text: str) -> list[tuple[int, int, str]]:
    """Sorts obs_2 before obs_10."""
    pieces = re.findall(r"[0-9]{1,100}|[^0-9]+", text)
    return [
        (0, int(piece), "") if piece.isascii() and piece.isdigit() else (1, 0, piece)
        for piece in pieces
    ]


def listed(names: Sequence[str], most: int = 30) -> str:
    shown = [name if len(name) <= 40 else name[:37] + "..." for name in names[:most]]
    return ", ".join(shown) + (f" and {len(names) - most:,} more" if len(names) > most else "")


class Header:
    """A table's column names, indexed so that a wide table costs no more for each column."""

    def __init__(self, names: Sequence[str], place: str) -> None:
        self.names, self.place = list(names), place
        self.counts = collections.Counter(names)
        self.by_squash: dict[str, list[str]] = {}
        for name in self.counts:
            self.by_squash.setdefault(squash(name), []).append(name)

    def matches(self, wanted: str) -> list[str]:
        if wanted in self.counts:
            return [wanted]
        if "*" in wanted:
            pattern = wanted.casefold().replace("[", "[[]")
            return _in_order([n for n in self.counts if fnmatch.fnmatchcase(n.casefold(), pattern)])
        if len(alike := self.by_squash.get(squash(wanted), [])) == 1:
            return alike
        return self.names[int(wanted) :][:1] if re.fullmatch("[0-9]{1,6}", wanted) else []

    def require(self, wanted: str, setting: str) -> list[str]:
        if found := self.matches(wanted):
            return found
        raise InputError(
            f"{self.place}: TableColumns.{setting} names {wanted!r}, but there is no one such "
            f"column. {suggestion(wanted, self.names[:200])}"
        )


def find_roles(names: Sequence[str], settings: TableColumns, place: str) -> Roles:
    """The columns of each part that the table has."""
    header = Header(names, place)
    roles = {
        role: [name for wanted in settings.given(role) for name in header.require(wanted, role)]
        for role in _NAMES_IN_1_0 | _LATER_NAMES
    }
    successors = _successors(header, settings)
    if not settings.as_in_1_0 and any("*" in wanted for wanted in settings.given("observation")):
        later = set(successors.values())
        roles["observation"] = [name for name in roles["observation"] if name not in later]
    _add_recognized(roles, header, successors, settings)
    if settings.next_observation is None and (settings.observation or not settings.as_in_1_0):
        paired = [successors.get(name, "") for name in roles["observation"]]
        roles["next_observation"] = paired if all(paired) else roles["next_observation"]
    for role in ("observation", "action"):
        if not roles[role]:
            raise InputError(
                f"{place}: no column is named like the {role}. The columns are: {listed(names)}. "
                f"Say which with --gin_bindings=\"TableColumns.{role}=['NAME', ...]\"."
            )
    if not roles["action_mask"]:
        roles["next_action_mask"] = []
    alike = collections.Counter(name.casefold() for name in names)
    for role, columns in roles.items():
        for name in columns:
            if header.counts[name] > 1 or (alike[name.casefold()] > 1 and not settings.given(role)):
                raise InputError(f"{place}: more than one column is named {name!r}. Rename one.")
    return {role: columns for role, columns in roles.items() if columns}


def find_role(role: str, names: Sequence[str], settings: TableColumns, place: str) -> list[str]:
    if getattr(settings, role) is None:
        return _recognized(role, names, settings.as_in_1_0)
    header = Header(names, place)
    return [name for wanted in settings.given(role) for name in header.require(wanted, role)]


def looks_like_header(cells: Sequence[str], settings: TableColumns) -> bool:
    """Whether a row names the action, and the observation or the reward, in separate cells."""
    header = Header(cells, "")

    def names_it(role: str) -> bool:
        if given := settings.given(role):
            return not given[0].isdigit() and bool(header.matches(given[0]))
        return bool(_recognized(role, cells, False) or _lettered(role, cells))

    return names_it("action") and (names_it("observation") or names_it("reward"))


def unused_marks(names: Sequence[str], roles: Roles) -> list[str]:
    """Ignored columns whose names suggest an id or an end flag."""
    used = {name for columns in roles.values() for name in columns}
    counts = collections.Counter(names)
    unused = (name for name in names if name not in used and counts[name] == 1)
    spaced = ((name, re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)) for name in unused)
    return [name for name, text in spaced if _LOOKS_LIKE_A_MARK.search(_words(text))][:20]


def describe(roles: Roles, names: Sequence[str]) -> list[str]:
    first = ("observation", "action", "reward")
    shown = [role for role in roles if role != "unused"]
    shown.sort(key=lambda role: first.index(role) if role in first else len(first))
    notes = ["Columns: " + "; ".join(f"{role} = {listed(roles[role])}" for role in shown) + "."]
    used = {name for role in shown for name in roles[role]}
    ignored = [name for name in names if name not in used]
    return notes + [f"Ignored columns: {listed(ignored)}."] * bool(ignored)


def _add_recognized(
    roles: Roles, header: Header, successors: dict[str, str], settings: TableColumns
) -> None:
    old = settings.as_in_1_0
    later = set() if old else set(successors.values())

    def free(role: str) -> list[str]:
        taken = {name for columns in roles.values() for name in columns}
        taken |= later if role in ("observation", "action", "action_mask") else set()
        return [name for name in header.names if name not in taken]

    wanted = [role for role in roles if getattr(settings, role, None) is None]
    if settings.reward_formula:
        wanted.remove("reward")
    if settings.timeout is not None:
        wanted.remove("episode_end")
    for role in wanted:
        roles[role] = _recognized(role, free(role), old)
    if not (roles["observation"] or roles["action"]):
        for role in (role for role in wanted if not roles[role]):
            roles[role] = _lettered(role, free(role))
    if not old and settings.episode is None:
        roles["stream"] = sorted(n for n in free("stream") if _STREAM.fullmatch(squash(n)))


def _successors(header: Header, settings: TableColumns) -> dict[str, str]:
    """For a column such as level, the one named next_level, level_next or level'."""
    by_text = {squash(name.replace("'", "prime")): name for name in header.names}
    marks = ["^next", "next", "^new", "prime$", "tp1$", r"(?<=^s)p(?=\d*$)", r"^n(?=s\d*$)"]
    found: dict[str, str] = {}
    for mark in marks[: 1 if settings.as_in_1_0 else None]:
        for text, name in by_text.items():
            base = by_text.get(re.sub(mark, "", text, count=1), name)
            # Elsewhere, new_users is more likely a feature of its own than the next users.
            if base != name and (mark != "^new" or text.startswith(("newobs", "newstate"))):
                found.setdefault(base, name)
    return found


def _recognized(role: str, names: Sequence[str], old: bool) -> list[str]:
    """An exact name, or failing that for a vector, numbered columns, or ones like obs_speed."""
    usual_names = f"{_NAMES_IN_1_0.get(role, '')} {'' if old else _LATER_NAMES.get(role, '')}"
    excluded = _NOT_A_PART_IN_1_0 if old else _NOT_A_PART
    excluded += f"|{_ABOUT_AN_ACTION}" if role == "action" and not old else ""
    squashed, worded = zip(*map(_spellings, names), strict=True) if names else ((), ())
    patterns = [("s?", squashed)]
    if role in _VECTORS:
        patterns += [("s?[0-9]+", squashed), (rf"s?_(?!{excluded})\w+", worded)]
    for ending, spellings in patterns:
        for usual in usual_names.split():
            fits = re.compile(usual + ending).fullmatch
            found = _in_order([n for n, text in zip(names, spellings, strict=True) if fits(text)])
            if role == "action" and not old:  # Columns beside action_id only describe it.
                found = [n for n in found if re.fullmatch(r"act(ion)?_id", _words(n))] or found
            if found:
                return found[: None if role in _VECTORS else 1]
    return []


def _lettered(role: str, names: Sequence[str]) -> list[str]:
    """The textbook's s, a and r."""
    pattern = _LETTERS.get(role, "(?!)") + ("_?[0-9]*" if role in _VECTORS else "")
    return _in_order([name for name in names if re.fullmatch(pattern, name.casefold())])


def _in_order(names: list[str]) -> list[str]:
    return sorted(names, key=lambda name: natural_order(squash(name)))


@functools.lru_cache(maxsize=2**15)
def _spellings(name: str) -> tuple[str, str]:
    return squash(name), re.sub(r"^(next|new|action(?=_mask_))_", r"\1", _words(name))


def _words(name: str) -> str:
    """Lower case, with one underscore between words."""
    return re.sub(r"[\W_]+", "_", name.casefold())

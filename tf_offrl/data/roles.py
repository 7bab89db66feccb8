"""Which column plays which part."""

import collections
import fnmatch
import functools
import re
from collections.abc import Mapping, Sequence

from tf_offrl.base.errors import InputError, listed, suggestion
from tf_offrl.core.features import loose
from tf_offrl.data.columns import Request, TableColumns
from tf_offrl.data.table import Table

Roles = dict[str, list[str]]

# In order of preference, and without case, punctuation or plural.
USUAL_NAMES = {
    "next_observation": "nextobservation nextobs newobs nextstate newobservation newstate",
    "observation": "observation obs state",
    "action": "action act",
    "reward": "nextreward reward rew",
    "terminal": "nextterminated terminated terminal termination isterminal isterminated",
    "timeout": "nexttruncated truncated timeout truncation istruncated timelimittruncated "
    "infotimelimittruncated",
    "done": "nextdone done isdone",
    "episode": "episodeid episode epsid episodeindex episodeidx episodenumber episodenum episodeno "
    "epid ep trajectoryid trajid trajectoryindex trajindex trajidx trajectory traj rolloutid "
    "rollout",
    # Environments and agents that act side by side write their rows into one log.
    "stream": "((env|environment|agent|worker|vector)(id|idx|index|num|rank)|env)",
    "episode_start": "episodestart isfirst isinit",
    "episode_end": "islast episodeend",
    "step_type": "steptype",
    "next_step_type": "nextsteptype",
    "discount": "discount notdone mask valid filled",
    "step": "step t timestep stepid stepindex stepidx stepnumber frameindex",
    "time": "timestamp time datetime",
    "date": "date",
    "action_mask": "actionmask allowedaction legalaction validaction availableaction availaction",
    "next_action_mask": "nextactionmask nextallowedaction actionmasknext",
    "propensity": "propensity propensityscore actionprob actionprobability actionpropensity pscore "
    "actionprobabilitie allactionprobabilitie",
    "log_propensity": "actionlogp logpropensity",
}
# A role that the user cannot name is looked for only while these settings are left alone.
_RULED_OUT_BY = {
    **dict.fromkeys(("done", "discount", "step_type", "next_step_type"), "terminal"),
    **dict.fromkeys(("step", "date"), "time"),
    "stream": "episode",
    "episode_end": "timeout",
    "log_propensity": "propensity",
    "propensity": "log_propensity",
    "reward": "reward_formula",
}
_LETTERS = {"observation": "s", "action": "a", "reward": "r", "terminal": "d"}
_VECTORS = ("next_observation", "observation", "action", "action_mask", "next_action_mask")
_EXTRAS = ("action_mask", "propensity")
_NOT_A_PART = r"(?:prob(?:abilit\w+)?|log(?:p|prob|it)?|dist(?:ribution)?|mask|space)s?\d*(?:_|$)"
_ABOUT_AN_ACTION = r"propensit|pscore|(?:time|timestamp|source|reason|q|q_?value)s?\d*(?:_|$)"


def natural_order(text: str) -> list[tuple[int, int, str]]:
    """Sorts obs_2 before obs_10."""
    pieces = re.findall(r"([0-9]{1,100})|([^0-9]+)", text)
    return [(0, int(digits), "") if digits else (1, 0, word) for digits, word in pieces]


class Header:
    """A table's column names, indexed so that a wide table costs no more for each column."""

    def __init__(self, names: Sequence[str], place: str) -> None:
        self.names, self.place = list(names), place
        self.counts = collections.Counter(names)
        self._by_letters: dict[str, list[str]] = {}
        for name in self.counts:
            self._by_letters.setdefault(loose(name), []).append(name)

    def named(self, wanted: str) -> list[str]:
        alike = self._by_letters.get(loose(wanted), [])
        return [wanted] if wanted in self.counts else alike if len(alike) == 1 else []

    def matches(self, wanted: str) -> list[str]:
        """By its name, a pattern, its position, or the name of the object that holds it."""
        if "*" in wanted and wanted not in self.counts:
            pattern = wanted.casefold().replace("[", "[[]")
            return _in_order([n for n in self.counts if fnmatch.fnmatchcase(n.casefold(), pattern)])
        if found := self.named(wanted):
            return found
        if re.fullmatch("[0-9]{1,6}", wanted):
            return self.names[int(wanted) :][:1]
        return _in_order([n for n in self.counts if n.startswith((f"{wanted}.", f"{wanted}/"))])

    def called(self, wanted: str) -> list[str]:
        """The one column that a formula means: by its name, or by the end of a path."""
        ends = [name for name in self.counts if name.endswith((f"/{wanted}", f".{wanted}"))]
        return self.named(wanted) or (ends if len(ends) == 1 else [])

    def require(self, wanted: str, setting: str) -> list[str]:
        if found := self.matches(f"{setting}/{wanted}") or self.matches(wanted):
            return found
        raise InputError(
            f"{self.place}: TableColumns.{setting} names {wanted!r}, which picks out no "
            f"column. {suggestion(wanted, self.names[:200])}"
        )


def fits(columns: Mapping[str, Sequence[str]], table: Table) -> bool:
    """Whether an earlier reading's columns are this table's."""
    header = Header(table.names, table.title)
    return all(map(header.named, columns.get("observation", ())))


def find(table: Table, request: Request) -> Roles:
    """The user's choice comes first, then an earlier reading's, the format's, and a usual name."""
    header, settings, earlier = Header(table.names, table.title), request.settings, request.earlier
    roles, successors = _chosen(header, request, table.stated.is_complete), _successors(header)
    if any("*" in wanted for wanted in settings.given("observation")):
        later = set(successors.values())
        roles["observation"] = [name for name in roles["observation"] if name not in later]
    is_paired = "next_observation" in roles
    for source in (earlier.columns, table.stated.roles):
        for role, names in source.items():
            found = [found for name in names for found in header.named(name)]
            if _is_open(role, roles, settings) and len(found) == len(names):
                roles[role] = found
    is_settled = table.stated.is_complete or (earlier.is_final and not earlier.usual_names)
    if not is_settled:
        _add_usual(roles, header, set(successors.values()), request)
    paired = [successors.get(name, "") for name in roles.get("observation", ())]
    if (settings.observation or not is_settled) and not is_paired and all(paired):
        roles["next_observation"] = paired
    if not roles.get("action_mask"):
        roles.pop("next_action_mask", None)
    _require_sound(roles, header, request)
    return {role: columns for role, columns in roles.items() if columns}


def action_types(settings: TableColumns, header: Header) -> dict[str, str]:
    """For each column that the user gave one."""
    given = settings.action_type
    if not isinstance(given, dict):
        return dict.fromkeys(header.names, given) if given else {}
    return {name: kind for wanted, kind in given.items() for name in header.matches(wanted)}


def recognized(role: str, names: Sequence[str], usual_names: Mapping[str, str]) -> list[str]:
    """An exact name, or failing that for a vector, numbered columns, or ones like obs_speed."""
    excluded = f"{_NOT_A_PART}|{_ABOUT_AN_ACTION}" if role == "action" else _NOT_A_PART
    letters, words = zip(*map(_spellings, names), strict=True) if names else ((), ())
    patterns = [("s?", letters)]
    if role in _VECTORS:
        patterns += [("s?[0-9]+", letters), (rf"s?_(?!{excluded})\w+", words)]
    for ending, spellings in patterns:
        for usual in usual_names.get(role, "").split():
            fits = re.compile(usual + ending).fullmatch
            found = _in_order([n for n, text in zip(names, spellings, strict=True) if fits(text)])
            if role == "action":  # Columns beside action_id only describe it.
                found = [n for n in found if re.fullmatch(r"act(ion)?_id", _words(n))] or found
            if found:
                return found[: None if role in (*_VECTORS, "stream") else 1]
    return []


def looks_like_header(cells: Sequence[str], settings: TableColumns) -> bool:
    """Whether a row names two of the action, observation and reward, in separate cells."""
    header = Header(cells, "")

    def names_it(role: str) -> bool:
        if given := settings.given(role):
            return not given[0].isdigit() and bool(header.matches(given[0]))
        return bool(recognized(role, cells, USUAL_NAMES) or _lettered(role, cells))

    return sum(map(names_it, ("action", "observation", "reward"))) >= 2


def describe(roles: Mapping[str, Sequence[str]], names: Sequence[str]) -> list[str]:
    first = ("observation", "action", "reward")
    shown = sorted(roles, key=lambda role: first.index(role) if role in first else len(first))
    notes = ["Columns: " + "; ".join(f"{role} = {listed(roles[role])}" for role in shown) + "."]
    used = {name for role in shown for name in roles[role]}
    if ignored := [name for name in names if name not in used]:
        notes.append(f"Ignored columns: {listed(ignored)}.")
    return notes


def _chosen(header: Header, request: Request, is_complete: bool) -> Roles:
    """A log to act on may lack all but the observation."""
    roles: Roles = {}
    for role in USUAL_NAMES:
        given = request.settings.given(role)
        if role in _EXTRAS and is_complete:
            continue  # The format has found them itself, wherever it keeps them.
        if request.to_act_on and role != "observation" and not all(map(header.matches, given)):
            roles[role] = []
        elif getattr(request.settings, role, None) is not None:
            roles[role] = [name for wanted in given for name in header.require(wanted, role)]
    return roles


def _is_open(role: str, roles: Roles, settings: TableColumns) -> bool:
    return role not in roles and getattr(settings, _RULED_OUT_BY.get(role, ""), None) is None


def _add_usual(roles: Roles, header: Header, successors: set[str], request: Request) -> None:
    def free(role: str) -> list[str]:
        taken = {name for columns in roles.values() for name in columns}
        taken |= successors if role in ("observation", "action", "action_mask") else set()
        return [name for name in header.names if name not in taken]

    usual_names = request.earlier.usual_names or USUAL_NAMES
    wanted = [role for role in usual_names if _is_open(role, roles, request.settings)]
    for role in wanted:
        roles[role] = recognized(role, free(role), usual_names)
    if not (roles["observation"] or roles["action"]):
        for role in (role for role in wanted if not roles[role]):
            roles[role] = _lettered(role, free(role))


def _require_sound(roles: Roles, header: Header, request: Request) -> None:
    needed = [] if request.settings.observation is not None else ["observation"]
    for role in needed if request.to_act_on else [*needed, "action"]:
        if not roles.get(role):
            hint = ", or give [] if decisions have no context" if role == "observation" else ""
            raise InputError(
                f"{header.place}: no column is named like the {role}. The columns are: "
                f"{listed(header.names)}. Say which with "
                f"--gin_bindings=\"TableColumns.{role}=['NAME', ...]\"{hint}."
            )
    alike = collections.Counter(name.casefold() for name in header.names)
    for role, columns in roles.items():
        is_guessed = not request.settings.given(role) and role not in request.earlier.columns
        for name in columns:
            if header.counts[name] > 1 or (is_guessed and alike[name.casefold()] > 1):
                raise InputError(
                    f"{header.place}: more than one column is named {name!r}. Rename one."
                )


def _successors(header: Header) -> dict[str, str]:
    """For a column such as level, the one named next_level, level_next or level'."""
    by_text = {loose(name.replace("'", "prime")): name for name in header.names}
    marks = ["^next", "next", "^new", "prime$", "tp1$", r"(?<=^s)p(?=\d*$)", r"^n(?=s\d*$)"]
    found: dict[str, str] = {}
    for mark in map(re.compile, marks):
        for text, name in by_text.items():
            base = by_text.get(mark.sub("", text, count=1), name)
            # Elsewhere, new_users is more likely a feature of its own than the next users.
            if base != name and (mark.pattern != "^new" or text.startswith(("newobs", "newstate"))):
                found.setdefault(base, name)
    return found


def _lettered(role: str, names: Sequence[str]) -> list[str]:
    """The textbook's s, a and r."""
    pattern = _LETTERS.get(role, "(?!)") + ("_?[0-9]*" if role in _VECTORS else "")
    return _in_order([name for name in names if re.fullmatch(pattern, name.casefold())])


def _in_order(names: list[str]) -> list[str]:
    return sorted(names, key=lambda name: natural_order(loose(name)))


@functools.lru_cache(maxsize=2**15)
def _spellings(name: str) -> tuple[str, str]:
    return loose(name), re.sub(r"^(next|new|action(?=_mask_))_", r"\1", _words(name))


def _words(name: str) -> str:
    """Lower case, with one underscore between words."""
    return re.sub(r"[\W_]+", "_", name.casefold())

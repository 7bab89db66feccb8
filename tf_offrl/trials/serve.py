"""Serves a policy that tf_offrl exported as ONNX, alone or in a live trial.

    step = Policy("policy.onnx").act({"room": 18.5, "mode": "night"})
    step = Trial("trial").act("c-1041", {"basket": 61.5}, incumbent={"offer": "email"})

This file needs only NumPy and ONNX Runtime. Copy it wherever the policy runs.
"""

from __future__ import annotations

import dataclasses
import datetime
import functools
import hashlib
import json
import math
import os
import re
import sqlite3
import statistics
import threading
import time
import unicodedata
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

CANDIDATE, INCUMBENT = "candidate", "incumbent"
PLAN, MODEL, LEDGER, STOP = "plan.json", "policy.onnx", "ledger.sqlite", "STOP"
NOT_VALID, OUT_OF_RANGE, LIMIT, STOPPED = "not valid", "out of range", "limit", "stopped"

_NO_CATEGORY = ("", "nan", "n/a", "#n/a", "<na>", "null")
_NO_NUMBER = (*_NO_CATEGORY, "na", "none", "-")
_WORDS = {
    **dict.fromkeys("true t yes y wahr vrai verdadero vero waar".split(), 1.0),
    **dict.fromkeys("false f no n falsch faux falso onwaar".split(), 0.0),
}
_LONG_PAUSE = 10  # Steps, after which a plant's policy forgets what came before.


@dataclasses.dataclass(frozen=True)
class Step:
    """`action` is by column, or None. `reason` says why it is not the policy's own, if it is not.

    `propensity` is the action's probability, or its density if amounts were explored.
    """

    action: dict[str, Any] | None
    valid: bool
    in_range: bool
    within_limits: bool
    propensity: float | None = None
    reason: str | None = None
    arm: str | None = None


@dataclasses.dataclass
class Proposal:
    """What the policy would do, as a vector of amounts or as one choice's index."""

    cells: dict[str, Any]
    observation: Any = None
    action: Any = None
    state: Any = None
    allowed: Any = None
    previous: Any = None
    valid: bool = False
    in_range: bool = False
    broken_limit: str | None = None
    fault: str = "a reading or an input is missing or not finite"

    def flags(self) -> tuple[bool, bool, bool]:
        """No limit is checked on readings that are not valid, so they are not within limits."""
        return self.valid, self.in_range, self.valid and not self.broken_limit

    def objection(self, *, needs_range: bool) -> str | None:
        if not self.valid:
            return f"{NOT_VALID}: {self.fault}"
        if self.broken_limit:
            return f"{LIMIT}: {self.broken_limit}"
        return OUT_OF_RANGE if needs_range and not self.in_range else None


class Policy:
    """`fallback` is the action, by column, for a step on which the policy cannot be used.

    Without one, such a step gets the export's `--fallback`, or else no action.
    """

    def __init__(
        self, path: str | os.PathLike[str], fallback: Any = None, seed: int | None = None
    ) -> None:
        import onnxruntime

        self.about = json.loads(Path(f"{os.fspath(path)}.json").read_bytes())
        if "serving" not in self.about:
            raise ValueError(f"{path} was exported before serve.py existed. Export it again.")
        self._serving, self.actions = self.about["serving"], Actions(self.about)
        self.trim = self._serving["trim"]
        self._fallback = None if fallback is None else self.actions.by_column(fallback)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # One row is little work, and a pool would not fork.
        model = Path(path).read_bytes()
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self._outputs = [output.name for output in self._session.get_outputs()]
        self._rng, self._memories = np.random.default_rng(seed), dict[Any, Any]()
        table = self.about["encoding"] or {}
        self._features, self._fills = table.get("features"), dict(table.get("fills", ()))
        self._missing, self._decimal = table.get("missing", ()), table.get("decimal", ".")
        self._held = [
            feature["name"]
            for feature in self._features or ()
            if self._fills.get(feature["name"], "hold" if table["hold"] else "") == "hold"
        ]
        self._remembers = bool(
            self.about["stateful"]
            or self._held
            or self._serving["never"]
            or self.about["action"].get("max_change")
        )

    def act(self, readings: Any, unit: Any = None, incumbent: Any = None, **inputs: Any) -> Step:
        """`readings` are by name. Each `unit` has a history of its own, until you `reset` it.

        Given `incumbent`, the present controller's action, that is taken whenever it would be in
        a trial. `inputs` are `action_mask`, `goal`, `previous_reward` and `previous_action`.
        """
        if self.trim and incumbent is None:
            raise ValueError(
                "This policy was proven only within a distance of the present controller's "
                "action. Pass that action as incumbent."
            )
        other = self._fallback if incumbent is None else self.actions.by_column(incumbent)
        memory = self._memories.get(unit, {})
        found = self.propose(self.select(readings, inputs), memory, other, self._rng)
        reason = found.objection(needs_range=incumbent is not None)
        if reason is None:
            other = self.actions.to_columns(found.action)
        elif other is None and self._serving["has_fallback"]:
            other = self._exported_fallback(found)
        if self._remembers:
            self._memories[unit] = self.remember(memory, found, other)
        is_certain = other is not None and (reason or "noise" not in self.about["inputs"])
        return Step(other, *found.flags(), 1.0 if is_certain else None, reason)

    def reset(self, unit: Any = None) -> None:
        """Forgets a unit's history and held readings. Call it when an episode ends."""
        self._memories.pop(unit, None)

    def select(self, readings: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Those of the caller's values that the policy or a limit reads, under their own names."""
        if unknown := set(inputs) - {"action_mask", "goal", "previous_reward", "previous_action"}:
            raise TypeError(f"act() takes no input called {min(unknown)}.")
        if self._features and not hasattr(readings, "keys"):
            if len(self._features) > 1:
                raise TypeError(f"Give the readings by name: {self._serving['reads']}.")
            readings = {self._features[0]["name"]: readings}
        elif not hasattr(readings, "keys"):
            is_tuple = len(self.about["inputs"].get("observation", {"key": [0]})["key"]) > 0
            readings = dict(enumerate(readings)) if is_tuple else {"observation": readings}
        keys = {_loose(key): key for key in readings.keys()} | {str(k): k for k in readings.keys()}
        found = {name: keys.get(name, keys.get(_loose(name))) for name in self._serving["reads"]}
        cells = {name: readings[key] for name, key in found.items() if key is not None}
        return _plain(cells | {name: v for name, v in inputs.items() if v is not None})

    def propose(
        self, cells: dict[str, Any], memory: Mapping[str, Any], incumbent: Any, rng: Any
    ) -> Proposal:
        found = Proposal(dict(cells), state=memory.get("state"))
        for name, value in {**self._fills, **dict.fromkeys(self._held)}.items():
            if self._is_blank(name, cells.get(name)):
                found.cells[name] = memory.get("cells", {}).get(name) if value is None else value
        feeds, faults = self._feeds(found, memory, rng)
        outputs = dict(zip(self._outputs, self._session.run(None, feeds), strict=True))
        found.valid, found.in_range = bool(outputs["valid"][0]), bool(outputs["in_range"][0])
        found.fault = faults[0] if faults else found.fault
        found.action = self.actions.from_output(outputs["action"][0])
        if not found.valid:
            return found
        found.state = outputs["next_policy_state"][0] if "next_policy_state" in outputs else None
        if self.trim:
            found.action = np.clip(found.action, *self.actions.box(incumbent, self.trim))
            if not np.isfinite(found.action).all():
                found.valid, found.fault = False, "the incumbent's action is not a number"
                return found
        found.broken_limit = self.broken_limit(found, memory, found.action)
        if not (found.broken_limit or outputs.get("within_limits", [True])[0]):
            found.broken_limit = "the model's own check"
        return found

    def broken_limit(self, found: Proposal, memory: Mapping[str, Any], action: Any) -> str | None:
        """One that speaks of the next step is checked a step late, on what has just happened."""
        now, before = found.cells | self.actions.to_columns(action), memory.get("cells")
        for limit in self._serving["never"]:
            rows = {-1: before or now, 0: now}
            if limit["looks_ahead"]:
                rows = {-1: before or now, 0: before or now, 1: now}
            if _is_true(limit["condition"], rows, self._decimal):
                return limit["limit"]
        return None

    def remember(self, memory: Mapping[str, Any], found: Proposal, taken: Any) -> dict[str, Any]:
        """A policy that sees its past actions is told of the one that was really taken."""
        state, place = found.state, self._serving["action_in_state"]
        vector = None if taken is None else self.actions.to_vector(taken)
        if place and found.valid and vector is not None and np.isfinite(vector).all():
            state = np.array(state)
            state[place["slots"]] = self.actions.features(vector) * place["scale"] + place["shift"]
        last = memory.get("action") if vector is None else vector
        return _plain({"state": state, "cells": found.cells | (taken or {}), "action": last})

    def _exported_fallback(self, found: Proposal) -> dict[str, Any] | None:
        """Within the mask and `max_change`, which the model applies only if a row is not valid."""
        action = self.actions.from_output(np.float32(self.about["action"]["fallback"]))
        if found.allowed is not None and found.allowed[int(action[0])] == 0:
            return None
        if most := self.about["action"].get("max_change"):
            most = np.where(self.actions.is_amount, np.ravel(most), np.inf)
            near = np.clip(action, found.previous - most, found.previous + most)
            action = near if found.valid else found.action
        return self.actions.to_columns(action)

    def _feeds(
        self, found: Proposal, memory: Mapping[str, Any], rng: Any
    ) -> tuple[dict[str, np.ndarray], list[str]]:
        """The model's inputs, with NaN for what cannot be read, and a word on each such cell."""
        feeds, faults, cells = {}, list[str](), found.cells
        flat = self._encode(cells, faults) if self._features else None
        parts = []
        value: Any
        for name, entry in self.about["inputs"].items():
            role, shape = self._serving["roles"][name], (1, *entry["shape"])
            size = math.prod(shape)
            if role == "observation" and flat is not None:
                value, flat = flat[:size], flat[size:]
            elif role == "observation":
                first, *rest = map(str, entry["key"] or ["observation"])
                value = functools.reduce(_entry, rest, cells.get(first))
            elif role == "noise":
                value = rng.standard_normal(size)
            elif role == "policy_state":
                value = np.zeros(size) if found.state is None else found.state
            elif role == "action_mask":
                value = found.allowed = self._mask(cells)
            elif role == "previous_action":
                given = cells.get(role)
                value = memory.get("action") if given is None else self.actions.to_vector(given)
                found.previous = _numbers(value, size, ".")
            else:
                value = cells.get(role, 0 if role == "previous_reward" and not memory else None)
            numbers = _numbers(value, size, self._decimal)
            if not np.isfinite(numbers).all():
                faults.append(f"{name} is missing or not finite")
            feeds[name] = numbers.reshape(shape)
            parts += [numbers] if role == "observation" else []
        found.observation = np.concatenate(parts)
        return feeds, faults

    def _encode(self, cells: Mapping[str, Any], faults: list[str]) -> np.ndarray:
        blocks = []
        for feature in self._features or ():
            name, known = feature["name"], feature["categories"]
            cell = None if self._is_blank(name, cells.get(name)) else cells[name]
            if known:
                index = _position(cell, known)
                block = np.where(index < 0, np.nan, np.arange(len(known)) == index)
            else:
                block = _numbers(cell, math.prod(feature["shape"]), self._decimal)
            if not np.isfinite(block).all():
                faults.append(f"{name} is {cells[name]!r}" if name in cells else f"no {name}")
            blocks.append(block)
        return np.concatenate(blocks)

    def _mask(self, cells: Mapping[str, Any]) -> np.ndarray:
        """From a flag for each choice, a list of the allowed ones, or the log's own columns."""
        columns, names = self._serving["mask_columns"], self.actions.choice_names
        given = cells.get("action_mask", cells.get(columns[0]) if len(columns) == 1 else None)
        if given is None:
            given = [cells.get(name) for name in columns]
        if isinstance(given, str):
            apart = r"[,;|]" if any(" " in name for name in names) else r"[,;|\s]"
            pieces = given if re.fullmatch("[01]{2,}", given) else re.split(apart, given)
            given = [entry for piece in pieces if (entry := piece.strip("[](){}'\" "))]
        given = given if isinstance(given, list) else [given]
        flags = _numbers(given, len(names), ".")
        listed = [_position(entry, names) for entry in given]
        # [0, 1] could be either, and the column's name decides.
        is_a_list = "action_mask" not in cells and "mask" not in "".join(columns).lower()
        is_a_list &= len(columns) == 1 and sorted(listed) == [0, 1]
        if np.isin(flags, (0, 1)).all() and not is_a_list:
            return flags
        is_known = min(listed, default=-1) >= 0
        return np.where(is_known, np.isin(np.arange(len(names)), listed), np.nan)

    def _is_blank(self, name: str, cell: Any) -> bool:
        is_text = any(f["name"] == name and f["categories"] for f in self._features or ())
        text = _category(cell)
        return text.lower() in (_NO_CATEGORY if is_text else _NO_NUMBER) or any(
            text == _category(code) for code in self._missing
        )


class Actions:
    """Between an action by column and a vector, which holds amounts or one choice's index."""

    def __init__(self, about: Mapping[str, Any]) -> None:
        action = about["action"]
        self._shape, self._is_named = action["shape"], bool(action["columns"])
        self.names, self.discrete = action["columns"] or ["action"], "values" in action
        if self.discrete:
            labelled = [label.split(" + ", len(self.names) - 1) for label in action["labels"]]
            self._choices = labelled or [np.ravel(value).tolist() for value in action["values"]]
            self.choice_names = [" + ".join(map(str, choice)) for choice in self._choices]
            self._values = np.reshape(action["values"], (len(self._choices), -1))
            return
        self.low, self.high = np.array(action["low"]), np.array(action["high"])
        none: list[Any] = [[]] * len(self.low)
        self.levels, self._texts = action["levels"] or none, action["texts"] or none
        self.whole = np.array(action["whole"] or [False] * len(self.low))
        self.is_amount = np.array([not levels for levels in self.levels])

    def by_column(self, action: Any) -> dict[str, Any]:
        """An action of one column may be given bare."""
        if not hasattr(action, "keys"):
            if len(self.names) > 1:
                raise TypeError(f"Give the action by column: {self.names}.")
            return {self.names[0]: action}
        keys = {_loose(key): key for key in action.keys()} | {key: key for key in action.keys()}
        if lacking := [name for name in self.names if not {name, _loose(name)} & set(keys)]:
            raise ValueError(f"The action lacks the columns {lacking}.")
        return {name: action[keys.get(name, keys.get(_loose(name)))] for name in self.names}

    def from_output(self, output: Any) -> np.ndarray:
        if self.discrete:
            return np.flatnonzero((self._values == output.ravel()).all(axis=1)).astype(float)
        return np.array([float(str(number)) for number in output.ravel()])  # 0.1, not 0.10000000149

    def to_columns(self, vector: np.ndarray) -> dict[str, Any]:
        if self.discrete:
            cells = self._choices[int(vector[0])]
        else:
            cells = [self._cell(index, number) for index, number in enumerate(vector.tolist())]
        if len(cells) == len(self.names) and (self._is_named or not self._shape):
            return dict(zip(self.names, cells, strict=True))
        if len(self.names) == 1:
            return {self.names[0]: np.reshape(cells, self._shape).tolist()}
        return dict(zip(self.names, np.reshape(cells, (len(self.names), -1)).tolist(), strict=True))

    def to_vector(self, action: Any) -> np.ndarray:
        """With NaN for a choice that the policy does not know."""
        given = self.by_column(action).values()
        cells = [cell for value in given for cell in np.ravel(np.array(value, object)).tolist()]
        if self.discrete:
            known = ([*map(_category, choice)] for choice in self._choices)
            index = _position(" + ".join(map(str, cells)), self.choice_names)
            if index < 0:
                spelled = [*map(_category, cells)]
                index = next((i for i, choice in enumerate(known) if choice == spelled), -1)
            return np.array([index if index >= 0 else math.nan], float)
        if len(cells) != len(self.low):
            raise ValueError(f"An action has {len(self.low)} values, and not {len(cells)}.")
        return np.array(
            [
                [*levels, math.nan][_position(cell, texts)] if texts else _number(cell, ".")
                for cell, levels, texts in zip(cells, self.levels, self._texts, strict=True)
            ]
        )

    def features(self, vector: np.ndarray) -> np.ndarray:
        if self.discrete:
            return np.arange(len(self._choices)) == vector[0]
        return np.clip(vector, self.low, self.high)

    def box(self, incumbent: Any, trim: Any) -> tuple[np.ndarray, np.ndarray]:
        """The bounds, with each amount brought within `trim` of the incumbent's."""
        if not trim:
            return self.low, self.high
        centre = self.to_vector(incumbent)
        ends = centre - trim, centre + trim
        least = np.where(self.whole, np.minimum(np.ceil(ends[0]), np.round(centre)), ends[0])
        most = np.where(self.whole, np.maximum(np.floor(ends[1]), np.round(centre)), ends[1])
        low, high = (
            np.where(self.is_amount, np.clip(side, least, most), side)
            for side in (self.low, self.high)
        )
        return low, high

    def _cell(self, index: int, number: float) -> Any:
        if levels := self.levels[index]:
            nearest = int(np.argmin(np.abs(np.subtract(levels, number))))
            number = (self._texts[index] or levels)[nearest]
            return int(number) if isinstance(number, float) and number.is_integer() else number
        return round(number) if self.whole[index] else number


class Trial:
    """Serves the trial that `plan_trial` wrote to `folder`, from any processes of one machine.

    `share` replaces the plan's chance of the candidate for new units, as in a cautious start.
    """

    def __init__(self, folder: str | os.PathLike[str], share: float | None = None) -> None:
        self.folder = Path(folder).absolute()
        self.plan = json.loads((self.folder / PLAN).read_bytes())
        self.share = self.plan["share"] if share is None else share
        if not 0 < self.share < 1:
            raise ValueError(f"share must lie between 0 and 1, not {share}.")
        self._local = threading.local()
        for name, digest in self._ledger().execute("SELECT name, sha256 FROM frozen").fetchall():
            if hashlib.sha256((self.folder / name).read_bytes()).hexdigest() != digest:
                raise ValueError(f"{self.folder / name} has changed since the trial was planned.")
        self.close()  # A connection must not be carried into a forked process.
        self.policy = Policy(self.folder / MODEL)

    @property
    def is_stopped(self) -> bool:
        return (self.folder / STOP).exists()

    def stop(self) -> None:
        """From now on, every process serves the incumbent."""
        (self.folder / STOP).write_text("Stopped by hand.\n")

    def close(self) -> None:
        """Closes this thread's connection to the ledger. Acting opens it again."""
        if connection := vars(self._local).pop(str(os.getpid()), None):
            connection.close()

    def act(self, unit: Any, readings: Any, incumbent: Any, **inputs: Any) -> Step:
        """`unit` is an episode's id, or for a plant the time. `incumbent` is what the present
        controller would do now. `inputs` are those of `Policy.act`.
        """
        incumbent = self.policy.actions.by_column(incumbent)
        cells, moment = self.policy.select(readings, inputs), None
        if self.plan["block"]:
            moment = _moment(unit, self.plan["seconds"])
            unit = math.floor(moment / self.plan["block"])
        if not (name := unit_name(unit)):
            raise ValueError(f"A unit needs a name, and {unit!r} is none.")
        try:
            with self._ledger() as ledger:  # It commits before the caller can act.
                ledger.execute("BEGIN IMMEDIATE")
                return self._record(ledger, name, moment, cells, incumbent)
        except sqlite3.Error as error:
            reason = f"{STOPPED}: the ledger cannot be written ({error})"
            warnings.warn(f"The incumbent acts, as the trial is {reason}.", stacklevel=2)
            return Step(incumbent, False, False, False, 1.0, reason, INCUMBENT)

    def decide(
        self, entry: Mapping[str, Any], memory: Mapping[str, Any]
    ) -> tuple[Step, Proposal, dict[str, Any]]:
        """The step for an entry of the ledger, and the next memory. An audit calls it again."""
        policy, incumbent, is_candidate = self.policy, entry["incumbent"], entry["arm"]
        rng = np.random.default_rng(_hash(self.plan["salt"], f"noise:{entry['number']}"))
        found = policy.propose(entry["cells"], memory, incumbent, rng)
        reason = STOPPED if entry["stopped"] else found.objection(needs_range=True)
        theirs = policy.actions.to_vector(incumbent)
        ours, chance, chance_of_theirs = (
            (theirs, 1.0, 1.0) if reason else self._explore(found, memory, incumbent, rng)
        )
        acts = is_candidate and reason is None
        # The two arms are one logging policy, which grows surer of its arm as it acts.
        belief = memory["belief"] if memory.get("unit") == entry["unit"] else entry["share"]
        by_candidate = chance if acts else chance_of_theirs
        by_incumbent = float(not acts or np.array_equal(ours, theirs))
        propensity, belief = mix_arms(belief, by_candidate, by_incumbent)
        action = policy.actions.to_columns(ours) if acts else incumbent
        memory = policy.remember(memory, found, action)
        memory |= {"unit": entry["unit"], "belief": belief, "time": entry["time"]}
        arm = CANDIDATE if is_candidate and not entry["stopped"] else INCUMBENT
        return Step(action, *found.flags(), propensity, reason, arm), found, memory

    def memory_before(self, stored: str | None, moment: float | None) -> dict[str, Any]:
        memory = json.loads(stored or "{}")
        if memory and moment is not None:
            if abs(moment - memory["time"]) > _LONG_PAUSE * self.plan["step"]:
                return {"cells": {}, "unit": memory["unit"], "belief": memory["belief"]}
        return memory

    def _record(
        self, ledger: Any, unit: str, moment: float | None, cells: Any, incumbent: Any
    ) -> Step:
        is_stopped = self.is_stopped
        known = ledger.execute("SELECT share, arm FROM units WHERE unit = ?", [unit]).fetchone()
        share, arm = known or (self.share, assign(self.plan["salt"], unit, self.share))
        if not (known or is_stopped):
            ledger.execute("INSERT INTO units VALUES (NULL, ?, ?, ?)", [unit, share, int(arm)])
        (number,) = ledger.execute("SELECT coalesce(max(number), 0) + 1 FROM steps").fetchone()
        if moment is None:
            query = "SELECT memory FROM steps WHERE unit = ? ORDER BY number DESC LIMIT 1"
            last = ledger.execute(query, [unit]).fetchone()
        else:  # A plant's history runs on through both arms.
            last = ledger.execute("SELECT memory FROM steps ORDER BY number DESC").fetchone()
        entry = {"number": number, "unit": unit, "time": moment, "cells": cells, "arm": arm}
        entry |= {"incumbent": incumbent, "share": share, "stopped": is_stopped}
        step, found, memory = self.decide(entry, self.memory_before(last and last[0], moment))
        if known or not is_stopped:
            actions = map(self.policy.actions.to_vector, (incumbent, step.action))
            vectors = found.observation, found.action, *actions
            ledger.execute(
                "INSERT INTO steps VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                [
                    *(number, unit, moment, time.time(), step.reason, step.propensity),
                    *(json.dumps(_plain(v)) for v in (cells, incumbent, step.action, memory)),
                    *(np.float32(vector).tobytes() for vector in vectors),
                ],
            )
        return step

    def _explore(
        self, found: Proposal, memory: Mapping[str, Any], incumbent: Any, rng: Any
    ) -> tuple[np.ndarray, float | None, float]:
        """The candidate's action and its chance, and the chance that it takes the incumbent's."""
        policy, rate, actions = self.policy, self.plan["explore"], self.policy.actions
        theirs = actions.to_vector(incumbent)
        if not rate:
            return found.action, 1.0, float(np.array_equal(found.action, theirs))
        if actions.discrete:
            options = [
                index
                for index in range(len(actions.choice_names))
                if (found.allowed is None or found.allowed[index])
                and not policy.broken_limit(found, memory, np.array([index]))
            ]
            draws = [_choice(found.action[0], options, rate, rng)]
        else:
            low, high = actions.box(incumbent, policy.trim)
            draws = [
                _choice(found.action[i], actions.levels[i], rate, rng)
                if actions.levels[i]
                else _amount(found.action[i], (low[i], high[i]), rate * width, whole, rng)
                for i, (width, whole) in enumerate(
                    zip(actions.high - actions.low, actions.whole, strict=True)
                )
            ]
        action = np.array([value for value, _, _ in draws], float)
        of_theirs = math.prod(
            mass(value) for (_, _, mass), value in zip(draws, theirs, strict=True)
        )
        if policy.broken_limit(found, memory, action):
            return found.action, None, of_theirs  # It passed the limits, but has no density.
        return action, math.prod(chance for _, chance, _ in draws), of_theirs

    def _ledger(self) -> sqlite3.Connection:
        connections, process = vars(self._local), str(os.getpid())
        if process not in connections:
            address = f"{(self.folder / LEDGER).as_uri()}?mode=rw"
            connection = sqlite3.connect(address, 30, isolation_level=None, uri=True)
            connection.execute("PRAGMA synchronous = NORMAL")
            connections[process] = connection
        return connections[process]


def unit_name(unit: Any) -> str:
    """One spelling, so that 7, 7.0 and "7" are one unit. An id of several columns is a tuple."""
    if isinstance(unit, (tuple, list)):
        return "/".join(map(unit_name, unit))
    text = "" if unit is None else unicodedata.normalize("NFKC", str(unit)).strip()
    return "" if text.lower() == "nan" else text.removesuffix(".0")


def assign(salt: str, unit: str, share: float) -> bool:
    """Whether the unit gets the candidate."""
    return _hash(salt, unit) / 2**48 < share


def mix_arms(
    belief: float, by_candidate: float | None, by_incumbent: float
) -> tuple[float | None, float]:
    """An action's propensity under both arms, and then the chance that the arm is the candidate."""
    if by_candidate is None:
        return None, belief if by_incumbent else 1.0
    propensity = belief * by_candidate + (1 - belief) * by_incumbent
    return propensity, belief * by_candidate / propensity if propensity else belief


def _hash(salt: str, text: str) -> int:
    digest = hashlib.sha256(f"{salt}:{text}".encode(errors="backslashreplace")).digest()
    return int.from_bytes(digest[:6], "big")


# A drawn value, its probability or density, and the probability of exactly any other value.
Draw = tuple[float, float, Callable[[float], float]]


def _choice(best: float, options: list[Any], rate: float, rng: Any) -> Draw:
    def mass(value: float) -> float:
        is_best, is_option = np.isclose(value, best), np.isclose(value, options).any()
        return float((1 - rate) * is_best + rate * is_option / len(options))

    value = options[rng.integers(len(options))] if rng.random() < rate else best
    return value, mass(value), mass


def _amount(centre: float, ends: Any, spread: float, is_whole: bool, rng: Any) -> Draw:
    """From a normal distribution that is cut at the ends, since clipping would pile up there."""
    if ends[0] >= ends[1] or not spread:
        return centre, 1.0, lambda value: float(value == centre)
    normal, half = statistics.NormalDist(centre, spread), 0.5 * is_whole
    below, up_to = normal.cdf(ends[0] - half), normal.cdf(ends[1] + half)
    value = normal.inv_cdf(min(max(rng.uniform(below, up_to), 1e-15), 1 - 1e-15))
    value = float(min(max(round(value) if is_whole else value, ends[0]), ends[1]))

    def mass(value: float) -> float:
        if not (is_whole and ends[0] <= value <= ends[1] and value == round(value)):
            return 0.0
        return (normal.cdf(value + half) - normal.cdf(value - half)) / (up_to - below)

    return value, mass(value) if is_whole else normal.pdf(value) / (up_to - below), mass


def _moment(given: Any, seconds: float | None) -> float:
    """In the units of the log's clock. As in a log, a date with no zone counts as UTC."""
    if isinstance(given, np.datetime64):
        given = given.astype("datetime64[us]").item()
    if isinstance(given, str) and math.isnan(_number(given, ".")):
        given = datetime.datetime.fromisoformat(given.strip().replace("Z", "+00:00"))
    if isinstance(given, datetime.date) and not isinstance(given, datetime.datetime):
        given = datetime.datetime(given.year, given.month, given.day)
    if isinstance(given, datetime.datetime):
        if seconds is None:
            raise ValueError("The log's clock holds plain numbers, so give the time as one.")
        zone = given.tzinfo or datetime.timezone(datetime.timedelta())
        return given.replace(tzinfo=zone).timestamp() / seconds
    if not math.isfinite(moment := _number(given, ".")):
        raise ValueError(f"This trial's unit is a block of time, and {given!r} is not a time.")
    return moment


def _is_true(condition: Any, rows: Mapping[int, Mapping[str, Any]], decimal: str) -> bool:
    """A condition is ["column", name, offset], [a NumPy function, *arguments], or a constant."""

    def value(node: Any) -> Any:
        if not isinstance(node, list):
            return node
        if node[0] == "column":
            if not _category(cell := rows[node[2]].get(node[1])):
                raise LookupError
            return cell
        name, arguments = node[0], [value(each) for each in node[1:]]
        if name == "entry":
            return np.ravel(arguments[0])[int(arguments[1])]
        numbers = [_number(each, decimal) for each in arguments]
        if name in ("equal", "not_equal") and np.isnan(numbers).any():
            return float((_category(arguments[0]) == _category(arguments[1])) == (name == "equal"))
        if name in ("minimum", "maximum"):
            return float(functools.reduce(getattr(np, name), numbers))
        return float(getattr(np, name)(*numbers))

    try:
        with np.errstate(all="ignore"):
            return bool(_number(value(condition), decimal) > 0)
    except LookupError:  # It reads a column that the caller does not have. The log will show it.
        return False


def _category(cell: Any) -> str:
    text = "" if cell is None else unicodedata.normalize("NFKC", str(cell)).strip()
    if text.lower() in (*_NO_CATEGORY, "true", "false"):
        return "" if text.lower() in _NO_CATEGORY else text.lower()
    return re.sub(r"^(-?\d+)(?:(\.\d*[1-9])0*|\.0*)$", r"\1\2", text)


def _position(cell: Any, known: list[str]) -> int:
    spellings = () if cell is None else (str(cell).strip(), _category(cell))
    return next((known.index(text) for text in spellings if text in known), -1)


def _number(cell: Any, decimal: str) -> float:
    if isinstance(cell, str):
        text = unicodedata.normalize("NFKC", cell).strip().lower().replace("\u2212", "-")
        if decimal == "," and "," in text:
            text = text.replace(".", "").replace(",", ".")
        cell = _WORDS.get(text, text)
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _numbers(value: Any, size: int, decimal: str) -> np.ndarray:
    """All NaN if there are not `size` of them."""
    if isinstance(value, str) and value.strip().startswith(("[", "(")):
        value, decimal = re.findall(r"[^\[\](),;\s]+", value), "."
    if not (isinstance(value, np.ndarray) and value.dtype.kind in "fb"):
        value = [_number(cell, decimal) for cell in np.ravel(np.array(value, object))]
    with np.errstate(over="ignore"):
        return np.array(value if len(value) == size else [math.nan] * size, np.float32)


def _entry(container: Any, key: str) -> Any:
    if isinstance(container, list):
        container = {str(index): value for index, value in enumerate(container)}
    return container.get(key) if isinstance(container, dict) else None


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(each) for each in value]
    if isinstance(value, (np.float32, np.float16)):
        return float(str(value))
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if value is None or isinstance(value, (str, int, float, list)) else str(value)


def _loose(name: Any) -> str:
    return re.sub(r"[\W_]+", "", str(name).casefold())

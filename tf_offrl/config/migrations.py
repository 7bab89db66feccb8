"""How the runs of 1.0.0 and 1.1.0, and the programs that began them, are read today.

`released_settings.json` holds those releases' defaults, and what each of their gin files changed.
It is a record, so it is never regenerated.
"""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tf_offrl.base.errors import InputError
from tf_offrl.config.experiment import Experiment
from tf_offrl.core.agent_settings import AgentSettings

# Kept in run.json. The runs of 1.0.0 and 1.1.0 have 1.
DEFAULTS_REVISION = 2

# The values under which settings that were added later act as those releases did.
_BEFORE_THEY_EXISTED: dict[str, dict[str, Any]] = {"MOPO": {"penalty_units": "logged"}}

# What each release corrected in the data, and the names by which it found columns.
_REPAIRS = {"1.0": [], "1.1": ["layout", "seams", "done", "reset_observations"]}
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
_ADDED_IN_1_1 = {
    "terminal": "isterminated isdone",
    "timeout": "istruncated timelimittruncated infotimelimittruncated",
    "episode": "episodeidx episodenumber episodenum episodeno epid ep trajectoryid trajid "
    "trajectoryindex trajindex trajidx trajectory traj rolloutid rollout",
    "stream": "((env|environment|agent|worker|vector)(id|idx|index|num|rank)|env)",
    "episode_end": "islast episodeend",
    "time": "stepid stepindex stepidx stepnumber frameindex",
    "action_mask": "actionmask allowedaction legalaction validaction availableaction availaction",
    "next_action_mask": "nextactionmask nextallowedaction actionmasknext",
    "propensity": "propensity propensityscore actionprob actionprobability actionpropensity pscore "
    "actionprobabilitie allactionprobabilitie",
}
_USUAL_NAMES = {
    "1.0": _NAMES_IN_1_0,
    "1.1": {
        role: f"{_NAMES_IN_1_0.get(role, '')} {_ADDED_IN_1_1.get(role, '')}"
        for role in _NAMES_IN_1_0 | _ADDED_IN_1_1
    },
}


def completed(stored: dict[str, Any], agent_class: type[AgentSettings]) -> dict[str, Any]:
    """A config.json with the settings that its release lacked, at the values that it acted by."""
    name = stored["Experiment"]["agent"]
    stored = stored | {name: _former_defaults(agent_class) | stored[name]}
    migrated: dict[str, Any] = {
        name: {} if isinstance(values, dict) else values for name, values in stored.items()
    }
    for section, values in ((s, v) for s, v in stored.items() if isinstance(v, dict)):
        for found in filter(None, (binding(section, *entry) for entry in values.items())):
            migrated[found[0]][found[1]] = found[2]
    return migrated


def binding(section: str, name: str, value: Any) -> tuple[str, str, Any] | None:
    """Today's form of a line in those releases' config.gin or config.json, if it has one."""
    if (section, name) == ("TableColumns", "rules"):  # `record` takes it into account.
        return None
    if (section, name) == ("Online", "init_from"):
        return ("Experiment", name, value) if value else None
    return section, name, "none" if (name, value) == ("reward_tune", "affine") else value


def record(info: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    """A run.json of format 1, as format 2 has it."""
    seen, data = info["task"]["observations"], info["dataset"]
    seen["parts"] = [{"image": seen["is_image"]} | part for part in seen["parts"]]
    if data and "whole_fingerprint" in data:  # 1.0.0 did not say what it took a subsample of.
        data["whole_fingerprint"] = data["whole_fingerprint"] or data["fingerprint"]
    elif data and not config.get("Experiment", {}).get("n_train"):
        data["whole_fingerprint"] = data["fingerprint"]
    for old, new in (("sketch", "sketches"), ("earlier_sketches", "earlier_sketches")):
        info[new] = [{"kind": "stretches", "hashes": info[old]}] if info.get(old) else []
    release = config.get("TableColumns", {}).get("rules", "1.0") or "1.1"
    features = (seen.get("encoding") or {}).get("features", ())
    info["reading"] = {
        "columns": {"observation": [feature["name"] for feature in features]} if features else {},
        "action_type": "discrete" if info["task"]["actions"]["values"] else "continuous",
        "action_shift": 0,
        "repairs": _REPAIRS[release],
        "usual_names": _USUAL_NAMES[release],
    }
    return info | {"defaults_revision": 1}


def continuing(experiment: Experiment, earlier: AgentSettings) -> Experiment:
    """A setting whose default has changed, if left unset, takes the value in `earlier`."""
    agent = experiment.agent
    if type(agent) is not type(earlier):
        return experiment
    unset = _former_defaults(type(agent)).keys() - agent.given_
    return _with_agent_values(experiment, {name: getattr(earlier, name) for name in unset})


def as_released(experiment: Experiment) -> Iterator[Experiment]:
    """What the program that asks for `experiment` may have asked those releases for.

    Whatever the program chose itself stays. The rest came from a default or a shipped gin file.
    """
    agent = experiment.agent
    for today, released in _presets_in(experiment) if agent.from_gin_ else ():
        with contextlib.suppress(InputError):  # Its own choices may contradict the old file.
            yield _with_released_preset(experiment, today, released)
    former = _former_defaults(type(agent))
    with contextlib.suppress(InputError):
        yield _with_agent_values(experiment, {n: former[n] for n in former.keys() - agent.given_})


def _presets_in(experiment: Experiment) -> Iterator[tuple[Experiment, dict[str, Any]]]:
    """Each shipped file that the program may have read: as it is today, and as it was released."""
    from tf_offrl.config import gin_files, gin_reader  # A Python program need not load gin.

    agent, is_online = experiment.agent, experiment.online is not None
    presets = [
        (gin_reader.parse([str(gin_files.packaged_folder() / file)], online=is_online), versions)
        for file, versions in _released()["presets"].get(type(agent).__name__, {}).items()
    ]
    # A file that includes another comes before it.
    for today, versions in sorted(presets, key=lambda preset: -len(preset[0].agent.given_)):
        if type(today.agent) is type(agent) and today.agent.given_ <= agent.given_:
            yield from ((today, released) for released in versions)


def _with_released_preset(
    experiment: Experiment, today: Experiment, released: dict[str, Any]
) -> Experiment:
    def earlier_values(ours: Any, presets: Any, defaults: dict[str, Any]) -> dict[str, Any]:
        section = type(ours).__name__
        return {
            name: released.get(f"{section}.{name}", default)
            for name, default in defaults.items()
            if getattr(ours, name) == getattr(presets, name)
        }

    agent = experiment.agent
    defaults = type(agent)().values() | _former_defaults(type(agent))
    chosen = agent.given_ - today.agent.given_
    values = earlier_values(agent, today.agent, defaults)
    experiment = _with_agent_values(experiment, {n: values[n] for n in values.keys() - chosen})
    values = earlier_values(experiment, today, {"n_train": None})
    if experiment.online:
        lengths = {"warmup": 10_000, "buffer_size": 1_000_000, "updates_per_step": 1.0}
        online = earlier_values(experiment.online, today.online, lengths)
        values["online"] = dataclasses.replace(experiment.online, **online)
    return dataclasses.replace(experiment, **values)


def _with_agent_values(experiment: Experiment, values: dict[str, Any]) -> Experiment:
    return dataclasses.replace(experiment, agent=dataclasses.replace(experiment.agent, **values))


def _former_defaults(agent_class: type[AgentSettings]) -> dict[str, Any]:
    """Those that differ from today's. A user's class has those that it inherits from ours."""
    released = _released()["defaults"]
    ours: Any = next(
        base
        for base in agent_class.__mro__
        if base.__module__.startswith("tf_offrl.") and base.__name__ in released
    )
    defaults = released[ours.__name__] | _BEFORE_THEY_EXISTED.get(ours.__name__, {})
    return {
        name: defaults[name]
        for name, field in ours.__dataclass_fields__.items()
        if name in defaults
        and field is agent_class.__dataclass_fields__[name]
        and defaults[name] != json.loads(json.dumps(field.default))
    }


@functools.cache
def _released() -> dict[str, Any]:
    return json.loads(Path(__file__).with_name("released_settings.json").read_text())

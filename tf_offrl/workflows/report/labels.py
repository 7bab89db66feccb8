"""Naming results, so that runs share a row only if nothing but the seed differs."""

import collections
import dataclasses
import fnmatch
import hashlib
import json
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from tf_offrl.base.errors import InputError, suggestion
from tf_offrl.workflows.report.results import Result

_Values = Callable[[Result], Mapping[str, Any]]


def with_pooled_draws(
    results: Sequence[Result], patterns: Sequence[str], *, namesakes: bool
) -> list[Result]:
    """Makes one task of the datasets that match a pattern, and of `namesakes`, which share a name.

    Their environments still tell them apart.
    """
    pooled, unused = [], set(patterns)
    for result in results:
        names = [p for p in patterns if fnmatch.fnmatchcase(result.dataset, p)]
        if result.settings and (names or namesakes):
            unused -= set(names)
            name = names[0] if names else result.dataset
            draw = result.fingerprint or result.source
            result = dataclasses.replace(
                result, dataset=name, source=name, fingerprint=None, draw=draw
            )
        pooled.append(result)
    if unused:
        known = {result.dataset for result in results if result.settings}
        hint = suggestion(min(unused), known)
        raise InputError(f"--pool={min(unused)} matches no dataset. {hint}")
    return pooled


def with_labels(results: Sequence[Result]) -> list[Result]:
    known = [result for result in results if result.settings]
    labelled = _told_apart(_with_datasets(_with_agents(known)))
    # A run that left no settings takes the labels of its neighbours in the sweep.
    by_folder = {result.root_dir.parent: result for result in labelled}
    for result in results:
        if not result.settings:
            sibling = by_folder.get(result.root_dir.parent, result)
            labelled.append(
                dataclasses.replace(result, agent=sibling.agent, dataset=sibling.dataset)
            )
    return labelled


def _with_agents(results: Sequence[Result]) -> list[Result]:
    """A setting that differs only between datasets belongs to the task, and is not shown."""
    varying: dict[str, set[str]] = collections.defaultdict(set)
    for group in _groups(results, lambda result: (result.agent, result.dataset)):
        varying[group[0].agent] |= _varying([result.settings for result in group])
    return [
        dataclasses.replace(r, agent=_label(r.agent, r.settings, varying[r.agent])) for r in results
    ]


def _with_datasets(results: Sequence[Result]) -> list[Result]:
    labelled = []
    for namesakes in _groups(results, lambda result: result.dataset):
        by_source = _groups(namesakes, lambda result: (result.source, result.env_id))
        for group in by_source:
            first = group[0]
            name = f"{first.source} in {first.env_id}" if len(by_source) > 1 else first.dataset
            varying = _varying([result.env_options for result in group if result.env_options])
            if len({result.fingerprint for result in group} - {None}) > 1:
                varying.add("fingerprint")
            for result in group:
                values = {
                    "fingerprint": (result.fingerprint or "unknown")[:8],
                    **result.env_options,
                }
                labelled.append(dataclasses.replace(result, dataset=_label(name, values, varying)))
    return labelled


def _told_apart(results: list[Result]) -> list[Result]:
    """A row holds one run of each seed. Where two would meet, it is split by whatever differs."""
    ways: list[_Values] = [
        lambda result: result.details,
        lambda result: {"folder": result.root_dir.parent},
        lambda result: {"run": result.root_dir},
    ]
    for values in ways:
        groups, results = _groups(results, lambda result: (result.dataset, result.agent)), []
        for group in groups:
            varying = _varying([values(r) for r in group]) if _repeats_a_seed(group) else set()
            results += [
                dataclasses.replace(r, agent=_label(r.agent, values(r), varying)) for r in group
            ]
    return results


def _repeats_a_seed(group: Sequence[Result]) -> bool:
    """A mere copy of a run is no repeat."""
    finished = [result for result in group if result.problem is None]
    distinct = {(r.identity, json.dumps([r.details, r.curve[-1]])) for r in finished}
    return len(distinct) > len({result.identity for result in finished})


def _groups(results: Sequence[Result], key: Callable[[Result], Hashable]) -> list[list[Result]]:
    groups = collections.defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return list(groups.values())


def _varying(tables: Sequence[Mapping[str, Any]]) -> set[str]:
    names = {name for table in tables for name in table}
    return {name for name in names if len({repr(table.get(name)) for table in tables}) > 1}


def _label(name: str, values: Mapping[str, Any], shown: set[str]) -> str:
    parts = [f"{key.rpartition('.')[2]}={_brief(v)}" for key, v in values.items() if key in shown]
    return f"{name} ({', '.join(parts)})" if parts else name


def _brief(value: Any) -> str:
    """A Keras object, or anything else too long for a label, is shown by a digest."""
    text = str(value)
    if not isinstance(value, dict | list) or len(text) <= 60:
        return text
    kind = value.get("keras_object", {}).get("class_name", "") if isinstance(value, dict) else ""
    return f"{kind}#{hashlib.sha256(ascii(value).encode()).hexdigest()[:6]}"

"""Gathering the results of many runs, without their checkpoints."""

import collections
import contextlib
import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tf_offrl.base import files
from tf_offrl.base.errors import InputError
from tf_offrl.config import stored_config
from tf_offrl.runs.directory import FAILURE_FILE, Row, RunDirectory, read_rows
from tf_offrl.runs.resume import REPORTING_SETTINGS

_NOT_PART_OF_A_METHOD = {
    *REPORTING_SETTINGS,
    "Experiment.seed",
    "Experiment.env_name",
    "Experiment.strategy",
}


@dataclasses.dataclass(frozen=True)
class Result:
    """`curve` holds the default policy's evaluations. `problem` says why a run has no result."""

    root_dir: Path
    dataset: str
    agent: str
    seed: int | None = None
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    curve: Sequence[Row] = ()
    data_return: float | None = None
    references: Sequence[float] | None = None
    problem: str | None = None
    source: tuple[Any, ...] = ()


def find_results(folders: Sequence[Path]) -> list[Result]:
    roots: dict[Path, Path] = {}
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"There is no folder {folder}.")
        found = [path.parent for name in ("run.json", FAILURE_FILE) for path in folder.rglob(name)]
        for manifest in folder.rglob("sweep.json"):
            found += [manifest.parent / name for name in files.read_json_object(manifest)["runs"]]
        roots |= {root.resolve(): root for root in sorted(found)}
    if not roots:
        raise InputError(f"There are no runs under {', '.join(map(str, folders))}.")
    return _with_labels(_with_newer_defaults([_read(root) for root in roots.values()]))


def _read(root: Path) -> Result:
    directory, failure = RunDirectory(root), root / FAILURE_FILE
    reason = f"failed: {failure.read_text(errors='replace').strip()}" if failure.exists() else None
    unplaced = Result(root, root.parent.parent.name, root.parent.name)
    if not (root / "run.json").exists():
        return dataclasses.replace(unplaced, problem=reason or "not started")
    try:
        info, config, rows = (
            directory.read_info(),
            directory.read_config(),
            read_rows(directory.evaluations),
        )
        experiment, data = config["Experiment"], info["dataset"] or {}
        curve = [row for row in rows if row["policy"] == rows[0]["policy"]]
        env_id = json.loads(info["env_spec"])["id"] if info["env_spec"] else None
        source = data.get("source") or env_id or "arrays"
        if not (directory.has_finished()):
            reason = reason or "unfinished"
        elif not curve:
            reason = "has no evaluations"
        return Result(
            root,
            Path(source).name if Path(source).is_absolute() else source,
            experiment["agent"],
            experiment["seed"],
            _method(config),
            curve,
            data.get("return_mean"),
            info["reference_scores"],
            reason,
            (source, env_id),
        )
    except (InputError, KeyError, TypeError) as error:
        return dataclasses.replace(unplaced, problem=f"unreadable: {error}")


def _method(config: dict[str, Any]) -> dict[str, Any]:
    return {
        f"{section}.{name}": value
        for section, values in config.items()
        if isinstance(values, dict) and section != "TableColumns"
        for name, value in values.items()
        if f"{section}.{name}" not in _NOT_PART_OF_A_METHOD
    }


def _with_newer_defaults(results: list[Result]) -> list[Result]:
    """A run from before a setting existed had its default. Only such runs load their agent."""
    known: dict[str, set[str]] = collections.defaultdict(set)
    for result in results:
        known[result.agent] |= result.settings.keys()

    def completed(result: Result) -> Result:
        if result.settings and known[result.agent] - result.settings.keys():
            with contextlib.suppress(InputError):
                stored = RunDirectory(result.root_dir).read_config()
                config = stored_config.to_json(stored_config.from_json(stored, result.root_dir))
                return dataclasses.replace(result, settings=_method(json.loads(json.dumps(config))))
        return result

    return [completed(result) for result in results]


def _with_labels(results: list[Result]) -> list[Result]:
    """Runs are pooled only if nothing but the seed differs, so labels show whatever else does."""
    sources: dict[str, set[tuple[Any, ...]]] = collections.defaultdict(set)
    values = collections.defaultdict(set)
    for result in results:
        sources[result.dataset] |= {result.source} - {()}
        for name in {
            name for other in results if other.agent == result.agent for name in other.settings
        }:
            if result.settings:
                values[result.agent, result.dataset, name].add(repr(result.settings.get(name)))
    varying = {(agent, name) for (agent, _, name), seen in values.items() if len(seen) > 1}

    def labelled(result: Result) -> Result:
        shown = [
            f"{n.partition('.')[2]}={v}"
            for n, v in result.settings.items()
            if (result.agent, n) in varying
        ]
        agent = f"{result.agent} ({', '.join(shown)})" if shown else result.agent
        ambiguous = len(sources[result.dataset]) > 1 and result.source
        dataset = f"{result.source[0]} in {result.source[1]}" if ambiguous else result.dataset
        return dataclasses.replace(result, agent=agent, dataset=dataset)

    results = [labelled(result) for result in results]
    # A run that left no settings takes the labels of its neighbours in the sweep.
    by_folder = {result.root_dir.parent: result for result in results if result.settings}
    return [
        result
        if result.settings or (sibling := by_folder.get(result.root_dir.parent)) is None
        else dataclasses.replace(result, agent=sibling.agent, dataset=sibling.dataset)
        for result in results
    ]

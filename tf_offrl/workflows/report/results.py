"""Gathering the results of many runs, without their checkpoints."""

import collections
import contextlib
import dataclasses
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tf_offrl.base import files
from tf_offrl.base.errors import InputError
from tf_offrl.config import stored_config
from tf_offrl.runs.directory import (
    FAILURE_FILE,
    SWEEP_MANIFEST,
    Row,
    RunDirectory,
    default_rows,
    read_manifest,
    read_rows,
)

# Shown in a dataset's label, or no part of a result.
_NOT_PART_OF_A_METHOD = {
    *("Experiment.seed", "Experiment.dataset", "Experiment.env_name"),
    *("Experiment.trust_env_code", "Experiment.total_train_steps"),
}
# These leave a run's last score as it is, so they do not keep seeds apart.
_DETAILS = {
    *("Experiment.eval_freq", "Experiment.save_freq", "Experiment.summary_freq"),
    *("Experiment.strategy", "Experiment.streaming", "Checkpoints.keep"),
    "Experiment.deterministic",
}


@dataclasses.dataclass(frozen=True)
class Result:
    """`curve` holds the reported policy's evaluations. `problem` says why a run has no result."""

    root_dir: Path
    dataset: str
    agent: str
    seed: int | None = None
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    details: dict[str, Any] = dataclasses.field(default_factory=dict)
    curve: Sequence[Row] = ()
    data_return: float | None = None
    references: Sequence[float] | None = None
    problem: str | None = None
    warnings: Sequence[tuple[int, str]] = ()
    source: str | None = None
    fingerprint: str | None = None
    env_id: str | None = None
    env_options: dict[str, Any] = dataclasses.field(default_factory=dict)
    evaluations: Sequence[Row] = ()
    draw: str | None = None  # Which of the pooled datasets it was trained on.

    @property
    def identity(self) -> tuple[int | None, str | None]:
        """Two runs of one row that share it are copies."""
        return self.seed, self.draw


def find_results(folders: Sequence[Path]) -> list[Result]:
    roots: dict[Path, Path] = {}
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"There is no folder {folder}.")
        found = _roots_within(folder)
        roots |= {root.resolve(): root for root in sorted(found)}
    if not roots:
        raise InputError(f"There are no runs under {', '.join(map(str, folders))}.")
    return _with_newer_defaults([_read(root) for root in roots.values()])


def _roots_within(folder: Path) -> list[Path]:
    found, seen = [], set()
    for parent, children, names in os.walk(folder, followlinks=True):
        path = Path(parent)
        if path.resolve() in seen or path.name.startswith(files.SCRATCH_PREFIX):
            children.clear()
            continue
        seen.add(path.resolve())
        if "run.json" in names or FAILURE_FILE in names:
            found.append(path)
        if SWEEP_MANIFEST in names:
            found += [path / name for name in read_manifest(path) or ()]
    return found


def _read(root: Path) -> Result:
    directory, failure = RunDirectory(root), root / FAILURE_FILE
    reason = f"failed: {failure.read_text(errors='replace').strip()}" if failure.exists() else None
    unplaced = Result(root, root.parent.parent.name, root.parent.name)
    if not (root / "run.json").exists():
        return dataclasses.replace(unplaced, problem=reason or "not started")
    try:
        if (info := directory.read_info()).is_outdated and not (root / "config.json").exists():
            return dataclasses.replace(unplaced, problem=reason or "not started")
        config = directory.read_config()
        experiment, data = config["Experiment"], info.dataset
        evaluations, spec = read_rows(directory.evaluations), info.env_spec
        curve = default_rows(evaluations)
        env = json.loads(spec) if spec else {}
        source = (data and data.source) or env.get("id") or "arrays"
        if info.is_outdated:
            reason = "out of date: its dataset has changed since it was trained"
        elif directory.has_finished():  # Then a failure was only that of a later attempt.
            reason = None if curve else "has no evaluations"
        else:
            reason = reason or "unfinished"
        return Result(
            root,
            Path(source).name if Path(source).is_absolute() else source,
            experiment["agent"],
            experiment["seed"],
            _method(config) | ({"stopped_early": True} if info.stopped_at is not None else {}),
            _details(config) | {"first_train_steps": info.first_train_steps},
            curve,
            data.return_mean if data else None,
            info.reference_scores,
            reason,
            [(warning.step, warning.text) for warning in info.warnings],
            source,
            data.whole_fingerprint if data else None,
            env.get("id"),
            _env_options(env),
            evaluations,
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        return dataclasses.replace(unplaced, problem=f"unreadable: {error}")


def _flat(config: dict[str, Any]) -> dict[str, Any]:
    sections = {section: values for section, values in config.items() if isinstance(values, dict)}
    return {"agent_module": config.get("agent_module")} | {
        f"{section}.{name}": value
        for section, values in sections.items()
        for name, value in values.items()
    }


def _method(config: dict[str, Any]) -> dict[str, Any]:
    left_out = _NOT_PART_OF_A_METHOD | _DETAILS
    return {name: value for name, value in _flat(config).items() if name not in left_out}


def _details(config: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in _flat(config).items() if name in _DETAILS}


def _env_options(env: dict[str, Any]) -> dict[str, Any]:
    arguments = {k: v for k, v in (env.get("kwargs") or {}).items() if k != "render_mode"}
    return arguments | {
        name: env[name] for name in ("max_episode_steps", "additional_wrappers") if env.get(name)
    }


def _with_newer_defaults(results: list[Result]) -> list[Result]:
    """A run from before a setting existed had its default. Only such runs load their agent."""
    known: dict[str, set[str]] = collections.defaultdict(set)
    for result in results:
        known[result.agent] |= result.settings.keys()

    def completed(result: Result) -> Result:
        if result.settings and known[result.agent] - result.settings.keys():
            with contextlib.suppress(InputError):
                config = stored_config.to_json(RunDirectory(result.root_dir).read_experiment())
                settings = _method(json.loads(json.dumps(config)))
                return dataclasses.replace(result, settings=settings | result.settings)
        return result

    return [completed(result) for result in results]

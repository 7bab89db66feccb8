"""A run's directory, as far as it can be read and written without TensorFlow."""

import contextlib
import dataclasses
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import msgspec

from tf_offrl.base import files
from tf_offrl.base.errors import InputError
from tf_offrl.config import migrations, stored_config
from tf_offrl.config.experiment import Experiment
from tf_offrl.runs.record import FORMAT_VERSION, Record

FAILURE_FILE = "failure.txt"  # A sweep leaves the reason here.
SWEEP_MANIFEST = "sweep.json"
EVENTS_SUFFIX = ".tf_offrl"
Row = dict[str, Any]

_RECORDS = ("metrics.jsonl", "eval.jsonl", "config.gin", "config.json")
_CHECKPOINT_FILE = re.compile(r"ckpt-\d+\.(index|data-00000-of-00001)|checkpoint")
_EVENT_FILE = re.compile(rf"events\.out\.tfevents\.(\d+|.*{re.escape(EVENTS_SUFFIX)})")


class RunDirectory:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = files.user_path(path)
        self.checkpoints = self.path / "checkpoints"
        self.metrics = self.path / "metrics.jsonl"
        self.evaluations = self.path / "eval.jsonl"
        self.tensorboard = self.path / "tensorboard"

    @property
    def has_checkpoints(self) -> bool:
        return bool(list_steps(self.checkpoints))

    @property
    def has_lost_checkpoints(self) -> bool:
        """Whether the run got past a save and has none now, unlike one that died before any."""
        if self.has_checkpoints or not (self.path / "config.json").exists():
            return False
        config = self.read_config()
        try:
            first_save = min(config["Experiment"]["save_freq"], _length(config))
        except (KeyError, TypeError) as error:
            raise InputError(f"{self.path / 'config.json'} is damaged: {error!r}") from error
        # At one step the order is: summary, save, evaluation, picture.
        return (
            any(row["step"] > first_save for row in read_rows(self.metrics))
            or any(row["step"] >= first_save for row in read_rows(self.evaluations))
            or (self.path / "curves.png").is_file()
        )

    def has_finished(self) -> bool:
        """Whether training came to an end, and was evaluated there if it evaluates at all."""
        config, info, rows = self.read_config(), self.read_info(), read_rows(self.evaluations)
        end = _length(config) if info.stopped_at is None else info.stopped_at
        target = config.get("Online", {}).get("eval_target")
        if any(row["step"] == end for row in rows) or meets_target(rows, target):
            return True
        if info.env_spec and config["Experiment"]["n_eval_episodes"]:
            return False
        if self.has_lost_checkpoints:
            return any(row["step"] == end for row in read_rows(self.metrics))
        return end in list_steps(self.checkpoints)

    def read_info(self) -> Record:
        if not (path := self.path / "run.json").is_file():
            raise InputError(f"{self.path} is not a run's directory: it has no run.json.")
        info = files.read_json_object(path)
        if not isinstance(version := info.get("format_version"), int):
            raise InputError(f"{path} is damaged: it has no format_version.")
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format version {version}, and this tf_offrl reads up to "
                f"{FORMAT_VERSION}. Upgrade tf_offrl."
            )
        try:
            if version == 1:
                config = files.json_object_or_empty(self.path / "config.json")
                info = migrations.record(info, config) | {"format_version": FORMAT_VERSION}
            return msgspec.convert(info, Record)
        except (KeyError, TypeError, msgspec.ValidationError) as error:
            raise InputError(f"{path} is damaged: {error!r}") from error

    def write_info(self, info: Record) -> None:
        files.write_json(self.path / "run.json", dataclasses.asdict(info))

    def read_config(self) -> dict[str, Any]:
        return files.read_json_object(self.path / "config.json")

    def read_experiment(self, *, trusted: bool = False) -> Experiment:
        return stored_config.from_json(self.read_config(), self.path, trusted=trusted)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Held by the operating system, so that a killed process leaves no stale lock."""
        lock = filelock.FileLock(self.path / ".lock", timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"Another process is training in {self.path}. "
                "Wait for it, or use another --root_dir."
            ) from None
        except OSError as error:
            raise InputError(f"Cannot use {self.path} as the run's directory: {error}") from error
        try:
            yield
        finally:
            lock.release()

    def require_ours(self) -> None:
        """Refuses to write over files of the same names that something else made."""
        if files.own_record(self.path / "run.json", "format_version", "task"):
            self.read_info()  # A newer release's run is not ours to touch either.
            return
        names = ("run.json", *_RECORDS, "tensorboard", "checkpoints")
        clashes = [name for name in names if (self.path / name).exists()]
        lock = self.path / ".lock"
        clashes += [lock.name] if lock.is_file() and lock.stat().st_size else []
        if clashes:
            raise InputError(
                f"{self.path} holds {clashes[0]} but no run.json of ours, so it is not a run that "
                "can be continued or overwritten. Use another --root_dir."
            )

    def update_info(self, **entries: Any) -> None:
        self.write_info(dataclasses.replace(self.read_info(), **entries))

    def event_files(self) -> list[Path]:
        return _matching(self.tensorboard, _EVENT_FILE)

    def clear(self) -> None:
        """Deletes what a run wrote, and nothing else. run.json stays, to show whose the rest is."""
        drawn = [*self.path.glob("curves*.png"), *self.path.glob("selection*.png")]
        drawn += self.path.glob("evaluation/*")
        records = [self.path / name for name in _RECORDS]
        saved = _matching(self.checkpoints, _CHECKPOINT_FILE)
        for path in (*saved, *self.event_files(), *filter(files.is_signed, drawn), *records):
            path.unlink(missing_ok=True)

    def remove_scratch(self) -> None:
        for folder in (self.path, self.checkpoints):
            files.remove_scratch(folder)


def read_manifest(folder: Path) -> list[str] | None:
    """The runs of the sweep in `folder`, or None if it has no manifest of ours."""
    stored = files.json_object_or_empty(folder / SWEEP_MANIFEST)
    runs = stored["runs"] if list(stored) == ["runs"] else None
    is_ours = isinstance(runs, list) and all(re.search(r"/seed\d+$", str(name)) for name in runs)
    return runs if is_ours else None


def list_steps(checkpoints: Path) -> list[int]:
    found = _matching(checkpoints, _CHECKPOINT_FILE)
    return sorted(int(path.stem.removeprefix("ckpt-")) for path in found if path.suffix == ".index")


def meets_target(evaluations: Sequence[Row], target: float | None) -> bool:
    """Whether the default policy's last two evaluations both reached `target`."""
    returns = [row["return_mean"] for row in default_rows(evaluations)]
    return target is not None and len(returns) > 1 and min(returns[-2:]) >= target


def default_rows(evaluations: Sequence[Row]) -> list[Row]:
    return [row for row in evaluations if row["policy"] == evaluations[0]["policy"]]


def _length(config: dict[str, Any]) -> int:
    return config[config["Experiment"]["agent"]]["train_steps"]


def _matching(folder: Path, pattern: re.Pattern[str]) -> list[Path]:
    entries = folder.iterdir() if folder.is_dir() else ()
    return [entry for entry in entries if pattern.fullmatch(entry.name)]


def read_rows(path: Path) -> list[Row]:
    """A log's rows. A last line that a crash cut short is not one."""
    lines = path.read_bytes().splitlines() if path.is_file() else []
    rows = []
    for number, line in enumerate(lines, 1):
        try:
            row = json.loads(line)
            int(row["step"])
            rows.append(row)
        except (ValueError, KeyError, TypeError):
            if number < len(lines) and line.strip():
                raise InputError(f"{path}, line {number}, is damaged. Fix or delete it.") from None
    return rows


def as_lines(rows: Sequence[Row]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)

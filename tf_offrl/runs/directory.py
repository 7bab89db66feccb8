"""A run's directory, as far as it can be read and written without TensorFlow."""

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock

from tf_offrl.base import files
from tf_offrl.base.errors import InputError

FORMAT_VERSION = 1
FAILURE_FILE = "failure.txt"  # A sweep leaves the reason here.
Row = dict[str, Any]


class RunDirectory:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.checkpoints = self.path / "checkpoints"
        self.metrics = self.path / "metrics.jsonl"
        self.evaluations = self.path / "eval.jsonl"

    @property
    def has_checkpoints(self) -> bool:
        return any(self.checkpoints.glob("ckpt-*.index"))

    def has_reached(self, step: int) -> bool:
        """Whether training got to `step`, and evaluated there if it evaluates at all."""
        if any(row["step"] == step for row in read_rows(self.evaluations)):
            return True
        evaluates = (
            self.read_info()["env_spec"] and self.read_config()["Experiment"]["n_eval_episodes"]
        )
        return not evaluates and (self.checkpoints / f"ckpt-{step}.index").exists()

    def read_info(self) -> dict[str, Any]:
        if not (self.path / "run.json").is_file():
            raise InputError(f"{self.path} is not a run's directory: it has no run.json.")
        info = files.read_json_object(self.path / "run.json")
        version = info.get("format_version")
        if not isinstance(version, int):
            raise InputError(f"{self.path / 'run.json'} is damaged: it has no format_version.")
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format version {version}, and this tf_offrl reads up to "
                f"{FORMAT_VERSION}. Upgrade tf_offrl."
            )
        return info

    def read_config(self) -> dict[str, Any]:
        return files.read_json_object(self.path / "config.json")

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
        names = (
            "config.gin",
            "config.json",
            "metrics.jsonl",
            "eval.jsonl",
            "tensorboard",
            "checkpoints",
        )
        clashes = [name for name in names if (self.path / name).exists()]
        if clashes and not (self.path / "run.json").exists():
            raise InputError(
                f"{self.path} holds {clashes[0]} but no run.json, so it is not a run that can be "
                "continued. Use another --root_dir."
            )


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

"""The directory that `improve` fills. Once it is finished, it also opens as the chosen run."""

import dataclasses
import shutil
from pathlib import Path
from typing import Any

from tf_offrl.base import files, pictures
from tf_offrl.base.errors import InputError
from tf_offrl.config import stored_config
from tf_offrl.export.destination import Destination
from tf_offrl.runs.directory import RunDirectory, read_manifest
from tf_offrl.runs.resume import TO_START_AGAIN
from tf_offrl.runs.run import Run

_MARK = "tf_offrl_improve"


class Folder:
    def __init__(self, path: Path) -> None:
        self.directory = RunDirectory(path)
        self.path = self.directory.path
        self.candidates, self.export = self.path / "candidates", self.path / "policy"
        self.report, self._record = self.path / "report.html", self.path / "improve.json"

    @property
    def record(self) -> dict[str, Any]:
        """What was asked, and as far as it has come, the rungs' lengths and the result."""
        stored = files.json_object_or_empty(self._record)
        return stored if _MARK in stored else {}

    def note(self, **entries: Any) -> None:
        files.write_json(self._record, self.record | {_MARK: 1} | entries)

    def require_ours(self) -> None:
        self.directory.require_ours()
        for name in () if self.record else ("improve.json", "run.json", "candidates", "policy"):
            if (self.path / name).exists():
                raise InputError(
                    f"{self.path} holds {name}, which is not improve's. Use another --root_dir."
                )
        pictures.require_replaceable(self.report)
        Destination(self.export).claim(overwrite=True)

    def begin(self, request: dict[str, Any], *, overwrite: bool) -> None:
        """Goes on with the same request, and refuses another unless told to start again."""
        earlier = self.record.get("request", request)
        if overwrite and self.record:
            for name in read_manifest(self.candidates) or ():
                RunDirectory(self.candidates / name).clear()
            self.directory.clear()
            # The export stays until the next replaces it: without it, its folder looks foreign.
            self.report.unlink(missing_ok=True)
            files.write_json(self._record, {_MARK: 1})
        elif changed := [
            name for name, value in request.items() if earlier.get(name, value) != value
        ]:
            raise InputError(
                f"{self.path} was begun with another {changed[0]}. Undo the change to go on, "
                f"choose another --root_dir, or {TO_START_AGAIN}."
            )
        self.note(request=request)

    def adopt(self, run: Run, step: int, policy: str) -> None:
        """Copies one checkpoint here, so that every command can take this directory as a run."""
        agent = run.experiment.agent
        agent = dataclasses.replace(agent, default_policy=policy.partition("(")[0])
        experiment = dataclasses.replace(run.experiment, agent=agent)
        warnings = [each for each in run.info.get("warnings", ()) if each["step"] <= step]
        files.write_json(
            self.path / "run.json", run.info | {"stopped_at": step, "warnings": warnings}
        )
        self.directory.clear()
        with files.staged(self.path, last="checkpoints") as scratch:
            files.write_json(scratch / "config.json", stored_config.to_json(experiment))
            files.write_text(scratch / "config.gin", stored_config.to_gin(experiment))
            (scratch / "checkpoints").mkdir()
            for path in (run.root_dir / "checkpoints").glob(f"ckpt-{step}.*"):
                shutil.copyfile(path, scratch / "checkpoints" / path.name)

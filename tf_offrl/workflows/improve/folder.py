"""The directory that `improve` fills. Once it is finished, it also opens as the chosen run."""

import contextlib
import dataclasses
import shutil
from pathlib import Path
from typing import Any

from tf_offrl.base import files, pictures
from tf_offrl.base.errors import InputError
from tf_offrl.config import stored_config
from tf_offrl.data.columns import Reading
from tf_offrl.export.destination import Destination
from tf_offrl.runs.directory import RunDirectory, read_manifest
from tf_offrl.runs.resume import TO_START_AGAIN
from tf_offrl.runs.run import Run

DECIDING = ("dataset", "seed", "n_train", "action_low", "action_high", "env_name", "init_from")
_MARK, _VERSION = "tf_offrl_improve", 2


class Folder:
    def __init__(self, path: Path) -> None:
        self.directory = RunDirectory(path)
        self.path = self.directory.path
        self.candidates, self.export = self.path / "candidates", self.path / "policy"
        self.report, self._record = self.path / "report.html", self.path / "improve.json"

    @property
    def record(self) -> dict[str, Any]:
        """What was asked, and as far as it has come, the rungs' lengths and the result."""
        return files.own_record(self._record, _MARK)

    @property
    def result(self) -> dict[str, Any]:
        """Release 1.1.0 did not record the next step, or which rungs it left out."""
        record = self.record
        result, rungs = record["result"], record["request"]["set of agents"]
        untried = [name for name in rungs if name not in record["lengths"]]
        following = "deploy" if result["verdict"] == "better" else "keep"
        return {"next": following, "untried": untried, "limits": [], "outcomes": []} | result

    def reading(self) -> Reading | None:
        """How the runs that were begun here read the log."""
        begun = (
            RunDirectory(self.candidates / name) for name in read_manifest(self.candidates) or ()
        )
        return next((each.read_info().reading for each in begun if each.has_checkpoints), None)

    @property
    def _is_current(self) -> bool:
        """Release 1.1.0 had another ladder. Its result stands, but cannot be added to."""
        return self.record.get(_MARK, _VERSION) == _VERSION

    def is_finished(self, minutes: float) -> bool:
        """With more `minutes` than before, it is not finished while a rung is untried."""
        if not self.record.get("result") or not self.report.exists():
            return False
        if self._is_current and self.result["untried"] and minutes > self.record.get("minutes", 0):
            return False
        return self.result["next"] != "deploy" or Destination(self.export).manifest.is_whole

    def remove_export(self) -> None:
        """An earlier verdict's policy must not pass for this one's. The user's own files stay."""
        for path in Destination(self.export).claim(overwrite=True):
            path.unlink()
        for folder in sorted(self.export.glob("**/"), reverse=True):
            with contextlib.suppress(OSError):
                folder.rmdir()

    def note(self, **entries: Any) -> None:
        files.write_json(self._record, {_MARK: _VERSION} | self.record | entries)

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
            files.write_json(self._record, {_MARK: _VERSION})
        else:
            compared = request if self._is_current or not self.is_finished(0) else DECIDING
            if changed := [
                name for name in compared if earlier.get(name, request[name]) != request[name]
            ]:
                raise InputError(
                    f"{self.path} was begun with another {changed[0]}. Undo the change to go on, "
                    f"choose another --root_dir, or {TO_START_AGAIN}."
                )
        if self._is_current:
            self.note(request=request)

    def adopt(self, run: Run, step: int, policy: str) -> None:
        """Copies one checkpoint here, so that every command can take this directory as a run."""
        agent = run.experiment.agent
        agent = dataclasses.replace(agent, default_policy=policy.partition("(")[0])
        experiment = dataclasses.replace(run.experiment, agent=agent)
        warnings = tuple(each for each in run.info.warnings if each.step <= step)
        self.directory.write_info(dataclasses.replace(run.info, stopped_at=step, warnings=warnings))
        self.directory.clear()
        with files.staged(self.path, last="checkpoints") as scratch:
            files.write_json(scratch / "config.json", stored_config.to_json(experiment))
            files.write_text(scratch / "config.gin", stored_config.to_gin(experiment))
            (scratch / "checkpoints").mkdir()
            for path in (run.root_dir / "checkpoints").glob(f"ckpt-{step}.*"):
                shutil.copyfile(path, scratch / "checkpoints" / path.name)

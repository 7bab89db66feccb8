"""Where an export goes, and which of the files there belong to an earlier one."""

import dataclasses
from pathlib import Path
from typing import Any

from tf_offrl.base import files
from tf_offrl.base.errors import InputError

_DESCRIPTION_KEYS = {"agent", "step", "policy", "inputs", "action", "largest_difference"}
_MODEL_FILES = (
    "saved_model.pb",
    "fingerprint.pb",
    "policy_specs.pbtxt",
    "variables/variables.index",
    "variables/variables.data-00000-of-00001",
)


@dataclasses.dataclass(frozen=True)
class Destination:
    """`model` names a format's single file in `folder`. With none, the model is the folder."""

    folder: Path
    model: str = ""

    @classmethod
    def of(cls, output: Path, suffix: str | None) -> "Destination":
        """`suffix` is that of a format with a single file."""
        if suffix is None:
            return cls(output)
        if output == Path():
            return cls(output, f"policy{suffix}")
        if output.is_dir():
            raise InputError(
                f"{output} is a folder, and not an earlier export of this format. "
                f"Name a file, such as {output / f'policy{suffix}'}."
            )
        return cls(output.parent, output.name)

    @property
    def path(self) -> Path:
        return self.folder / self.model

    @property
    def description(self) -> Path:
        return self.folder / (f"{self.model}.json" if self.model else "policy.json")

    def claim(self, *, overwrite: bool) -> list[Path]:
        """The files of an earlier export here. Raises if any other file is in the way."""
        ours = self._earlier_files()
        needed = [self.folder / name for name in ([self.model] if self.model else _MODEL_FILES)]
        in_the_way = [
            path for path in (self.description, *needed) if path.exists() and path not in ours
        ]
        # A full folder is probably a mistyped name, unless it is "here".
        if not (self.model or ours or self.folder == Path()) and _is_in_use(self.folder):
            in_the_way.append(self.folder)
        if in_the_way:
            raise InputError(
                f"{in_the_way[0]} exists and is not an earlier export, or has been changed since. "
                "Move it, or choose another --output."
            )
        if ours and not overwrite:
            raise InputError(
                f"{self.path} holds an earlier export. Choose another --output, or pass "
                "--overwrite."
            )
        return ours

    def _earlier_files(self) -> list[Path]:
        stored = files.json_object_or_empty(self.description)
        if not _DESCRIPTION_KEYS <= stored.keys():
            return []
        names = [self.model] if self.model else _MODEL_FILES
        found = [self.folder / name for name in names if self._is_described(name, stored)]
        return [self.description, *found] if found or not self._describes_another() else []

    def _is_described(self, name: str, stored: dict[str, Any]) -> bool:
        path = self.folder / name
        if not path.is_file():
            return False
        if isinstance(stored.get("files"), dict):
            return files.digest(path) in stored["files"].values()
        # Release 1.0.0 kept no digests, and its only single file was TFLite's.
        return not self.model or path.read_bytes()[4:8] == b"TFL3"

    def _describes_another(self) -> bool:
        """A folder's export and a file called `policy` in that folder would share policy.json."""
        other = "saved_model.pb" if self.model else "policy"
        return self.description.name == "policy.json" and (self.folder / other).is_file()


def _is_in_use(path: Path) -> bool:
    if not path.is_dir():
        return path.exists()
    return any(not entry.name.startswith(files.SCRATCH_PREFIX) for entry in path.iterdir())

"""Where an export goes, and which of the files there belong to an earlier one."""

import dataclasses
from pathlib import Path

from tf_offrl.base import files
from tf_offrl.base.errors import InputError

_DESCRIPTION_KEYS = ("agent", "step", "policy", "inputs", "action", "largest_difference", "files")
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
    def manifest(self) -> files.Manifest:
        """It is also the export's description."""
        name = f"{self.model}.json" if self.model else "policy.json"
        names = [self.model] if self.model else _MODEL_FILES
        return files.Manifest(self.folder / name, names, _DESCRIPTION_KEYS, "export")

    def claim(self, *, overwrite: bool) -> list[Path]:
        """The files of an earlier export here. Raises if any other file is in the way."""
        manifest = self.manifest
        ours = manifest.claim()
        # A folder's export and a file called `policy` in that folder would share policy.json.
        other = self.folder / ("saved_model.pb" if self.model else "policy")
        if ours == [self.folder / "policy.json"] and other.is_file():
            raise manifest.refusal(manifest.path)
        # A full folder is probably a mistyped name, unless it is "here".
        if not (self.model or ours or self.folder == Path()) and _is_in_use(self.folder):
            raise manifest.refusal(self.folder)
        if manifest.is_whole and not overwrite:
            raise InputError(
                f"{self.path} holds an earlier export. Choose another --output, or pass "
                "--overwrite."
            )
        return ours


def _is_in_use(path: Path) -> bool:
    if not path.is_dir():
        return path.exists()
    return any(not entry.name.startswith(files.SCRATCH_PREFIX) for entry in path.iterdir())

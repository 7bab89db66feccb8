"""Where an export goes, and which of the files there belong to an earlier one."""

import dataclasses
import itertools
import shutil
from pathlib import Path

from tf_offrl.base import files
from tf_offrl.base.errors import InputError
from tf_offrl.trials import serve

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

    def server(self) -> dict[str, str]:
        """A name for serve.py here, which is numbered if the user has a file of that name."""
        digest = files.digest(Path(serve.__file__))
        described = map(files.json_object_or_empty, self.folder.glob(f"*{self.path.suffix}.json"))
        servings = (each.get("serving") for each in described)
        ours = [digest, *(each.get("server_sha256") for each in servings if isinstance(each, dict))]
        numbered = (self.folder / f"serve_{number}.py" for number in itertools.count(2))
        paths = itertools.chain([self.folder / "serve.py"], numbered)
        free = (p for p in paths if not p.exists() or (p.is_file() and files.digest(p) in ours))
        return {"server": next(free).name, "server_sha256": digest}

    def add_server(self, name: str) -> None:
        with files.replacing(self.folder / name) as scratch:
            shutil.copyfile(serve.__file__, scratch)


def _is_in_use(path: Path) -> bool:
    if not path.is_dir():
        return path.exists()
    return any(not entry.name.startswith(files.SCRATCH_PREFIX) for entry in path.iterdir())

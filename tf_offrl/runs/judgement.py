"""What `improve` concluded about a run that it trained or chose."""

import dataclasses
from pathlib import Path
from typing import Any

from tf_offrl.base import files

_RECORD, _MARK, _CANDIDATES = "improve.json", "tf_offrl_improve", "candidates"


@dataclasses.dataclass(frozen=True)
class Judgement:
    """`result` names the one policy that the `improve` in `folder` gave a verdict on."""

    folder: Path
    result: dict[str, Any]

    @classmethod
    def find(cls, root_dir: Path) -> "Judgement | None":
        """For `improve`'s own folder, or a run among its candidates. None for any other run."""
        place = root_dir.resolve()
        for folder in (place, *(p.parent for p in place.parents if p.name == _CANDIDATES)):
            if record := files.own_record(folder / _RECORD, _MARK):
                return cls(folder, record.get("result") or {})
        return None

    def verdict_on(self, root_dir: Path, step: int, policy: str) -> str | None:
        """None for another run, checkpoint or policy than the one that was judged."""
        if not self.result:
            return None
        copies = (self.folder, (self.folder / self.result["root_dir"]).resolve())
        judged = self.result["step"], self.result["policy"]
        is_same = root_dir.resolve() in copies and (step, policy) == judged
        return self.result["verdict"] if is_same else None

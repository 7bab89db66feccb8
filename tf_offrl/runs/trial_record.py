"""trials.json: what live trials said of a run's policies."""

import dataclasses
from pathlib import Path

from tf_offrl.base import files

_RECORD, _MARK = "trials.json", "tf_offrl_trials"


@dataclasses.dataclass(frozen=True)
class TrialVerdict:
    """It holds for one policy with these `weights`, kept within `trim` of the incumbent."""

    weights: str
    policy: str
    verdict: str
    trim: list[float]


def weights_digest(root_dir: Path, step: int) -> str | None:
    path = root_dir / "checkpoints" / f"ckpt-{step}.data-00000-of-00001"
    return files.digest(path) if path.is_file() else None


def note(root_dir: Path, salt: str, verdict: TrialVerdict | None) -> None:
    """The salt tells trials apart. With None, the trial's earlier verdict is withdrawn."""
    path = root_dir / _RECORD
    stored = files.own_record(path, _MARK)
    if path.exists() and not stored:
        raise FileExistsError(f"{path} is not ours")
    trials = stored.get(_MARK, {}) | {salt: verdict and dataclasses.asdict(verdict)}
    trials = {key: each for key, each in trials.items() if each}
    if trials or stored:
        files.write_json(path, {_MARK: trials})


def latest(root_dir: Path, step: int, policy: str) -> TrialVerdict | None:
    stored = files.own_record(root_dir / _RECORD, _MARK).get(_MARK, {})
    found = [TrialVerdict(**each) for each in stored.values()]
    judged = weights_digest(root_dir, step) if found else None, policy
    return next((each for each in found[::-1] if (each.weights, each.policy) == judged), None)

"""run.json: what a run was trained on, and all else about it that is no setting."""

import dataclasses

from tf_offrl.config.migrations import DEFAULTS_REVISION
from tf_offrl.core.task import Task
from tf_offrl.data.columns import Reading
from tf_offrl.data.dataset import Sketch

FORMAT_VERSION = 2


@dataclasses.dataclass(frozen=True)
class DataRecord:
    """`whole_fingerprint` is that of the data before any holdout or subsample, if it is known."""

    source: str | None
    fingerprint: str
    episodes: int
    transitions: int
    return_mean: float
    whole_fingerprint: str | None = None


@dataclasses.dataclass(frozen=True)
class TrainingWarning:
    step: int
    text: str


@dataclasses.dataclass(frozen=True)
class Record:
    """`earlier_sketches` and `observation_range` include the data of any earlier run."""

    task: Task
    dataset: DataRecord | None
    env_spec: str | None
    reference_scores: tuple[float, float] | None
    reading: Reading | None = None
    sketches: tuple[Sketch, ...] = ()
    earlier_sketches: tuple[Sketch, ...] = ()
    observation_range: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    warnings: tuple[TrainingWarning, ...] = ()
    first_train_steps: int | None = None
    stopped_at: int | None = None  # If a callback ended it early.
    is_outdated: bool = False  # Whether a sweep found that its dataset has changed.
    run_id: str = ""
    versions: dict[str, str] = dataclasses.field(default_factory=dict)
    devices: tuple[str, ...] = ()
    defaults_revision: int = DEFAULTS_REVISION
    format_version: int = FORMAT_VERSION

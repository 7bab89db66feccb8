"""Which rows to judge runs on, and which of the runs have already seen them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tf_offrl.base import console
from tf_offrl.base.console import counted
from tf_offrl.base.errors import InputError
from tf_offrl.core.limits import Limits, Outcome
from tf_offrl.data import holdout, limits, overlap
from tf_offrl.data.dataset import Dataset
from tf_offrl.runs.run import Run
from tf_offrl.workflows.load_dataset import load_with_outcomes


@dataclasses.dataclass(frozen=True)
class JudgedData:
    """`part` is `whole`, or what was held out of it."""

    whole: Dataset
    part: Dataset
    seen_by: Sequence[Run] = ()
    asked: Sequence[Outcome] = ()  # The limits, and further outcomes to report.

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        """With the judged rows' own figures."""
        return limits.of_log(self.part, self.asked, bool(holdout.never_stops(self.whole)))

    def describe(self) -> str:
        size = f"{self.part.n_transitions:,} steps in {counted(self.part.n_episodes, 'episode')}"
        return size if self.part is self.whole else f"{size}, held out of training"


def for_runs(
    runs: Sequence[Run],
    source: Any = None,
    given_limits: Limits | None = None,
    report: Sequence[Outcome] = (),
) -> JudgedData:
    """`source` is read as the first run read its own data, which is the default.

    If runs were trained on it with a holdout, only the rows that all of those lacked are judged.
    Without `given_limits`, the limits are all those that the runs were trained under.
    """
    if not runs and source is None:
        raise InputError("Functions can be judged only on a dataset that you pass.")
    stated = [given_limits] if given_limits else [run.experiment.limits for run in runs]
    asked = [*dict.fromkeys(each for group in stated for each in group.outcomes()), *report]
    if runs:
        whole = runs[0].load_dataset(source, whole=True, outcomes=asked)
    else:
        whole = load_with_outcomes(source, asked)
    limits.require_possible(whole, limits.of_log(whole, asked))
    given = whole.source if source is None else source
    readings = [_as_read_by(run, runs[0], whole, given) for run in runs]
    are_own = [*map(_is_own, runs, readings)]
    if source is None and not all(are_own):
        console.warn(f"Not every run was trained on what {given} holds now. All are judged on it.")
    shares = [run.experiment.holdout * is_own for run, is_own in zip(runs, are_own, strict=True)]
    share = min(filter(None, shares), default=0)
    seen_by = []
    for run, reading, is_own in zip(runs, readings, are_own, strict=True):
        if is_own:
            is_seen = not run.experiment.holdout or not _is_split_alike(run, reading, whole)
        else:  # Release 1.0.0 kept no sketch to tell by.
            trained_on = run.info.dataset.source if run.info.dataset else ""
            is_seen = not run.info.sketches and trained_on == whole.source
        if is_seen or has_repeats(run, _held(reading, share), is_held_out=is_own):
            seen_by.append(run)
    return JudgedData(whole, _held(whole, share), seen_by, asked)


def has_repeats(run: Run, dataset: Dataset, *, is_held_out: bool) -> bool:
    """Data that the run held out may still have trained the run that it started from."""
    sketches = run.info.earlier_sketches + (() if is_held_out else run.info.sketches)
    return overlap.repeats(dataset, sketches)


def _is_split_alike(run: Run, reading: Dataset, whole: Dataset) -> bool:
    """Earlier releases let the copies of a row fall on both sides."""
    as_trained, as_today = (
        holdout.groups(dataclasses.replace(data, reading=way))
        for data, way in ((reading, run.info.reading), (whole, None))
    )
    return np.array_equal(as_trained, as_today)


def _held(dataset: Dataset, share: float) -> Dataset:
    return holdout.split(dataset, share)[1] if share else dataset


def _as_read_by(run: Run, first: Run, whole: Dataset, source: Any) -> Dataset:
    """Runs may take other columns, or another reward, from the same rows."""
    ours, theirs = ((r.experiment.columns, r.experiment.ignore_done) for r in (run, first))
    if ours == theirs or isinstance(source, Dataset):
        return whole
    return run.load_dataset(source, whole=True)


def _is_own(run: Run, dataset: Dataset) -> bool:
    stored, experiment = run.info.dataset, run.experiment
    if stored is None or stored.whole_fingerprint or not experiment.n_train:
        return bool(
            stored and dataset.fingerprint in (stored.fingerprint, stored.whole_fingerprint)
        )
    # Release 1.0.0 kept only a subsample's fingerprint.
    subsample = dataset.subsample(max(experiment.n_train, dataset.lengths.min()), experiment.seed)
    return subsample.fingerprint == stored.fingerprint

"""Judging candidates from Python."""

from typing import Any

from tf_offrl.core.limits import Limits
from tf_offrl.evaluation.off_policy.settings import FQE, Judging
from tf_offrl.workflows.selection import entries, judged_data
from tf_offrl.workflows.selection.ranking import Selection


def estimate(
    candidates: Any,
    dataset: Any = None,
    *,
    baseline: Any = None,
    limits: Limits | None = None,
    fqe: FQE | None = None,
    judging: Judging | None = None,
    seed: int = 0,
) -> list[dict[str, Any]]:
    """The rows of `select_policy --json`, best first. `candidate` is each one's place in the list.

    A candidate, or the `baseline`, is a run, a loaded policy, or a function from a batch of
    observations to a batch of actions. `dataset` is anything that `load_dataset` takes, and by
    default the first run's. If the runs were trained on it with a holdout, only that is judged.
    `limits` are by default those that the runs were trained under.
    """
    given = list(candidates) if isinstance(candidates, list | tuple) else [candidates]
    offered = [*map(entries.of_anything, given)]
    rival = None if baseline is None else entries.of_anything(baseline)
    runs, judging = [entry.run for entry in offered if entry.run], judging or Judging()
    data = judged_data.for_runs(runs, dataset, limits, judging.outcomes())
    found = Selection(offered, data, fqe or FQE(), judging, baseline=rival, seed=seed)
    return [
        row | {"candidate": offered.index(entry)}
        for row, entry in zip(found.rows, found.entries, strict=True)
    ]

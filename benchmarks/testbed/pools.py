"""How well selection ranks the checkpoints of some runs, against their true returns.

Usage: python -m benchmarks.testbed.pools TASK RUN [RUN ...] [--dataset NAME] [--checkpoints 3]
Each run keeps its true returns in true_returns.json, so that only the first call plays them.
"""

import argparse
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from benchmarks.testbed import tasks
from benchmarks.testbed.ranking import regret, spearman
from tf_offrl.base import files
from tf_offrl.config import gin_reader
from tf_offrl.evaluation.off_policy.settings import FQE, Judging
from tf_offrl.runs.run import Run
from tf_offrl.workflows.selection import entries, judged_data
from tf_offrl.workflows.selection.ranking import Selection


def true_returns(task: tasks.Task, run: Run, steps: Iterable[int]) -> dict[int, float]:
    """A run's own evaluations serve, where it has them."""
    path, label = (
        run.root_dir / "true_returns.json",
        run.evaluations and run.evaluations[0]["policy"],
    )
    known = {row["step"]: row["return_mean"] for row in run.evaluations if row["policy"] == label}
    known |= {int(step): value for step, value in files.json_object_or_empty(path).items()}
    for step in set(steps) - set(known):
        known[step] = task.true_return(run.policy(step))
        files.write_json(path, known)
    return known


def spaced(run: Run, n: int) -> list[int]:
    """The first checkpoint, the last, and others evenly between."""
    return sorted({run.steps[round(place)] for place in np.linspace(len(run.steps) - 1, 0, n)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=tasks.NAMES)
    parser.add_argument("runs", nargs="+", type=Run)
    parser.add_argument("--dataset")
    parser.add_argument("--checkpoints", type=int, default=3, help="How many from each run.")
    parser.add_argument("--gin_bindings", action="append", default=[])
    options = parser.parse_args()
    fqe, judging = gin_reader.parse_sections([FQE, Judging], [], options.gin_bindings)
    with tempfile.TemporaryDirectory() as folder:
        task, began = tasks.make(options.task, Path(folder), options.dataset), time.process_time()
        steps = {run: spaced(run, options.checkpoints) for run in options.runs}
        offered = [
            each
            for run in options.runs
            for each in entries.of_run(run, "all")
            if each.name["step"] in steps[run]
        ]
        found = Selection(offered, judged_data.for_runs(options.runs, task.dataset), fqe, judging)
    seconds = time.process_time() - began
    known = {str(run.root_dir): true_returns(task, run, steps[run]) for run in options.runs}
    truths = [known[row["root_dir"]][row["step"]] for row in found.rows]
    for entry, row, truth in zip(found.entries, found.rows, truths, strict=True):
        kinds = [warning.partition(":")[0] for warning in row["warnings"]]
        print(
            f"{entry.label}: estimate {row['estimate']:.4g}, true {truth:.4g}",
            row["verdict"],
            *kinds,
        )
    places = [*range(len(truths), 0, -1)]
    print(*found.method(), sep="\n")
    print(f"{len(truths)} checkpoints in {seconds:.0f} CPU-seconds.")
    print(f"The data returns {task.data_return:.4g}, the first three {np.round(truths[:3], 2)}.")
    print(f"Spearman {spearman(places, truths):.2f}.")
    print(
        f"Regret {regret(places, truths):.4g}, and at random {max(truths) - np.mean(truths):.4g}."
    )


if __name__ == "__main__":
    main()

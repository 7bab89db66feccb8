"""Tables and learning curves over many runs."""

import collections
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tf_offrl.evaluation.statistics import interquartile_mean
from tf_offrl.plots.study import draw_study
from tf_offrl.workflows.report.results import Result
from tf_offrl.workflows.report.table_formats import Cell, Table

_Groups = dict[tuple[str, str], list[Result]]


def build_tables(results: Sequence[Result]) -> dict[str, Table]:
    groups = _grouped(results)
    return {
        "scores": _scores(groups),
        "overall": _overall(groups),
        "problems": _problems(results),
        "warnings": _warnings(results),
    }


def save_curves(path: Path, results: Sequence[Result]) -> None:
    groups = {key: done for key, runs in _grouped(results).items() if (done := _finished(runs))}
    curves = {key: [run.curve for run in runs] for key, runs in groups.items()}
    logged = collections.defaultdict(list)
    for run in results:
        if run.data_return is not None:
            logged[run.dataset].append(run.data_return)
    if curves:
        draw_study(path, curves, {name: float(np.median(some)) for name, some in logged.items()})


def _grouped(results: Sequence[Result]) -> _Groups:
    groups = collections.defaultdict(list)
    for result in sorted(
        results, key=lambda result: (result.dataset, result.agent, str(result.seed))
    ):
        groups[result.dataset, result.agent].append(result)
    return groups


def _finished(runs: Sequence[Result]) -> list[Result]:
    """One run a seed: a copy of a run is not more evidence."""
    return list({run.seed: run for run in runs if run.problem is None}.values())


def _last(runs: Sequence[Result], name: str) -> list[float]:
    values = [run.curve[-1][name] for run in _finished(runs)]
    return [] if None in values else values


def _mean_and_std(values: Sequence[float]) -> list[Cell]:
    return [
        float(np.mean(values)) if values else None,
        float(np.std(values, ddof=1)) if len(values) > 1 else None,
    ]


def _scores(groups: _Groups) -> Table:
    rows: list[list[Cell]] = []
    for (dataset, agent), runs in groups.items():
        if not rows or rows[-1][0] != dataset:
            rows += _data_row(
                dataset, [run for key, some in groups.items() if key[0] == dataset for run in some]
            )
        done = _finished(runs)
        updates = max((run.curve[-1]["step"] for run in done), default=None)
        scores = [
            *_mean_and_std(_last(runs, "return_mean")),
            *_mean_and_std(_last(runs, "normalized_score")),
        ]
        rows.append(
            [
                dataset,
                agent,
                updates,
                len(done),
                sum(run.problem is not None for run in runs),
                *scores,
            ]
        )
    return Table(
        "The default policy at the last checkpoint: the mean over seeds, and the sample standard "
        "deviation between seeds. Missing runs failed or did not finish.",
        [
            "dataset",
            "agent",
            "updates",
            "seeds",
            "missing",
            "return",
            "return std",
            "normalised",
            "normalised std",
        ],
        rows,
    )


def _data_row(dataset: str, runs: Sequence[Result]) -> list[list[Cell]]:
    known = [run for run in runs if run.data_return is not None]
    if not known:
        return []
    # Runs that keep a part of the data see slightly different returns.
    value = float(np.median([run.data_return for run in known]))
    low, high = known[0].references or (0, 0)
    normalised = 100 * (value - low) / (high - low) if high != low else None
    return [[dataset, "the data", None, None, None, value, None, normalised, None]]


def _overall(groups: _Groups) -> Table:
    rows: list[list[Cell]] = []
    for agent in sorted({agent for _, agent in groups}):
        tasks = [
            _last(runs, "normalized_score") for (_, name), runs in groups.items() if name == agent
        ]
        if tasks := [scores for scores in tasks if scores]:
            mean, *interval = interquartile_mean(tasks)
            has_width = any(len(scores) > 1 for scores in tasks)
            rows.append(
                [
                    agent,
                    len(tasks),
                    sum(map(len, tasks)),
                    mean,
                    *(interval if has_width else [None, None]),
                ]
            )
    return Table(
        "The interquartile mean of the normalised scores of all an agent's runs, with a 95% "
        "interval from a bootstrap that redraws runs within each dataset. With few runs the "
        "interval is too narrow.",
        ["agent", "datasets", "runs", "IQM", "low", "high"],
        rows,
    )


def _problems(results: Sequence[Result]) -> Table:
    rows: list[list[Cell]] = [[str(run.root_dir), run.problem] for run in results if run.problem]
    return Table("Runs with no result.", ["run", "why"], rows)


def _warnings(results: Sequence[Result]) -> Table:
    rows: list[list[Cell]] = [
        [str(run.root_dir), step, text] for run in results for step, text in run.warnings
    ]
    return Table("What the agents warned of during training.", ["run", "step", "warning"], rows)

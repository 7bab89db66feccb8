"""The tables of a report."""

import collections
import itertools
from collections.abc import Sequence

import numpy as np
from matplotlib.ticker import MaxNLocator

from tf_offrl.evaluation import aggregates
from tf_offrl.workflows.report.study import NORMALISED, RETURN, Study
from tf_offrl.workflows.report.table_formats import Cell, Spread, Table

_THE_DATA = "the data"
_INTERVALS = (
    "The 95% interval comes from a bootstrap that redraws runs within each dataset. It is left "
    f"blank if a dataset has fewer than {aggregates.LEAST_RUNS} runs, or if every redraw agrees. "
    "With few runs it is somewhat too narrow."
)
_NOTHING = Table("", [], [])


def _spread(values: Sequence[float]) -> Spread:
    return Spread(
        float(np.mean(values)) if values else None,
        float(np.std(values, ddof=1)) if len(values) > 1 else None,
    )


def _scores(study: Study) -> Table:
    rows: list[list[Cell]] = []
    for dataset in study.datasets:
        if (logged := study.data_score(dataset, RETURN)) is not None:
            normalised = study.data_score(dataset, NORMALISED)
            rows.append([dataset, _THE_DATA, *[None] * 3, logged, None, normalised, None, None])
        for agent in (agent for agent in study.agents if (dataset, agent) in study.groups):
            last = [run.curve[-1] for run in study.finished(dataset, agent)]
            rows.append(
                [
                    dataset,
                    agent,
                    max((row["step"] for row in last), default=None),
                    len(last),
                    study.n_missing(dataset, agent),
                    *_spread(study.scores(dataset, agent, RETURN)),
                    *_spread(study.scores(dataset, agent, NORMALISED)),
                    "; ".join(sorted({row["policy"] for row in last})),
                ]
            )
    counts = ["dataset", "agent", "updates", "seeds", "missing"]
    return Table(
        "Scores at the last checkpoint: the mean over seeds, and the sample standard deviation "
        "between seeds. Missing runs failed or did not finish.",
        [*counts, "return", "return std", "normalised", "normalised std", "policy"],
        rows,
    )


def _comparison(study: Study) -> Table:
    scored = [key for key in study.groups if study.finished(*key)]
    if not scored:
        return _NOTHING
    agents = sorted({agent for _, agent in scored})
    units = {dataset: study.unit(dataset) for dataset, _ in scored}
    spreads = {
        dataset: [_spread(study.scores(dataset, agent, unit)) for agent in agents]
        for dataset, unit in units.items()
    }
    logged = [study.data_score(dataset, unit) for dataset, unit in units.items()]
    rows: list[list[Cell]] = [
        [dataset if unit == NORMALISED else f"{dataset} (return)", score, *spreads[dataset]]
        for (dataset, unit), score in zip(units.items(), logged, strict=True)
    ]
    caption = (
        "Normalised scores, unless marked as returns: the mean over seeds ± their sample standard "
        "deviation. A single run has no deviation."
    )
    if len(rows) > 1 and RETURN not in units.values():
        columns = zip(*spreads.values(), strict=True)
        means = [Spread(_mean_of_all([each.mean for each in column]), None) for column in columns]
        rows.append(["mean", _mean_of_all(logged), *means])
        caption += " Only an agent that has every dataset has a mean over them."
    return Table(caption, ["dataset", _THE_DATA, *agents], rows)


def _mean_of_all(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if len(known) == len(values) else None


def _overall(study: Study) -> Table:
    if not (compared := study.comparison(normalised=True)):
        return _NOTHING
    estimates = {name: aggregates.interquartile_mean(x) for name, x in compared.scores.items()}
    rows: list[list[Cell]] = [
        [
            agent,
            len(compared.datasets),
            sum(map(len, compared.scores[agent])),
            *estimates[agent],
            sum(study.n_missing(dataset, agent) for dataset in compared.datasets),
        ]
        for agent in sorted(estimates, key=lambda agent: -estimates[agent].value)
    ]
    return Table(
        "The interquartile mean (IQM) of each agent's normalised scores, on the same datasets for "
        f"all. {_INTERVALS} {compared.describe()}",
        ["agent", "datasets", "runs", "IQM", "low", "high", "missing"],
        rows,
    )


def _improvement(study: Study) -> Table:
    if not (compared := study.comparison(normalised=False)):
        return _NOTHING
    pairs = []
    for first, second in itertools.combinations(compared.scores, 2):
        ours, theirs = compared.scores[first], compared.scores[second]
        if (found := aggregates.probability_of_improvement(ours, theirs)).value >= 0.5:
            pairs.append((first, second, found))
        else:
            pairs.append((second, first, aggregates.probability_of_improvement(theirs, ours)))
    n_wins = collections.Counter(winner for winner, _, _ in pairs)
    pairs.sort(key=lambda pair: (-n_wins[pair[0]], pair[0], -n_wins[pair[1]]))
    return Table(
        "The probability of improvement: that a run of the agent beats a run of its rival, on a "
        f"dataset drawn at random. A tie counts as half. {_INTERVALS} {compared.describe()}",
        ["agent", "rival", "probability", "low", "high"],
        [[first, second, *found] for first, second, found in pairs],
        decimals=2,
    )


def _profiles(study: Study) -> Table:
    if not (compared := study.comparison(normalised=True)):
        return _NOTHING
    thresholds = np.array(MaxNLocator(10, steps=[1, 2, 5, 10]).tick_values(*compared.extent))
    shares = [aggregates.profile(scores, thresholds).shares for scores in compared.scores.values()]
    return Table(
        "Performance profiles: the share of runs whose normalised score is above each threshold, "
        f"with every dataset weighted equally. {compared.describe()}",
        ["above", *compared.scores],
        [
            [int(bar) if bar.is_integer() else bar, *row]
            for bar, *row in np.column_stack([thresholds, *shares]).tolist()
        ],
        decimals=2,
    )


def _problems(study: Study) -> Table:
    found = {(str(run.root_dir), run.problem): None for run in study.results if run.problem}
    return Table("Runs with no result.", ["run", "why"], [[*row] for row in found])


def _warnings(study: Study) -> Table:
    found = {(str(r.root_dir), *warning): None for r in study.results for warning in r.warnings}
    caption = "What the agents warned of during training."
    return Table(caption, ["run", "step", "warning"], [[*row] for row in found])


TABLES = {
    "scores": _scores,
    "comparison": _comparison,
    "overall": _overall,
    "improvement": _improvement,
    "profiles": _profiles,
    "problems": _problems,
    "warnings": _warnings,
}

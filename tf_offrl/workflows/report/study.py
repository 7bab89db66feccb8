"""Results by dataset and agent, and the part of them in which agents can be compared."""

import collections
import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from tf_offrl.workflows.report.results import Result

RETURN, NORMALISED = "return_mean", "normalized_score"


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Agents that have all been scored on the same datasets. `scores` has a list for each."""

    datasets: list[str]
    scores: dict[str, list[list[float]]]
    other_agents: list[str]
    other_datasets: list[str]

    @property
    def extent(self) -> tuple[float, float]:
        """The least and the most score."""
        every = [score for tasks in self.scores.values() for runs in tasks for score in runs]
        return min(every), max(every)

    def describe(self) -> str:
        text = f"The datasets are {'; '.join(self.datasets)}."
        if self.other_agents:
            text += f" Left out, as they lack some of these: {'; '.join(self.other_agents)}."
        if self.other_datasets:
            text += f" Left out, as some agents lack them: {'; '.join(self.other_datasets)}."
        return text


class Study:
    def __init__(self, results: Sequence[Result]) -> None:
        self.results = results
        self.groups: dict[tuple[str, str], list[Result]] = collections.defaultdict(list)
        for result in sorted(results, key=lambda r: (r.dataset, r.agent, str(r.identity))):
            self.groups[result.dataset, result.agent].append(result)
        self.datasets = sorted({result.dataset for result in results})
        self.agents = sorted({result.agent for result in results})

    def finished(self, dataset: str, agent: str) -> list[Result]:
        """One run a seed: a copy of a run is not more evidence."""
        runs = self.groups.get((dataset, agent), ())
        return list({run.identity: run for run in runs if run.problem is None}.values())

    def n_missing(self, dataset: str, agent: str) -> int:
        return sum(run.problem is not None for run in self.groups.get((dataset, agent), ()))

    def unit(self, dataset: str) -> str:
        """The normalised score if all the dataset's runs have one, and otherwise the return."""
        runs = [run for agent in self.agents for run in self.finished(dataset, agent)]
        is_normalised = runs and all(run.curve[-1][NORMALISED] is not None for run in runs)
        return NORMALISED if is_normalised else RETURN

    def scores(self, dataset: str, agent: str, unit: str) -> list[float]:
        """At the last checkpoint. Empty unless every finished run has one."""
        values = [run.curve[-1][unit] for run in self.finished(dataset, agent)]
        return [] if None in values else values

    def data_score(self, dataset: str, unit: str) -> float | None:
        known = [r for r in self.results if r.dataset == dataset and r.data_return is not None]
        if not known:
            return None
        # Runs that keep a part of the data, or another draw of it, see slightly different returns.
        value = float(np.median([run.data_return for run in known]))
        if unit == RETURN:
            return value
        low, high = known[0].references or (0, 0)
        return 100 * (value - low) / (high - low) if high != low else None

    def comparison(self, *, normalised: bool) -> Comparison | None:
        """The largest block of agents and datasets with no gap, and two agents if there can be.

        Unless `normalised`, each dataset has its own unit.
        """
        units = {d: NORMALISED if normalised else self.unit(d) for d in self.datasets}
        scored = {
            agent: {d: found for d in self.datasets if (found := self.scores(d, agent, units[d]))}
            for agent in self.agents
        }
        owned = {agent: frozenset(some) for agent, some in scored.items() if some}
        if not owned:
            return None
        sets = set(owned.values())
        shared = {a & b for a, b in itertools.product(sets, sets)} | {frozenset.intersection(*sets)}

        def agents_with(datasets: frozenset[str]) -> list[str]:
            return [agent for agent, own in owned.items() if datasets <= own]

        def merit(datasets: frozenset[str]) -> tuple[bool, int, int]:
            n_agents = len(agents_with(datasets))
            return n_agents > 1, n_agents * len(datasets), n_agents

        best = max(sorted(filter(None, shared), key=sorted), key=merit)
        agents, datasets = agents_with(best), sorted(best)
        return Comparison(
            datasets,
            {agent: [scored[agent][dataset] for dataset in datasets] for agent in agents},
            [agent for agent in owned if agent not in agents],
            sorted(frozenset.union(*sets) - best),
        )

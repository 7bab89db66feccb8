"""Measures what the locomotion presets cost on one core, and draws score against that time.

Usage: python benchmarks/training_time.py measure DATASET [preset ...]
       python benchmarks/training_time.py draw
"""

import argparse
import dataclasses
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tf_offrl.runs.directory import default_rows, read_rows

ROOT = Path(__file__).parent.parent
COSTS = ROOT / "benchmarks/locomotion/costs.json"
RUNS = ROOT / "benchmarks/locomotion/regenerated_hopper-medium-v0"
PRESETS = ("brac_primal", "brac_dual", "bear", "qgpo", "diffuser", "bc")
_N_UPDATES, _N_ROWS = 300, 20_000


def cpu_seconds(work: Callable[..., Any], *arguments: Any) -> float:
    began = time.process_time()
    work(*arguments)
    return time.process_time() - began


def measure(preset: str, source: str) -> list[dict[str, Any]]:
    """For each phase, its length, the seconds before its first update, and those of each one."""
    import tensorflow as tf

    from tf_offrl.config import gin_reader
    from tf_offrl.data.statistics import describe_task
    from tf_offrl.runs.sources import load_data
    from tf_offrl.sampling.store import Store
    from tf_offrl.training.learner import Learner

    experiment = gin_reader.parse([str(ROOT / f"gin_configs/tasks/locomotion/{preset}.gin")])
    dataset = load_data(dataclasses.replace(experiment, dataset=source, n_train=_N_ROWS))
    task = describe_task(dataset, experiment.agent)
    agent, store = experiment.agent.make_agent(task, 0), Store.of(dataset, task)
    learner, costs = Learner(agent, store, tf.distribute.get_strategy(), seed=0), []
    while learner.step < learner.total_steps:
        phase, end = learner.phase, learner.phase_end
        # Derived columns grow with the data. Their compilation is scaled too, which errs long.
        setup = cpu_seconds(learner.prepare_phase) * (experiment.n_train or _N_ROWS) / _N_ROWS
        setup += cpu_seconds(learner.advance, learner.step + 2)
        each = cpu_seconds(learner.advance, learner.step + _N_UPDATES) / _N_UPDATES
        costs.append({"phase": phase.name, "length": phase.length, "setup": setup, "each": each})
        learner.step = end
    return costs


def minutes_at(step: int, costs: list[dict[str, Any]]) -> float:
    seconds = 0.0
    for phase in costs:
        if step > 0:
            seconds += phase["setup"] + phase["each"] * min(step, phase["length"])
        step -= phase["length"]
    return seconds / 60


def draw(costs: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for index, preset in enumerate(PRESETS):
        for log in sorted(RUNS.glob(f"{preset}/*/eval.jsonl")):
            rows = default_rows(read_rows(log))
            minutes = [minutes_at(row["step"], costs[preset]) for row in rows]
            scores = [row["normalized_score"] for row in rows]
            axes.plot(minutes, scores, ".-", color=f"C{index}", linewidth=0.8, alpha=0.6)
            axes.plot(minutes[-1], scores[-1], "o", color=f"C{index}")
        axes.plot([], [], "o", color=f"C{index}", label=preset)
    info = json.loads(next(RUNS.glob("bc/*/run.json")).read_text())
    low, high = info["reference_scores"]
    logged = 100 * (info["dataset"]["return_mean"] - low) / (high - low)
    axes.axhline(logged, color="grey", linestyle=":", label="the data")
    axes.set(xlabel="minutes of training on one core", ylabel="normalised score", xlim=0, ylim=0)
    axes.set_title("hopper-medium: each seed, with a large dot at its last checkpoint")
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("measure", "draw"))
    parser.add_argument("dataset", nargs="?", default="regenerated/hopper-medium-v0")
    parser.add_argument("presets", nargs="*", default=PRESETS)
    options = parser.parse_args()
    costs = json.loads(COSTS.read_text()) if COSTS.exists() else {}
    if options.action == "draw":
        draw(costs, ROOT / "docs/images/score_against_time.png")
        return
    for preset in options.presets:
        costs[preset] = measure(preset, options.dataset)
        COSTS.write_text(json.dumps(costs, indent=1) + "\n")


if __name__ == "__main__":
    main()

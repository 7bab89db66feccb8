"""Trains one locomotion preset afresh, noting the processor's time, and draws score against it.

Usage: python benchmarks/training_time.py train PRESET ROBOT SEED [binding ...]
       python benchmarks/training_time.py draw
"""

import argparse
import json
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tf_offrl
from tf_offrl.runs.directory import default_rows, read_rows

ROOT = Path(__file__).parent.parent
STORED = ROOT / "benchmarks/locomotion"
CHARTED = ("brac_primal", "brac_dual", "bear", "qgpo", "diffuser", "bc")
MINUTES_FILE = "cpu_minutes.json"


class Stopwatch(tf_offrl.Callback):
    """Processor time, which other work on the machine disturbs less than the clock's."""

    def __init__(self) -> None:
        self._began = time.process_time()
        self._minutes: dict[int, float] = {}

    def on_evaluation(self, step: int, rows: Sequence[Mapping[str, Any]]) -> None:
        self._minutes[step] = round((time.process_time() - self._began) / 60, 2)

    def on_end(self, run: Any) -> None:
        (Path(run.root_dir) / MINUTES_FILE).write_text(json.dumps(self._minutes) + "\n")


def train(preset: str, robot: str, seed: int, bindings: Sequence[str], root_dir: Path) -> None:
    from tf_offrl.config import gin_reader
    from tf_offrl.workflows.train.offline import run_offline

    given = {
        "Experiment.dataset": f"regenerated/{robot}-medium-v0",
        "Experiment.seed": seed,
        "Experiment.root_dir": str(root_dir),
        "Experiment.callbacks": (Stopwatch(),),
    }
    gin_file = ROOT / f"gin_configs/tasks/locomotion/{preset}.gin"
    run_offline(gin_reader.parse([str(gin_file)], bindings, given), overwrite=True)


def draw(runs: Path, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for index, preset in enumerate(CHARTED):
        for run in sorted(runs.glob(f"hopper/{preset}/seed*")):
            rows = default_rows(read_rows(run / "eval.jsonl"))
            clock = json.loads((run / MINUTES_FILE).read_text())
            minutes = [clock[str(row["step"])] for row in rows]
            scores = [row["normalized_score"] for row in rows]
            axes.plot(minutes, scores, ".-", color=f"C{index}", linewidth=0.8, alpha=0.6)
            axes.plot(minutes[-1], scores[-1], "o", color=f"C{index}")
        axes.plot([], [], "o", color=f"C{index}", label=preset)
    info = json.loads(next(runs.glob("hopper/bc/*/run.json")).read_text())
    low, high = info["reference_scores"]
    logged = 100 * (info["dataset"]["return_mean"] - low) / (high - low)
    axes.axhline(logged, color="grey", linestyle=":", label="the data")
    axes.set(xlabel="minutes of training on one core", ylabel="normalised score", xlim=0, ylim=0)
    axes.set_title("hopper-medium: each seed, with a large dot at its last checkpoint")
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    actions = parser.add_subparsers(dest="action", required=True)
    training = actions.add_parser("train")
    training.add_argument("preset")
    training.add_argument("robot", choices=("hopper", "halfcheetah", "walker2d"))
    training.add_argument("seed", type=int)
    training.add_argument("bindings", nargs="*")
    actions.add_parser("draw").add_argument("runs", nargs="?", type=Path, default=STORED)
    options = parser.parse_args()
    if options.action == "draw":
        draw(options.runs, ROOT / "docs/images/score_against_time.png")
        return
    root_dir = Path("runs/locomotion", options.robot, options.preset, f"seed{options.seed}")
    train(options.preset, options.robot, options.seed, options.bindings, root_dir)


if __name__ == "__main__":
    main()

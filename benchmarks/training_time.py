"""Trains one locomotion preset afresh, and notes the processor's time at each evaluation.

Usage: python benchmarks/training_time.py train PRESET LOG SEED [binding ...]

LOG is NAME in the Minari id regenerated/NAME-v0. A robot's name alone means its medium log.
"""

import argparse
import json
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tf_offrl
from tf_offrl.config import gin_reader
from tf_offrl.workflows.train.offline import run_offline

PRESETS = Path(__file__).parent.parent / "gin_configs/tasks/locomotion"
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


def train(preset: str, log: str, seed: int, bindings: Sequence[str], root_dir: Path) -> None:
    given = {
        "Experiment.dataset": f"regenerated/{log if '-' in log else f'{log}-medium'}-v0",
        "Experiment.seed": seed,
        "Experiment.root_dir": str(root_dir),
        "Experiment.callbacks": (Stopwatch(),),
    }
    run_offline(gin_reader.parse([str(PRESETS / f"{preset}.gin")], bindings, given), overwrite=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("train",))
    parser.add_argument("preset")
    parser.add_argument("log")
    parser.add_argument("seed", type=int)
    parser.add_argument("bindings", nargs="*")
    parser.add_argument("--root_dir", type=Path, default=Path("runs/locomotion"))
    options = parser.parse_args()
    root_dir = options.root_dir / options.log / options.preset / f"seed{options.seed}"
    train(options.preset, options.log, options.seed, options.bindings, root_dir)


if __name__ == "__main__":
    main()

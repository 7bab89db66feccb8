"""The table of published locomotion runs: adds to it, prints its scores, and draws them.

Usage: python -m benchmarks.scores add runs/locomotion
       python -m benchmarks.scores print
       python -m benchmarks.scores draw
"""

import argparse
import dataclasses
import functools
import json
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.training_time import MINUTES_FILE, PRESETS
from tf_offrl.config import gin_reader
from tf_offrl.config.experiment import Experiment
from tf_offrl.runs.run import Run

TABLE = Path(__file__).parent / "locomotion.jsonl"
PICTURE = Path(__file__).parent.parent / "docs/images/score_against_time.png"
CHARTED = ("brac_primal", "brac_dual", "bear", "qgpo", "diffuser", "bc")
_SHAPING_A_SCORE = ("n_train", "total_train_steps", "holdout", "n_eval_episodes")


@dataclasses.dataclass(frozen=True)
class Record:
    """One run. A score is D4RL's normalised one, or the return where the robot has none."""

    preset: str
    log: str
    seed: int
    data_score: float
    evaluations: list[dict[str, Any]]  # Each has a step, minutes, a policy and its score.
    settings: dict[str, str]

    @classmethod
    def of_run(cls, folder: Path) -> "Record":
        """`folder` is LOG/PRESET/seedN, as training_time.py leaves it."""
        run, minutes = Run(folder), json.loads((folder / MINUTES_FILE).read_text())
        low, high = run.info.reference_scores or (0, 100)

        def score(value: float) -> float:
            return round(100 * (value - low) / (high - low), 2)

        evaluations = [
            {
                "step": row["step"],
                "minutes": minutes[str(row["step"])],
                "policy": row["policy"],
                "score": score(row["return_mean"]),
            }
            for row in run.evaluations
        ]
        data = run.info.dataset
        assert data and data.source
        return cls(
            preset=folder.parent.name,
            log=data.source.removeprefix("regenerated/").removesuffix("-v0"),
            seed=run.experiment.seed,
            data_score=score(data.return_mean),
            evaluations=evaluations,
            settings=_as_text(run.experiment),
        )

    @property
    def changes(self) -> tuple[str, ...]:
        """The bindings that turn today's preset into this run's settings."""
        preset, defaults = _preset_and_defaults(self.preset)
        used = defaults | self.settings  # A setting newer than the run was at its default.
        return tuple(f"{name}={used[name]}" for name in preset if used[name] != preset[name])

    @property
    def last(self) -> list[dict[str, Any]]:
        """The last checkpoint's evaluations, with the default policy's first."""
        return [row for row in self.evaluations if row["step"] == self.evaluations[-1]["step"]]


def _as_text(experiment: Experiment) -> dict[str, str]:
    shaping = {name: getattr(experiment, name) for name in _SHAPING_A_SCORE}
    return {name: repr(value) for name, value in (experiment.agent.values() | shaping).items()}


@functools.cache
def _preset_and_defaults(preset: str) -> tuple[dict[str, str], dict[str, str]]:
    experiment = gin_reader.parse([str(PRESETS / f"{preset}.gin")])
    return _as_text(experiment), _as_text(Experiment(agent=type(experiment.agent)()))


def read(table: Path = TABLE) -> list[Record]:
    return [Record(**json.loads(line)) for line in table.read_text().splitlines()]


def add(folder: Path, table: Path) -> None:
    """A new run replaces a stored one of the same settings, log and seed."""
    found = [Record.of_run(path.parent) for path in sorted(folder.rglob(MINUTES_FILE))]
    if not found:
        raise SystemExit(f"{folder} holds no finished run of training_time.py.")
    stored = read(table) if table.exists() else []
    records = {(r.preset, r.changes, r.log, r.seed): r for r in [*stored, *found]}
    lines = [json.dumps(dataclasses.asdict(records[key])) + "\n" for key in sorted(records)]
    table.write_text("".join(lines))


def last_scores(records: Iterable[Record]) -> dict[tuple[Any, ...], dict[int, float]]:
    """Each seed's score, by preset, changes to it, policy and log. The default policy is ''."""
    scores: dict[tuple[Any, ...], dict[int, float]] = defaultdict(dict)
    for record in records:
        for index, row in enumerate(record.last):
            policy = row["policy"] if index else ""
            scores[record.preset, record.changes, policy, record.log][record.seed] = row["score"]
    return dict(scores)


def as_cell(scores: dict[int, float]) -> str:
    """The mean, and in brackets each seed's score where there are several."""
    mean = f"{statistics.mean(scores.values()):.1f}"
    each = ", ".join(f"{scores[seed]:.0f}" for seed in sorted(scores))
    return f"{mean} ({each})" if len(scores) > 1 else mean


def print_scores(records: Sequence[Record]) -> None:
    print("| preset | changes | policy | log | seeds | score |\n|---|---|---|---|---|---|")
    for (preset, changes, policy, log), scores in sorted(last_scores(records).items()):
        seeds = ", ".join(map(str, sorted(scores)))
        cells = (preset, " ".join(changes), policy, log, seeds, as_cell(scores))
        print(f"| {' | '.join(cells)} |")


def draw(records: Sequence[Record], path: Path) -> None:
    from matplotlib.figure import Figure

    shown = [record for record in records if record.log == "hopper-medium" and not record.changes]
    figure = Figure((7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for index, preset in enumerate(CHARTED):
        for record in (record for record in shown if record.preset == preset):
            rows = [row for row in record.evaluations if row["policy"] == record.last[0]["policy"]]
            minutes, scores = [row["minutes"] for row in rows], [row["score"] for row in rows]
            axes.plot(minutes, scores, ".-", color=f"C{index}", linewidth=0.8, alpha=0.6)
            axes.plot(minutes[-1], scores[-1], "o", color=f"C{index}")
        axes.plot([], [], "o", color=f"C{index}", label=preset)
    axes.axhline(shown[0].data_score, color="grey", linestyle=":", label="the data")
    axes.set(xlabel="minutes of training on one core", ylabel="normalised score", xlim=0, ylim=0)
    axes.set_title("hopper-medium: each seed, with a large dot at its last checkpoint")
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", type=Path, default=TABLE)
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("add").add_argument("folder", type=Path)
    actions.add_parser("print")
    actions.add_parser("draw").add_argument("picture", nargs="?", type=Path, default=PICTURE)
    options = parser.parse_args()
    if options.action == "add":
        add(options.folder, options.table)
    elif options.action == "print":
        print_scores(read(options.table))
    else:
        draw(read(options.table), options.picture)


if __name__ == "__main__":
    main()

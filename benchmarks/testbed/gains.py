"""What `improve` finds and proves on the plants, beside the truth.

Usage: python -m benchmarks.testbed.gains run FOLDER [PLANT ...] [--seeds 21 22 23]
       python -m benchmarks.testbed.gains print

`run` adds a line for each log to benchmarks/plants.jsonl. It tells `improve` only the columns and
the reward. The log is passed as a frame, so that all the runs share one process and one core.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.csv
from tabulate import tabulate

import tf_offrl
from benchmarks.testbed import outside, plants

PLANTS = outside.OUTSIDE | plants.OWN
RESULTS = Path(__file__).parents[1] / "plants.jsonl"
Row = dict[str, Any]


def acting(policy: Any) -> plants.Controller:
    layout = policy.origin[0].task.actions

    def act(seen: plants.Columns) -> plants.Columns:
        columns = np.reshape(policy(seen), (-1, len(layout.names))).T
        labels = layout.texts or [()] * len(columns)
        given = zip(layout.names, columns, labels, strict=True)
        return {name: np.take(text, x.astype(int)) if text else x for name, x, text in given}

    return act


def improve(
    kind: type[plants.Plant], root_dir: Path, seed: int, *bindings: str
) -> tuple[Row, list[Row]]:
    """Its result, and each candidate's row with the policy itself."""
    log = plants.log_in(root_dir.parent, kind, seed)
    began, told = time.process_time(), [*plants.bindings(kind), *bindings]
    result = tf_offrl.improve(pyarrow.csv.read_csv(log), root_dir, seed=seed, gin_bindings=told)
    result["minutes"] = round((time.process_time() - began) / 60, 2)
    rows = json.loads((root_dir / "improve.json").read_text())["candidates"]
    for row in rows:
        row["is_answer"] = (root_dir / row["root_dir"]).samefile(result["root_dir"]) and row[
            "policy"
        ] == result["policy"]
    return result, rows


def played(kind: type[plants.Plant], root_dir: Path, row: Row) -> plants.Play:
    policy = tf_offrl.load_policy(root_dir / row["root_dir"], policy=row["policy"])
    return plants.play_to_score(kind, acting(policy))


def measure(name: str, folder: Path, seed: int, control: np.ndarray) -> Row:
    kind, root_dir, candidates = PLANTS[name], folder / f"{name}-{seed}", []
    result, rows = improve(kind, root_dir, seed)
    for row in rows:
        if row["policy"] == "sample" and not row["is_answer"]:
            continue
        gains = played(kind, root_dir, row).values("reward", kind.n_episodes == 1) - control
        figures = {key: row[key] for key in ("gain", "gain_low", "gain_high")}
        figures |= {"truth": gains.mean(), "error": gains.std(ddof=1) / len(gains) ** 0.5}
        candidates.append(
            {"name": f"{Path(row['root_dir']).parts[1]} {row['policy']}"}
            | {key: float(f"{value:.4g}") for key, value in figures.items()}
            | {key: row[key] for key in ("verdict", "set_aside", "is_answer")}
        )
    found = {"plant": name, "seed": seed, "controller": float(f"{control.mean():.4g}")}
    return found | {key: result[key] for key in ("next", "minutes")} | {"candidates": candidates}


def summary(logs: list[Row]) -> dict[str, str]:
    """A truth is uncertain too, so it counts as missed only by over two of its standard errors."""

    def share(flags: list[bool]) -> str:
        return f"{sum(flags)} of {len(flags)}"

    rows = [row for log in logs for row in log["candidates"]]
    holds = [
        (r, r["gain_low"] - 2 * r["error"] <= r["truth"] <= r["gain_high"] + 2 * r["error"])
        for r in rows
    ]
    worthwhile = [log for log in logs if _best(log) >= 0.1 * abs(log["controller"])]
    shares = [_kept(log) / _best(log) for log in worthwhile]
    return {
        "the answer is clearly worse than the controller": share(
            [_kept(log) < -0.02 * abs(log["controller"]) for log in logs]
        ),
        'a "better" is false': share([r["truth"] <= 0 for r in rows if r["verdict"] == "better"]),
        "the interval holds the truth": share([is_held for _, is_held in holds]),
        "the same, for candidates that are not set aside": share(
            [is_held for r, is_held in holds if not r["set_aside"]]
        ),
        "the same, for SVG's": share([is_held for r, is_held in holds if "svg" in r["name"]]),
        '"better", where a candidate gains a tenth': share(
            [log["next"] == "deploy" for log in worthwhile]
        ),
        "the answer's share of the best gain there": f"{np.mean(shares):.0%}",
    }


def table(logs: list[Row]) -> list[list[str]]:
    """The true gains for each plant, as means over its seeds."""
    lines = []
    for name in dict.fromkeys(log["plant"] for log in logs):
        own = [log for log in logs if log["plant"] == name]
        columns = [
            (
                log["controller"],
                _best(log, "0_clone"),
                _best(log, "3_rebrac ", "4_bcq"),
                _kept(log),
                _best(log),
            )
            for log in own
        ]
        n_proven = sum(log["next"] == "deploy" for log in own)
        lines.append(
            [name, *(f"{x:.3g}" for x in np.mean(columns, axis=0)), f"{n_proven} of {len(own)}"]
        )
    return lines


def _best(log: Row, *prefixes: str) -> float:
    truths = [r["truth"] for r in log["candidates"] if r["name"].startswith(prefixes or "")]
    return max(truths, default=np.nan)


def _kept(log: Row) -> float:
    """After "keep", the controller stays."""
    return (
        0
        if log["next"] == "keep"
        else next(r["truth"] for r in log["candidates"] if r["is_answer"])
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("run", "print"))
    parser.add_argument("folder", nargs="?", type=Path, default=Path("runs/plants"))
    parser.add_argument("plants", nargs="*", default=list(PLANTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[21, 22, 23])
    parser.add_argument("--results", type=Path, default=RESULTS)
    options = parser.parse_args()
    for name in options.plants if options.action == "run" else ():
        kind = PLANTS[name]
        control = plants.play_to_score(kind, None).values("reward", kind.n_episodes == 1)
        for seed in options.seeds:
            line = json.dumps(measure(name, options.folder, seed, control))
            with options.results.open("a") as file:
                print(line, file=file)
    logs = [*map(json.loads, options.results.read_text().splitlines())]
    headers = ["plant", "controller", "clone", "ReBRAC", "answer", "best", "better"]
    print(tabulate(table(logs), headers, "pipe", disable_numparse=True))
    print(tabulate(summary(logs).items()))


if __name__ == "__main__":
    main()

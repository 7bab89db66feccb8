"""Ranks checkpoints without a simulator, by fitted Q evaluation."""

import json
from pathlib import Path

from absl import flags

from tf_offrl.base import console, pictures
from tf_offrl.cli import shared_flags
from tf_offrl.cli.main import command_line
from tf_offrl.cli.tables import print_table
from tf_offrl.config import gin_reader
from tf_offrl.config.experiment import MAX_SEED
from tf_offrl.evaluation.off_policy.settings import FQE


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_multi_string("root_dir", [], "A run's directory. Repeatable.", values)
    flags.DEFINE_string("checkpoint", "all", "Which of each run: all, latest or a step.", values)
    flags.DEFINE_multi_string("policy", [], "Repeatable; by default each run's first.", values)
    flags.DEFINE_string(
        "dataset", None, "The data to judge on; by default the first run's.", values
    )
    flags.DEFINE_integer("seed", 0, "Drives the critics and the resampling.", 0, MAX_SEED, values)
    flags.DEFINE_string("plot", None, "Where to draw; by default in the first run.", values)
    shared_flags.define_gin(values)
    shared_flags.define_json(values)


def run(values: flags.FlagValues) -> None:
    root_dirs = [
        shared_flags.existing_run(path)
        for path in dict.fromkeys(shared_flags.required(values, "root_dir"))
    ]
    plot = (
        shared_flags.picture_path(values.plot)
        if values.plot
        else pictures.free_path(Path(root_dirs[0], "selection.png"))
    )
    settings = gin_reader.parse_section(
        FQE, values.gin_file, values.gin_bindings, trusted=bool(values.trust_env_code)
    )
    from tf_offrl.workflows.select_policy import save_picture, select

    selection = select(
        [shared_flags.open_run(values, root_dir) for root_dir in root_dirs],
        settings,
        checkpoint=values.checkpoint,
        policies=values.policy,
        source=values.dataset,
        seed=values.seed,
    )
    rows, log = selection.rows, selection.log
    if values.json:
        print(json.dumps([row | {"logging_policy": log["estimate"]} for row in rows]))
    else:
        every = [*rows, log]
        columns = {
            "rank": [*map(str, range(1, len(every))), ""],
            "run": [*(row["root_dir"] for row in rows), "the logging policy"],
            "step": [*(str(row["step"]) for row in rows), ""],
            "policy": [*(row["policy"] for row in rows), ""],
            **{name: [f"{row[name]:.5g}" for row in every] for name in ("estimate", "low", "high")},
            "gain": [*(f"{row['gain']:+.4g}" for row in rows), ""],
            "warnings": [
                ", ".join(warning.partition(":")[0] for warning in warnings)
                for warnings in (*selection.flags, log["warnings"])
            ],
        }
        print_table(columns, text_columns=("run", "policy", "warnings"))
    console.say(
        f"\nEstimates are values at discount {settings.discount:g}, not episode returns. "
        "Their range "
        "leaves out any bias that the critics share."
    )
    for line in (*selection.verdict, *(f"Rank 1 is {flag}." for flag in selection.flags[0])):
        console.say(line)
    with console.forgiving("No picture was saved"):
        save_picture(plot, selection)
        console.say(f"Saved {plot}")
    best = {
        "root_dir": rows[0]["root_dir"],
        "checkpoint": rows[0]["step"],
        "policy": rows[0]["policy"],
    }
    console.say(f"Next: {command_line('export_policy', **best, output='policy')}")

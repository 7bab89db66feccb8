"""Rolls out a run's saved checkpoints. It needs no dataset."""

import json

from absl import flags

from tf_offrl.base import console
from tf_offrl.cli import shared_flags
from tf_offrl.cli.tables import print_table
from tf_offrl.config.experiment import MAX_SEED
from tf_offrl.runs.directory import Row


def define_flags(values: flags.FlagValues) -> None:
    shared_flags.define_checkpoint(values, "latest, all or a step")
    flags.DEFINE_multi_string("policy", [], "NAME or NAME(setting=3). Repeatable.", values)
    flags.DEFINE_string("env_name", None, "A gymnasium id; by default the run's own.", values)
    flags.DEFINE_integer("n_eval_episodes", None, "By default as in training.", 1, None, values)
    flags.DEFINE_integer(
        "seed", None, "Chooses the starts; by default the run's.", 0, MAX_SEED, values
    )
    flags.DEFINE_boolean("video", False, "Save an episode as a GIF in the run's directory.", values)
    shared_flags.define(values, "trust_env_code")
    shared_flags.define_json(values)


def run(values: flags.FlagValues) -> None:
    opened = shared_flags.open_run(values, shared_flags.required(values, "root_dir"))
    from tf_offrl.workflows.evaluate import evaluate_run

    rows: list[Row] = []
    with console.Progress(
        "evaluating", len(opened.choose_steps(values.checkpoint)), "checkpoints"
    ) as progress:
        for row in evaluate_run(
            opened,
            checkpoint=values.checkpoint,
            policies=values.policy,
            env_name=values.env_name,
            n_episodes=values.n_eval_episodes,
            seed=values.seed,
            video=values.video,
        ):
            progress.update(int(not rows or rows[-1]["step"] != row["step"]))
            rows.append(row)
    if values.json:
        print(json.dumps(rows))
        return
    columns = {
        "step": [f"{row['step']:,}" for row in rows],
        "policy": [row["policy"] for row in rows],
        "return": [console.rounded(row["return_mean"]) for row in rows],
        "std": [console.rounded(row["return_std"]) for row in rows],
        "episodes": [str(len(row["returns"])) for row in rows],
    }
    if rows[0]["normalized_score"] is not None:
        columns["normalised"] = [f"{row['normalized_score']:.1f}" for row in rows]
    if all("success_rate" in row for row in rows):
        columns["successes"] = [f"{row['success_rate']:.0%}" for row in rows]
    print_table(columns, text_columns=("policy",))
    if len(rows) > 1:
        console.say(
            "The result to report is the last checkpoint's first policy. "
            "Choosing any other row is selection by rollouts."
        )

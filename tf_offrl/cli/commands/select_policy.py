"""Ranks checkpoints without a simulator, and says whether they beat the logging policy."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from tf_offrl.base import console, files, pictures
from tf_offrl.base.console import command_line
from tf_offrl.cli import shared_flags
from tf_offrl.cli.tables import print_table
from tf_offrl.config import gin_reader
from tf_offrl.config.experiment import MAX_SEED
from tf_offrl.core.limits import Limits
from tf_offrl.evaluation.off_policy.settings import FQE, Judging

if TYPE_CHECKING:
    from tf_offrl.workflows.selection.ranking import Selection


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_multi_string("root_dir", [], "A run's directory. Repeatable.", values)
    flags.DEFINE_string("checkpoint", "all", "Which of each run: all, latest or a step.", values)
    flags.DEFINE_multi_string("policy", [], "Repeatable; by default each run's first.", values)
    flags.DEFINE_string(
        "dataset", None, "The data to judge on; by default what the first run held out.", values
    )
    flags.DEFINE_string("baseline", None, "A run to beat, in place of the logging policy.", values)
    flags.DEFINE_integer("seed", 0, "Drives the fits and the resampling.", 0, MAX_SEED, values)
    flags.DEFINE_string("plot", None, "Where to draw; by default in the first run.", values)
    flags.DEFINE_string("report", None, "Also write a page, such as report.html.", values)
    shared_flags.define_gin(values)
    shared_flags.define_json(values)


def run(values: flags.FlagValues) -> None:
    root_dirs = [
        shared_flags.existing_run(path)
        for path in dict.fromkeys(shared_flags.required(values, "root_dir"))
    ]
    rival = values.baseline and shared_flags.existing_run(values.baseline)
    plot = (
        shared_flags.picture_path(values.plot)
        if values.plot
        else pictures.free_path(Path(root_dirs[0], "selection.png"))
    )
    if report := values.report and files.user_path(values.report):
        pictures.require_replaceable(report)
    fqe, judging, limits = gin_reader.parse_sections(
        [FQE, Judging, Limits],
        values.gin_file,
        values.gin_bindings,
        trusted=bool(values.trust_env_code),
    )
    from tf_offrl.evaluation.off_policy.verdicts import BETTER
    from tf_offrl.workflows.improve import next_step
    from tf_offrl.workflows.improve.decision import is_promising
    from tf_offrl.workflows.selection import entries, judged_data, page
    from tf_offrl.workflows.selection.ranking import Selection

    runs = [shared_flags.open_run(values, root_dir) for root_dir in root_dirs]
    selection = Selection(
        [each for run in runs for each in entries.of_run(run, values.checkpoint, values.policy)],
        judged_data.for_runs(
            runs, values.dataset, limits if limits.outcomes() else None, judging.outcomes()
        ),
        fqe,
        judging,
        baseline=entries.of_anything(shared_flags.open_run(values, rival)) if rival else None,
        seed=values.seed,
    )
    if values.json:
        print(json.dumps(selection.rows))
    else:
        _print(selection)
    best, verdict = selection.rows[0], selection.verdict()
    console.say("\n".join(["", *selection.method(), "", *verdict]))
    with console.forgiving("No picture was saved"):
        selection.draw(plot)
        console.say(f"Saved {plot}")
    chosen = {"root_dir": best["root_dir"], "checkpoint": best["step"], "policy": best["policy"]}
    step, command = page.DEPLOY, command_line("export_policy", **chosen, output="policy")
    if best["verdict"] != BETTER:
        step, command = page.KEEP, ""
        if is_promising(best):
            step = page.TRIAL
            plan = next_step.trial_plan(step, best["gain"], selection.data.whole, is_a_round=False)
            command = next_step.plan_command(Path(best["root_dir"]), chosen | plan)
    if report:
        page.write_page(report, selection, selection.entries[0], step, command=command)
        console.say(f"Saved {report}")
    if command:
        console.say(f"Next: {command}")


def _print(selection: "Selection") -> None:
    rows = selection.rows
    columns = {
        "rank": [*map(str, range(1, len(rows) + 1)), ""],
        "run": [*(row["root_dir"] for row in rows), "the logging policy"],
        "step": [*(str(row["step"]) for row in rows), ""],
        "policy": [*(row["policy"] for row in rows), ""],
        "estimate": [f"{row['estimate']:.5g}" for row in (*rows, selection.log)],
        **{
            title: [*(f"{row[name]:+.4g}" for row in rows), ""]
            for title, name in (("gain", "gain"), ("from", "gain_low"), ("to", "gain_high"))
        },
        "verdict": [*(row["verdict"].replace("_", " ") for row in rows), ""],
        "warnings": [
            *(", ".join(w.partition(":")[0] for w in row["warnings"]) for row in rows),
            "",
        ],
    }
    print_table(columns, text_columns=("run", "policy", "verdict", "warnings"))

"""Goes from a log to a judged policy, and exports it if it is better. Run it again to resume."""

import json
import os

from absl import flags

from tf_offrl.base import console
from tf_offrl.cli import shared_flags


def define_flags(values: flags.FlagValues) -> None:
    shared_flags.define_gin(values, "dataset", "seed", "holdout")
    flags.DEFINE_string("init_from", None, "The deployed run, to start from and to beat.", values)
    flags.DEFINE_string("trial", None, "The trial that made the log, for its ledger.", values)
    flags.DEFINE_string("root_dir", None, "The folder for the runs, policy and report.", values)
    flags.DEFINE_string("env_name", None, "A gymnasium id, used only for its spaces.", values)
    flags.DEFINE_float("minutes", 15, "About how long it may take.", flag_values=values)
    flags.DEFINE_boolean("overwrite", False, "Start again in an earlier folder.", values)
    shared_flags.define_json(values)


def run(values: flags.FlagValues) -> None:
    root_dir = shared_flags.required(values, "root_dir")
    given = {name.partition(".")[2]: v for name, v in shared_flags.given_settings(values).items()}
    del given["root_dir"]
    if values.init_from:
        given["init_from"] = os.path.abspath(shared_flags.existing_run(values.init_from))
    from tf_offrl.workflows.improve.improve import improve

    result = improve(
        given.pop("dataset", None),
        root_dir,
        minutes=values.minutes,
        trial=values.trial,
        overwrite=values.overwrite,
        gin_files=values.gin_file,
        gin_bindings=values.gin_bindings,
        **given,
    )
    if values.json:
        print(json.dumps(result))
    lines = ["", *result["summary"], f"The report is {result['report']}"]
    if result["export"]:
        lines.append(f"The exported policy is in {result['export']}")
    console.say("\n".join([*lines, result["advice"], f"Next: {result['command']}"]))

"""Judges a live trial from its log so far, and stops it if it must. Run it as often as you like."""

import json

from absl import flags

from tf_offrl.base import console, files
from tf_offrl.cli import shared_flags


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("trial", None, "The folder that plan_trial wrote.", values)
    flags.DEFINE_string("dataset", None, "The log since the trial began.", values)
    flags.DEFINE_string("report", None, "Also write a page, such as trial.html.", values)
    flags.DEFINE_string("wait", "0", "How late an outcome may reach the log, such as 3d.", values)
    shared_flags.define(values, "trust_env_code")
    shared_flags.define_json(values)


def run(values: flags.FlagValues) -> None:
    trial, dataset = (shared_flags.required(values, name) for name in ("trial", "dataset"))
    from tf_offrl.trials.plan import Plan

    Plan.read(files.user_path(trial))  # A mistyped path fails before TensorFlow is imported.
    from tf_offrl.workflows.trials.judging import judge_trial

    trusted = bool(values.trust_env_code)
    result = judge_trial(trial, dataset, values.report, wait=values.wait, trust_env_code=trusted)
    limits = [f"  {row['limit']}: {row['verdict'].replace('_', ' ')}" for row in result["limits"]]
    print(json.dumps(result) if values.json else "\n".join([*result["summary"], *limits]))
    if result["report"]:
        console.say(f"The report is {result['report']}")
    console.say(f"Next: {result['command']}")

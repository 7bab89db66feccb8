"""Trains an agent by interaction, from scratch or from an offline run."""

import os

from absl import flags

from tf_offrl.cli import run_summary, shared_flags
from tf_offrl.config import gin_reader, stored_config


def define_flags(values: flags.FlagValues) -> None:
    shared_flags.define_training(values)
    flags.DEFINE_float(
        "eval_target", None, "Stop when two evaluations in a row reach this.", flag_values=values
    )


def run(values: flags.FlagValues) -> None:
    given, base = (
        shared_flags.given_settings(values),
        shared_flags.inherited_settings(values),
    )
    if values.eval_target is not None:
        given["Online.eval_target"] = values.eval_target
    if values.init_from:
        given["Experiment.init_from"] = os.path.abspath(shared_flags.existing_run(values.init_from))
    experiment = gin_reader.parse(
        values.gin_file, values.gin_bindings, given, online=True, base=base
    )
    experiment.require_agent()
    if values.list_settings:
        print(stored_config.to_gin(experiment))
        return
    from tf_offrl.workflows.train.online import run_online

    run_summary.summarize(run_online(experiment, overwrite=values.overwrite))

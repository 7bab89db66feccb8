"""Trains an agent from a dataset. The same command again resumes."""

import os

from absl import flags

from tf_offrl.cli import run_summary, shared_flags
from tf_offrl.config import gin_reader, stored_config


def define_flags(values: flags.FlagValues) -> None:
    shared_flags.define_training(values)


def run(values: flags.FlagValues) -> None:
    given, base = shared_flags.given_settings(values), shared_flags.inherited_settings(values)
    if values.init_from:
        given["Experiment.init_from"] = os.path.abspath(shared_flags.existing_run(values.init_from))
    experiment = gin_reader.parse(values.gin_file, values.gin_bindings, given, base=base)
    experiment.require_agent()
    if values.list_settings:
        print(stored_config.to_gin(experiment))
        return
    from tf_offrl.workflows.train.offline import run_offline

    # With several workers, only the chief has a run.
    if finished := run_offline(experiment, overwrite=values.overwrite):
        run_summary.summarize(finished)

"""Trains an agent from a dataset. The same command again resumes."""

from absl import flags

from tf_offrl.cli import run_summary, shared_flags
from tf_offrl.config import stored_config


def define_flags(values: flags.FlagValues) -> None:
    shared_flags.define_training(values)


def run(values: flags.FlagValues) -> None:
    experiment = shared_flags.training_experiment(values, shared_flags.given_settings(values))
    if values.list_settings:
        print(stored_config.to_gin(experiment))
        return
    from tf_offrl.workflows.train.offline import run_offline

    # With several workers, only the chief has a run.
    if finished := run_offline(experiment, overwrite=values.overwrite):
        run_summary.summarize(finished)

"""Trains an agent by interaction, from scratch or from an offline run."""

from absl import flags

from tf_offrl.cli import run_summary, shared_flags
from tf_offrl.config import stored_config


def define_flags(values: flags.FlagValues) -> None:
    shared_flags.define_training(values)
    flags.DEFINE_float(
        "eval_target", None, "Stop when two evaluations in a row reach this.", flag_values=values
    )


def run(values: flags.FlagValues) -> None:
    given = shared_flags.given_settings(values)
    if values.eval_target is not None:
        given["Online.eval_target"] = values.eval_target
    experiment = shared_flags.training_experiment(values, given, online=True)
    if values.list_settings:
        print(stored_config.to_gin(experiment))
        return
    from tf_offrl.workflows.train.online import run_online

    run_summary.summarize(run_online(experiment, overwrite=values.overwrite))

"""Writes any readable dataset as a Minari dataset."""

import os

from absl import flags

from tf_offrl.base import console
from tf_offrl.base.console import command_line
from tf_offrl.cli import shared_flags
from tf_offrl.config import gin_reader


def define_flags(values: flags.FlagValues) -> None:
    shared_flags.define_gin(values, "dataset", "env_name")
    shared_flags.define_new_dataset(values)


def run(values: flags.FlagValues) -> None:
    from tf_offrl.data.formats import minari_writer
    from tf_offrl.data.summary import introduce
    from tf_offrl.runs.sources import load_data

    dataset_id = shared_flags.required(values, "dataset_id")
    minari_writer.require_writable(dataset_id, overwrite=values.overwrite)
    experiment = gin_reader.parse(
        values.gin_file, values.gin_bindings, shared_flags.given_settings(values)
    )
    dataset = load_data(experiment)
    introduce(dataset)
    description = f"Converted from {os.path.basename(str(dataset.source))}."
    folder = minari_writer.write(dataset, dataset_id, description, overwrite=values.overwrite)
    console.say(f"Wrote {folder}\nNext: {command_line('inspect_data', dataset=dataset_id)}")

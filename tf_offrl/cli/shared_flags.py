"""Flags that several commands have."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from tf_offrl.base import files, pictures
from tf_offrl.base.errors import InputError
from tf_offrl.config import gin_reader, stored_config
from tf_offrl.config.experiment import Experiment
from tf_offrl.runs.directory import RunDirectory

if TYPE_CHECKING:
    from tf_offrl.runs.run import Run

# Each of these is shorthand for the Experiment setting of its name.
_EXPERIMENT_FLAGS = {
    "dataset": (flags.DEFINE_string, "A Minari id or folder, a data file, or example/NAME."),
    "env_name": (flags.DEFINE_string, "A gymnasium id; by default the dataset's own."),
    "root_dir": (flags.DEFINE_string, "The run's directory; by default under runs/."),
    "seed": (flags.DEFINE_integer, "Drives weights, batches, noise and resets."),
    "n_eval_episodes": (flags.DEFINE_integer, "Episodes in each evaluation."),
    "n_train": (flags.DEFINE_integer, "Keep random whole episodes, up to this many steps."),
    "holdout": (flags.DEFINE_float, "Keep this share of the episodes out, to judge on."),
    "total_train_steps": (flags.DEFINE_integer, "Scales every phase, or lengthens a resumed run."),
    "trust_env_code": (
        flags.DEFINE_boolean,
        "Run the code that a run, a dataset or a gin file in one names.",
    ),
}


def define_gin(values: flags.FlagValues, *experiment_flags: str) -> None:
    flags.DEFINE_multi_string("gin_file", [], "A gin file. Repeatable; later wins.", values)
    flags.DEFINE_multi_string("gin_bindings", [], "Name.setting=value. Wins over files.", values)
    for name in dict.fromkeys([*experiment_flags, "trust_env_code"]):
        define(values, name)


def training_experiment(
    values: flags.FlagValues, given: dict[str, Any], *, online: bool = False
) -> Experiment:
    """The run that --init_from names gives the defaults."""
    base = ""
    if values.init_from:
        parent = RunDirectory(existing_run(values.init_from))
        earlier = parent.read_experiment(trusted=bool(values.trust_env_code))
        base = stored_config.to_gin(earlier.inheritable())
        given["Experiment.init_from"] = os.path.abspath(parent.path)
    experiment = gin_reader.parse(
        values.gin_file, values.gin_bindings, given, online=online, base=base
    )
    experiment.require_agent()
    return experiment


def define_training(values: flags.FlagValues) -> None:
    define_gin(values, *_EXPERIMENT_FLAGS)
    flags.DEFINE_string(
        "init_from", None, "A run to start from; its settings are the defaults.", values
    )
    flags.DEFINE_boolean("overwrite", False, "Start again in an earlier run's directory.", values)
    flags.DEFINE_boolean("list_settings", False, "Print every setting, and do not train.", values)


def define(values: flags.FlagValues, name: str) -> None:
    definer, description = _EXPERIMENT_FLAGS[name]
    definer(name, None, description, flag_values=values)  # type: ignore[operator]


def define_json(values: flags.FlagValues) -> None:
    flags.DEFINE_boolean("json", False, "Print one JSON document.", values)


def define_checkpoint(values: flags.FlagValues, choices: str = "latest or a step") -> None:
    flags.DEFINE_string("root_dir", None, "The run's directory.", values)
    flags.DEFINE_string("checkpoint", "latest", f"Which checkpoint: {choices}.", values)


def define_new_dataset(values: flags.FlagValues) -> None:
    flags.DEFINE_string("dataset_id", None, "The new dataset's Minari id, ending in -vN.", values)
    flags.DEFINE_boolean("overwrite", False, "Replace a dataset of the same id.", values)


def picture_path(text: str) -> Path:
    if Path(text).suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"--plot must end in .png, .pdf or .svg, not {text!r}.")
    pictures.require_replaceable(path := files.user_path(text))
    return path


def given_settings(values: flags.FlagValues) -> dict[str, Any]:
    """A flag counts only when it was given."""
    given = [name for name in _EXPERIMENT_FLAGS if name in values and values[name].present]
    return {f"Experiment.{name}": values[name].value for name in given}


def required(values: flags.FlagValues, name: str) -> Any:
    if not values[name].value:
        raise InputError(f"--{name} is required. {values[name].help.splitlines()[0].rstrip(';')}")
    return values[name].value


def open_run(values: flags.FlagValues, root_dir: str) -> "Run":
    existing_run(root_dir)
    from tf_offrl.runs.run import Run

    return Run(root_dir, trust_env_code=bool(values.trust_env_code))


def existing_run(root_dir: str) -> str:
    """Checked before TensorFlow is imported, so that a mistyped path fails at once."""
    RunDirectory(root_dir).read_info()
    return os.path.expanduser(root_dir)

"""Records a run's policy or buffer, a D4RL file's policy or OGBench's oracle as a dataset."""

import math
from collections.abc import Sequence

from absl import flags

from tf_offrl.base import console, files
from tf_offrl.base.console import command_line
from tf_offrl.base.errors import InputError
from tf_offrl.cli import shared_flags
from tf_offrl.config.experiment import MAX_SEED
from tf_offrl.data.formats import minari_writer
from tf_offrl.envs.ogbench_mazes import DATASETS
from tf_offrl.workflows import collect_data

_RECORDING_FLAGS = ("env_name", "mix", "noise", "include")


def define_flags(values: flags.FlagValues) -> None:
    shared_flags.define_checkpoint(values)
    flags.DEFINE_string(
        "policy", None, "The run's policy; by default the one that samples.", values
    )
    flags.DEFINE_boolean("replay_buffer", False, "Write an online run's buffer instead.", values)
    flags.DEFINE_string("d4rl_policy", None, "A D4RL file to take the policy from instead.", values)
    flags.DEFINE_enum("ogbench", None, DATASETS, "An OGBench dataset to make instead.", values)
    flags.DEFINE_string("env_name", None, "A gymnasium id; by default the run's own.", values)
    shared_flags.define_new_dataset(values)
    flags.DEFINE_enum("mix", "pure", collect_data.MIXES, "The noise mix.", values)
    flags.DEFINE_float("noise", 0, "Gaussian noise on the policy's actions.", 0, None, values)
    flags.DEFINE_string("include", None, "A dataset whose episodes are copied in first.", values)
    flags.DEFINE_integer("n_steps", 1_000_000, "Transitions to record.", 1, None, values)
    flags.DEFINE_integer("seed", 0, "Drives resets and noise.", 0, MAX_SEED, values)
    shared_flags.define(values, "trust_env_code")


def run(values: flags.FlagValues) -> None:
    dataset_id = shared_flags.required(values, "dataset_id")
    minari_writer.require_writable(dataset_id, overwrite=values.overwrite)
    if sum(map(bool, (values.root_dir, values.d4rl_policy, values.ogbench))) != 1:
        raise InputError(
            "Give either --root_dir or --d4rl_policy or --ogbench, to say which policy acts."
        )
    if not math.isfinite(values.noise):
        raise InputError(f"--noise must be a finite number, not {values.noise}.")
    amount = values.n_steps, values.seed
    if values.replay_buffer:
        others = ("d4rl_policy", "ogbench", "policy", "n_steps", "seed", *_RECORDING_FLAGS)
        _refuse(values, others, "--replay_buffer copies the steps that --root_dir took")
        opened = shared_flags.open_run(values, values.root_dir)
        dataset, description = collect_data.collect_replay_buffer(opened, values.checkpoint)
    elif values.ogbench:
        _refuse(values, _RECORDING_FLAGS, "--ogbench fixes the maze and the noise")
        dataset, description = collect_data.collect_ogbench(values.ogbench, *amount)
    else:
        dataset, description = collect_data.collect(
            _policy(values), values.mix, *amount, noise=values.noise, include=values.include
        )
    folder = minari_writer.write(dataset, dataset_id, description, overwrite=values.overwrite)
    console.say(f"Wrote {dataset.n_episodes:,} episodes to {folder}")
    console.say(f"Next: {command_line('inspect_data', dataset=dataset_id)}")


def _refuse(values: flags.FlagValues, names: Sequence[str], reason: str) -> None:
    given = [f"--{name}" for name in names if values[name].value != values[name].default]
    if given:
        raise InputError(f"{reason}: drop {' and '.join(given)}.")


def _policy(values: flags.FlagValues) -> collect_data.Behavior:
    if values.d4rl_policy:
        path = files.user_path(values.d4rl_policy)
        return collect_data.policy_of_d4rl_file(path, values.env_name)
    opened = shared_flags.open_run(values, values.root_dir)
    return collect_data.policy_of_run(opened, values.checkpoint, values.policy, values.env_name)

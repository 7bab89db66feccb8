"""Trains agents x datasets x seeds x bindings. Running it again finishes what is missing."""

import contextlib

from absl import flags

from tf_offrl.base import console, files
from tf_offrl.base.console import command_line
from tf_offrl.base.errors import InputError, TrainingError
from tf_offrl.cli import shared_flags
from tf_offrl.runs.directory import RunDirectory
from tf_offrl.workflows.sweep import earlier_runs, plan, workers


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_multi_string("gin_file", [], "One agent's gin file. Repeatable.", values)
    flags.DEFINE_multi_string("dataset", [], "Repeatable; by default each gin file's own.", values)
    flags.DEFINE_multi_string("env_name", [], "Once for all datasets, or once for each.", values)
    flags.DEFINE_list("seeds", ["0"], "Seeds, separated by commas.", values)
    flags.DEFINE_multi_string("gin_bindings", [], "For every run that it can apply to.", values)
    flags.DEFINE_multi_string("vary", [], "Name.setting=[first, second]. Repeatable.", values)
    flags.DEFINE_string("root_dir", None, "The folder that holds the sweep's runs.", values)
    flags.DEFINE_integer(
        "workers", None, "Processes at once; by default one a GPU or core.", 1, None, values
    )
    flags.DEFINE_integer(
        "together", 1, "How many seeds share a process and one compiled loop.", 1, None, values
    )
    flags.DEFINE_string("ray_address", None, "Run on this Ray cluster instead.", values)
    flags.DEFINE_boolean(
        "overwrite", False, "Train again the runs whose data or settings have changed.", values
    )
    shared_flags.define(values, "trust_env_code")


def run(values: flags.FlagValues) -> None:
    root_dir = files.user_path(shared_flags.required(values, "root_dir"))
    if not values.seeds or not all(seed.isascii() and seed.isdigit() for seed in values.seeds):
        raise InputError(
            f"--seeds must be whole numbers, such as 0,1,2, not {','.join(values.seeds)!r}."
        )
    if values.ray_address and values.workers:
        raise InputError("--workers has no effect with --ray_address: the cluster decides.")
    jobs = plan.plan_sweep(
        root_dir,
        shared_flags.required(values, "gin_file"),
        values.dataset,
        [int(seed) for seed in values.seeds],
        env_names=values.env_name,
        bindings=values.gin_bindings,
        varied=values.vary,
        trusted=values.trust_env_code,
    )
    n_failed = 0
    with RunDirectory(root_dir).locked():
        workers.write_manifest(root_dir, jobs)
        earlier_runs.settle_earlier_runs(jobs, overwrite=values.overwrite)
        missing = [job for job in jobs if not workers.is_finished(job)]
        console.say(f"{len(jobs)} runs, of which {len(jobs) - len(missing)} have already finished.")
        outcomes = (
            workers.run_on_ray(missing, values.ray_address, values.together)
            if values.ray_address and missing
            else workers.run_locally(missing, values.workers, together=values.together)
        )
        with contextlib.closing(outcomes):
            for count, (job, failure) in enumerate(outcomes, 1):
                n_failed += failure is not None
                status = f"FAILED: {failure}" if failure else "finished"
                console.say(f"[{count}/{len(missing)}] {job.name} {status}")
    console.say(f"Next: {command_line('report', root_dir=root_dir)}")
    if n_failed:
        raise TrainingError(f"{n_failed} of {len(jobs)} runs failed. Each has a train.log.")

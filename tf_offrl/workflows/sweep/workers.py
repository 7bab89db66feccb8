"""Running a sweep's jobs, each in a process of its own, here or on a Ray cluster."""

import concurrent.futures
import contextlib
import logging
import os
import queue
import subprocess
import sys
from collections.abc import Generator, Sequence
from pathlib import Path

import filelock

from tf_offrl.base import files
from tf_offrl.base.errors import INTERRUPTED_STATUS, InputError, missing_extra
from tf_offrl.config import gin_reader, stored_config
from tf_offrl.runs import resume
from tf_offrl.runs.directory import FAILURE_FILE, SWEEP_MANIFEST, RunDirectory, read_manifest
from tf_offrl.workflows.sweep.plan import Job

_THREAD_VARIABLES = ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS")
_SECONDS_FOR_A_DYING_WORKER = 30
_CONFIG, _LOG = "sweep.gin", "train.log"
Outcome = tuple[Job, str | None]  # None if the run finished, and otherwise why not.


def is_finished(job: Job) -> bool:
    """Whether the run has ended with these very settings. Its checkpoints may be gone."""
    directory = RunDirectory(job.root_dir)
    try:
        wanted = resume.resolve_resumed(gin_reader.parse(base=job.config), directory)
        stored = stored_config.from_json(directory.read_config(), directory.path)
        # Training compares the data's contents, so other columns are for it to judge.
        is_same = (wanted.agent, wanted.columns) == (stored.agent, stored.columns)
        return is_same and directory.has_finished()
    except InputError:
        return False


def count_workers(asked: int | None = None) -> int:
    """By default a worker for each GPU, or without GPUs, for each core."""
    return asked or len(_visible_gpus()) or _count_cores()


def _count_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def run_locally(
    jobs: Sequence[Job], n_workers: int | None, seconds: float | None = None
) -> Generator[Outcome, None, None]:
    """After `seconds`, the runs that are under way are saved, and the rest are not started."""
    cores, gpus = _count_cores(), _visible_gpus()
    n_workers = max(1, min(count_workers(n_workers), len(jobs)))
    slots: queue.Queue[str | None] = queue.Queue()
    for index in range(n_workers):
        slots.put(gpus[index % len(gpus)] if gpus else None)

    def work(job: Job) -> Outcome:
        gpu = slots.get()
        try:
            return job, run_job(job, max(1, cores // n_workers), gpu)
        finally:
            slots.put(gpu)

    pool = concurrent.futures.ThreadPoolExecutor(n_workers)
    futures = [pool.submit(work, job) for job in jobs]
    try:
        with contextlib.suppress(TimeoutError):
            for future in concurrent.futures.as_completed(futures, seconds):
                yield future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for worker in list(_running):
            worker.terminate()  # It saves a checkpoint first.
    pool.shutdown()


def run_on_ray(jobs: Sequence[Job], address: str) -> Generator[Outcome, None, None]:
    """Each job takes one CPU, and one GPU if the cluster has any. Storage must be shared."""
    try:
        import ray
    except ImportError:
        raise missing_extra("--ray_address", "ray") from None
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"Cannot reach Ray at {address}: {str(error).splitlines()[0]}") from error
    try:
        remote = ray.remote(num_cpus=1, num_gpus=int(bool(ray.cluster_resources().get("GPU"))))(
            run_job
        )
        pending = {remote.remote(job, 1): job for job in jobs}
        while pending:
            (done,), _ = ray.wait(list(pending))
            job = pending.pop(done)
            try:
                yield job, ray.get(done)
            except ray.exceptions.RayError as error:
                yield job, _record_failure(job, str(error).strip().splitlines()[-1])
    finally:
        ray.shutdown()


_running: set[subprocess.Popen] = set()


def run_job(job: Job, n_threads: int, gpu: str | None = None) -> str | None:
    job.root_dir.mkdir(parents=True, exist_ok=True)
    # The worker of a sweep that was just killed may take a moment to go.
    with (
        contextlib.suppress(filelock.Timeout),
        filelock.FileLock(job.root_dir / ".lock", _SECONDS_FOR_A_DYING_WORKER),
    ):
        (job.root_dir / FAILURE_FILE).unlink(missing_ok=True)
    config, log = job.root_dir / _CONFIG, job.root_dir / _LOG
    files.write_text(config, job.config)
    environment = {**os.environ, **dict.fromkeys(_THREAD_VARIABLES, str(n_threads))}
    paths = [path for path in sys.path if path]  # For agents of one's own.
    environment["PYTHONPATH"] = os.pathsep.join(path for path in paths if os.pathsep not in path)
    if gpu is not None:
        environment["CUDA_VISIBLE_DEVICES"] = gpu
    command = [
        sys.executable,
        "-m",
        "tf_offrl.cli.sweep_worker",
        str(config),
        *paths,
    ]
    with log.open("ab") as output:
        # The worker ends when this pipe closes, so a killed sweep leaves nothing running.
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=output, stderr=output, env=environment
        ) as worker:
            _running.add(worker)
            status = worker.wait()
            _running.discard(worker)
    if status == 0:
        return None
    lines = log.read_text(errors="replace").strip().splitlines()
    reason = (
        f"killed by signal {-status}"
        if status < 0 or not lines
        else lines[-1].removeprefix("Error: ")
    )
    return reason if status == INTERRUPTED_STATUS else _record_failure(job, reason)


def _record_failure(job: Job, reason: str) -> str:
    files.write_text(job.root_dir / FAILURE_FILE, reason + "\n")
    return reason


def _visible_gpus() -> list[str]:
    import tensorflow as tf

    n_gpus = len(tf.config.list_physical_devices("GPU"))
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:n_gpus] if named else [str(index) for index in range(n_gpus)]


def write_manifest(root_dir: Path, jobs: Sequence[Job]) -> None:
    """Lets a report notice the runs that never started, and shows whose the workers' files are."""
    earlier = read_manifest(root_dir)
    needed = [] if earlier is not None else [root_dir / SWEEP_MANIFEST]
    for job in jobs:
        if job.name not in (earlier or ()) and not (job.root_dir / "run.json").exists():
            needed += [job.root_dir / name for name in (_CONFIG, _LOG, FAILURE_FILE)]
    if taken := [path for path in needed if path.exists()]:
        raise InputError(f"{taken[0]} exists and is not this sweep's. Use another --root_dir.")
    names = {*(earlier or ()), *(job.name for job in jobs)}
    files.write_json(root_dir / SWEEP_MANIFEST, {"runs": sorted(names)})

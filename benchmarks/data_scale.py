"""Time and memory for large datasets. Each measurement has a process of its own.

Usage: python benchmarks/data_scale.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv

import tf_offrl
from tf_offrl.data import minari_writer


def peak_megabytes() -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def measure(job: str, source: str) -> None:
    load, before, began = tf_offrl.load_dataset, peak_megabytes(), time.perf_counter()
    dataset = load(source)
    seconds = time.perf_counter() - began
    size = (
        sum(array.nbytes for array in (dataset.observations, dataset.actions, dataset.rewards))
        / 2**20
    )
    if job == "train":
        tf_offrl.train(tf_offrl.BC(train_steps=200), dataset, f"{source}.run")
    print(
        f"{job} {Path(source).name}: "
        f"{dataset.n_transitions:,} transitions, {size:.0f} MiB as float32, "
        f"loaded in {seconds:.1f} s, peak {peak_megabytes() - before:.0f} MiB above the imports"
    )


def write_files(folder: Path, n: int) -> list[tuple[str, Path]]:
    rng = np.random.default_rng(0)
    log = {
        "observations": rng.standard_normal((n, 17), "f4"),
        "actions": rng.random((n, 6), "f4"),
        "rewards": rng.random(n, "f4"),
        "terminals": np.arange(n) % 500 == 499,
    }
    with h5py.File(folder / f"{n}.hdf5", "w") as file:
        file.update(log)
    jobs = [("train", folder / f"{n}.hdf5")]
    if n >= 100_000:
        columns = {f"obs_{i}": log["observations"][:, i] for i in range(6)}
        columns |= {
            "action": log["actions"][:, 0],
            "reward": log["rewards"],
            "terminated": log["terminals"],
        }
        pyarrow.csv.write_csv(pa.table(columns), folder / f"{n}.csv")
        jobs = [*jobs[: n > 100_000], ("load", folder / f"{n}.csv")]
    if n > 100_000:
        jobs.append(
            ("load", minari_writer.write(tf_offrl.Dataset.from_arrays(**log), "minari-v0", ""))
        )
    return jobs


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MINARI_DATASETS_PATH"] = folder
        for n in (1000, 100_000, 1_000_000):  # Training on the smallest gives the baseline.
            for job, path in write_files(Path(folder), n):
                subprocess.run(
                    [sys.executable, __file__, job, path], check=True, stderr=subprocess.DEVNULL
                )


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else main()

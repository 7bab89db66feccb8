"""Time and private memory for large datasets, on Linux. Each has a process of its own.

Usage: python benchmarks/data_scale.py
"""

import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv

import tf_offrl


class PrivateMemory(threading.Thread):
    """Watches RssAnon, for which the system keeps no peak. Mapped files do not count in it."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.first = self.peak = self.now()
        self.start()

    def now(self) -> float:
        return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) / 1024

    def run(self) -> None:
        while True:
            self.peak = max(self.peak, self.now())
            time.sleep(0.005)


def measure(job: str, source: str) -> None:
    from tf_offrl.config.experiment import Experiment
    from tf_offrl.runs.sources import load_data

    train, streaming = tf_offrl.train, job == "stream"  # Imports come before the baseline.
    memory, began = PrivateMemory(), time.perf_counter()
    dataset = load_data(Experiment(dataset=source, streaming=streaming))
    seconds, while_loading = time.perf_counter() - began, memory.peak - memory.first
    size = sum(a.nbytes for a in (dataset.observations, dataset.actions, dataset.rewards)) / 2**20
    in_all = ""
    if job != "load":
        train(tf_offrl.BC(train_steps=2000), dataset, f"{source}.{job}")
        in_all = f"{memory.peak - memory.first:,.0f}"
    name = Path(source).suffix[1:] + ", streamed" * streaming
    cells = f"{dataset.n_transitions:,} | {size:,.0f} | {seconds:.1f} | {while_loading:,.0f}"
    print(f"| {name} | {cells} | {in_all} |", flush=True)


def write(path: Path, n: int) -> Path:
    rng = np.random.default_rng(0)
    observations, actions = rng.standard_normal((n, 17), "f4"), rng.random((n, 6), "f4")
    rewards, ends = rng.random(n, "f4"), np.arange(n) % 500 == 499
    if path.suffix == ".csv":
        columns = {f"obs_{i}": observations[:, i] for i in range(6)}
        columns |= {"action": actions[:, 0], "reward": rewards, "terminated": ends}
        pyarrow.csv.write_csv(pa.table(columns), path)
        return path
    with h5py.File(path, "w") as file:
        file.update(observations=observations, actions=actions, rewards=rewards, terminals=ends)
    return path


def main() -> None:
    print("| file | transitions | MiB | loading, s | peak MiB, loading | peak MiB, training |")
    print("|---|---:|---:|---:|---:|---:|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        # Training on the smallest gives the baseline.
        logs = [write(Path(folder, f"{n}.hdf5"), n) for n in (10**3, 10**6, 10**7)]
        tables = [write(Path(folder, f"{n}.csv"), n) for n in (10**5, 10**6)]
        jobs = [*(("train", path) for path in logs), ("stream", logs[-1])]
        for job, path in (*jobs, *(("load", path) for path in tables)):
            subprocess.run(
                [sys.executable, __file__, job, path], check=True, stderr=subprocess.DEVNULL
            )


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else main()

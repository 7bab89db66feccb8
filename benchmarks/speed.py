"""Times our agents beside DI-engine's, at equal sizes, taking turns within one run.

Usage: python benchmarks/speed.py [--peer_python=PATH] [--rounds=5] [workload ...]
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
import venv
from pathlib import Path

HERE = Path(__file__).parent
# Our workload, and what it is compared with.
PAIRS = {
    "qgpo_action": ("di_engine", "qgpo_action"),
    "diffuser_update": ("di_engine", "diffuser_update"),
    "diffuser_action": ("di_engine", "diffuser_action"),
    "fqf_update": ("di_engine", "fqf_update"),
    "fqf_prioritized_update": ("ours", "fqf_update"),
}


def peer_environment() -> Path:
    folder = HERE / ".peers" / "di_engine"
    python = folder / "bin" / "python"
    if not (folder / "ready").exists():
        venv.create(folder, with_pip=True)
        for packages in (["torch==2.13.0"], ["di-engine==0.5.3", "setuptools<70"]):
            subprocess.run([python, "-m", "pip", "install", "-q", *packages], check=True)
        (folder / "ready").touch()
    return python


def milliseconds(worker: subprocess.Popen, workload: str) -> float:
    assert worker.stdin and worker.stdout
    print(workload, file=worker.stdin, flush=True)
    for line in worker.stdout:
        if line.startswith("ms "):
            return float(line.split()[1])
    raise RuntimeError(f"The worker died in {workload}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(PAIRS))
    parser.add_argument("--peer_python", type=Path, help="A Python that has DI-engine already.")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    pythons = {"ours": sys.executable, "di_engine": options.peer_python or peer_environment()}
    with contextlib.ExitStack() as stack:
        workers = {}
        for name, python in pythons.items():
            command = [str(python), str(HERE / f"workloads_{name}.py")]
            started = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
            workers[name] = stack.enter_context(started)
        print("| workload | ms | beside | its ms | times faster |\n|---|---:|---|---:|---:|")
        for workload in options.workloads:
            peer, theirs = PAIRS[workload]
            rounds = [
                (milliseconds(workers["ours"], workload), milliseconds(workers[peer], theirs))
                for _ in range(options.rounds)
            ]
            ours, other = (
                f"{statistics.median(times):.4g} ({min(times):.4g} to {max(times):.4g})"
                for times in zip(*rounds, strict=True)
            )
            ratio = statistics.median(b / a for a, b in rounds)
            print(f"| {workload} | {ours} | {peer} {theirs} | {other} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()

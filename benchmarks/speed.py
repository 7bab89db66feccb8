"""Times our agents beside their peers, at equal sizes, taking turns within one run.

Usage: python benchmarks/speed.py [--rounds=5] [--peers=FOLDER] [workload ...]
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import time
import venv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).parent
PEER_PACKAGES = {"d3rlpy": ["d3rlpy==2.8.1"], "di_engine": ["di-engine==0.5.3", "setuptools<70"]}
D3RLPY_AGENTS = ("bc", "bcq", "bear", "sac", "td3_bc", "iql", "rebrac", "cql", "qrdqn")
DI_ENGINE_WORKLOADS = (
    *("fqf", "diffuser", "diffuser_action"),
    *("qgpo_behavior", "qgpo_guidance", "qgpo_action"),
)
# Our workload, and the library and workload that it is compared with.
PAIRS = {
    **{name: ("d3rlpy", name) for name in D3RLPY_AGENTS},
    **{name: ("di_engine", name) for name in DI_ENGINE_WORKLOADS},
    "diffuser_action_5_steps": ("di_engine", "diffuser_action"),
    **{name: ("ours", f"{name}_without_xla") for name in ("brac_dual", "brac_primal")},
    "rebrac_bfloat16": ("ours", "rebrac"),
    "fqf_prioritized": ("ours", "fqf"),
    "bc_10m_rows": ("ours", "bc_1m_rows"),
    "bc_10m_rows_streamed": ("ours", "bc_10m_rows"),
    "load_policy_action": ("d3rlpy", "predict"),
    "onnx_action": ("d3rlpy", "predict"),
    "tflite_action": ("d3rlpy", "predict"),
}


def python_of(library: str, peers: Path) -> str:
    """Installs a peer in an environment of its own, unless one that has it is there."""
    if library == "ours":
        return sys.executable
    python = peers / library / "bin" / "python"
    if not (peers / library / "ready").exists():
        venv.create(peers / library, with_pip=True)
        for packages in (["torch==2.13.0"], PEER_PACKAGES[library]):
            subprocess.run([python, "-m", "pip", "install", "-q", *packages], check=True)
        (peers / library / "ready").touch()
    return str(python)


@contextlib.contextmanager
def started(library: str, workload: str, peers: Path) -> Iterator[subprocess.Popen]:
    command = [python_of(library, peers), str(HERE / f"workloads_{library}.py"), workload]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as one:
        yield one


def ask(worker: subprocess.Popen, request: str) -> Any:
    assert worker.stdin and worker.stdout
    if request != "peak_mib":  # A worker says that unasked, once it is ready.
        print(request, file=worker.stdin, flush=True)
    for line in worker.stdout:
        if line.startswith("answer "):
            return json.loads(line.removeprefix("answer "))[request]
    raise RuntimeError(f"The worker died: {worker.args!r}")


def product_rate() -> float:
    """FLOP/s of NumPy's BLAS on large square matrices. It drifts, so every round measures it."""
    matrix, began = np.ones((2048, 2048), "f4"), time.perf_counter()
    matrix @ matrix @ matrix
    rate = 4 * 2048**3 / (time.perf_counter() - began)
    time.sleep(0.2)  # Its threads spin for a moment afterwards.
    return rate


def compare(workload: str, n_rounds: int, peers: Path) -> tuple[float, str]:
    """The median of each round's ratio, and a row of the table."""
    library, theirs = PAIRS[workload]
    with started("ours", workload, peers) as ours, started(library, theirs, peers) as other:
        memory = " / ".join(f"{ask(worker, 'peak_mib'):,.0f}" for worker in (ours, other))
        rounds = [(product_rate(), ask(ours, "ms"), ask(other, "ms")) for _ in range(n_rounds)]
        flops = ask(ours, "flops")
    rates, our_times, their_times = zip(*rounds, strict=True)
    ratio, rate = statistics.median(b / a for _, a, b in rounds), statistics.median(rates)
    share = ""
    if flops:
        share = f"{flops / (statistics.median(our_times) / 1000) / rate:.0%} of {rate / 1e9:.0f}"
    beside = library if theirs == workload else f"{library} {theirs}"
    cells = (
        workload,
        spread(our_times),
        beside,
        spread(their_times),
        f"{ratio:.2f}",
        share,
        memory,
    )
    return ratio, f"| {' | '.join(cells)} |"


def spread(times: tuple[float, ...]) -> str:
    median, low, high = (
        f"{float(f'{value:.3g}'):g}" for value in (statistics.median(times), min(times), max(times))
    )
    return f"{median} ({low} to {high})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(PAIRS))
    parser.add_argument("--peers", type=Path, default=HERE / ".peers", help="Their environments.")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(PAIRS):
        parser.error(f"There is no workload {min(unknown)}. Choose from {', '.join(PAIRS)}.")
    for workload in options.workloads:
        python_of(PAIRS[workload][0], options.peers)
    ratios = {}
    print("| workload | ms | beside | its ms | times faster | share of GFLOP/s | peak MiB |")
    print("|---|---:|---|---:|---:|---:|---:|")
    for workload in options.workloads:
        ratios[workload], row = compare(workload, options.rounds, options.peers)
        print(row, flush=True)
    if set(D3RLPY_AGENTS) <= set(ratios):
        mean = statistics.geometric_mean(ratios[name] for name in D3RLPY_AGENTS)
        print(f"\nGeometric mean against d3rlpy's updates: {mean:.2f}")


if __name__ == "__main__":
    main()

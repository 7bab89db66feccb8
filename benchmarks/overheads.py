"""The time that a run spends outside its updates.

Usage: python benchmarks/overheads.py start
       python benchmarks/overheads.py share --gin_file=... --dataset=... [train_offline's flags]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

N_ROUNDS = 3
QUICK = "--gin_file=gin_configs/quick/brac_dual.gin"


def watch(mode: str, *flags: str) -> None:
    """Trains in this process. A phase's first call is one update, and counts as compiling."""
    from tf_offrl.cli.main import run
    from tf_offrl.training.learner import Learner

    advance, phases, seconds, ends = Learner.advance, set(), [], []

    def timed(learner: Any, stop: int) -> None:
        phase, began = learner.phase.name, time.perf_counter()
        advance(learner, stop)
        if mode == "first_update":
            os._exit(0)
        seconds.append((time.perf_counter() - began) * (phase in phases))
        phases.add(phase)
        ends.append(time.perf_counter())

    Learner.advance = timed  # type: ignore[method-assign, assignment]
    status = run(["train_offline", *flags])
    print(sum(seconds), time.perf_counter() - ends[0])
    sys.exit(status)


def timed_process(*arguments: str) -> tuple[float, str]:
    began = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], check=True, capture_output=True, text=True)
    return time.perf_counter() - began, done.stdout


def timed_run(mode: str, *flags: str) -> tuple[float, str]:
    with tempfile.TemporaryDirectory() as folder:
        return timed_process(__file__, "watch", mode, f"--root_dir={folder}", *flags)


def start() -> None:
    timed_process("-c", "import tf_offrl; tf_offrl.load_dataset('example/pendulum')")
    rounds = [
        (
            timed_process("-c", "import os, tensorflow; os._exit(0)")[0],
            timed_run("first_update", QUICK)[0],
        )
        for _ in range(N_ROUNDS)
    ]
    importing, starting = map(statistics.median, zip(*rounds, strict=True))
    ratio = statistics.median(b / a for a, b in rounds)
    print(f"Importing TensorFlow: {importing:.1f} s. First update: {starting:.1f} s, {ratio:.2f}x.")


def share(*flags: str) -> None:
    evaluating = ("--n_eval_episodes=10", "--gin_bindings=Experiment.eval_freq=5000")
    whole, printed = timed_run("whole", *flags, *evaluating)
    updating, since_first = map(float, printed.split()[-2:])
    print(f"{updating:.0f} s of {whole:.0f} s in updates: {updating / whole:.0%}.")
    print(f"From the first update on: {updating / since_first:.0%}.")


if __name__ == "__main__":
    jobs: dict[str, Any] = {"start": start, "share": share, "watch": watch}
    if len(sys.argv) < 2 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    jobs[sys.argv[1]](*sys.argv[2:])

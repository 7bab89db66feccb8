"""The time that a run spends outside its updates.

Usage: python benchmarks/overheads.py start
       python benchmarks/overheads.py memory
       python benchmarks/overheads.py share --gin_file=... --dataset=... [train_offline's flags]
"""

import gc
import os
import subprocess
import sys
import tempfile
import time
from typing import Any

N_ROUNDS = 3
QUICK = "--gin_file=gin_configs/quick/brac_dual.gin"


def watch(*flags: str) -> None:
    """Trains in this process. A phase's first call is one update, and counts as compiling."""
    from tf_offrl.cli.main import run
    from tf_offrl.training.learner import Learner

    advance, phases, seconds, ends = Learner.advance, set(), [], []

    def timed(learner: Any, stop: int) -> None:
        phase, began = learner.phase.name, time.perf_counter()
        advance(learner, stop)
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


def start() -> None:
    """A whole short run, once with an empty cache of compilations, and then with new seeds."""
    timed_process("-c", "import tf_offrl; tf_offrl.load_dataset('example/pendulum')")
    with tempfile.TemporaryDirectory() as os.environ["TF_OFFRL_CACHE"]:
        for seed in range(1 + N_ROUNDS):
            importing, _ = timed_process("-c", "import os, tensorflow; os._exit(0)")
            with tempfile.TemporaryDirectory() as folder:
                flags = (QUICK, "--total_train_steps=20", f"--seed={seed}", f"--root_dir={folder}")
                whole, _ = timed_process("run/train_offline.py", *flags)
            print(
                f"{'Warm' if seed else 'Cold'}: {whole:.1f} s, which is {whole / importing:.2f} "
                f"times the {importing:.1f} s of importing TensorFlow."
            )


def memory() -> None:
    import psutil

    import tf_offrl

    agent, sizes = tf_offrl.BC(train_steps=2), []
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(20):
            tf_offrl.train(
                agent, "example/pendulum", f"{folder}/{seed}", seed=seed, n_eval_episodes=0
            )
            gc.collect()
            sizes.append(psutil.Process().memory_info().rss / 2**20)
    print(f"After 2 calls of train(): {sizes[1]:,.0f} MiB. After 20: {sizes[-1]:,.0f} MiB.")


def share(*flags: str) -> None:
    evaluating = ("--n_eval_episodes=10", "--gin_bindings=Experiment.eval_freq=5000")
    with tempfile.TemporaryDirectory() as folder:
        whole, printed = timed_process(
            __file__, "watch", f"--root_dir={folder}", *flags, *evaluating
        )
    updating, since_first = map(float, printed.split()[-2:])
    print(f"{updating:.0f} s of {whole:.0f} s in updates: {updating / whole:.0%}.")
    print(f"From the first update on: {updating / since_first:.0%}.")


if __name__ == "__main__":
    jobs: dict[str, Any] = {"start": start, "memory": memory, "share": share, "watch": watch}
    if len(sys.argv) < 2 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    jobs[sys.argv[1]](*sys.argv[2:])

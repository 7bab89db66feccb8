"""What `improve` really gains on each task, beside the best that it trained.

Usage: python -m benchmarks.testbed.improvement FOLDER TASK [TASK ...] [--minutes 15]
"""

import argparse
import time
from pathlib import Path

import tf_offrl
from benchmarks.testbed import pools, tasks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tasks", nargs="+", choices=tasks.NAMES)
    parser.add_argument("--dataset")
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--seed", type=int, default=10)
    options = parser.parse_args()
    for name in options.tasks:
        task, root_dir = tasks.make(name, options.folder, options.dataset), options.folder / name
        began = time.monotonic()
        result = tf_offrl.improve(
            task.dataset,
            root_dir,
            minutes=options.minutes,
            seed=options.seed,
            gin_bindings=task.bindings,
        )
        minutes = (time.monotonic() - began) / 60
        returns: dict[str, float] = {}
        for path in sorted(root_dir.glob("candidates/*/*/checkpoints")):
            found = pools.true_returns(task, run := tf_offrl.Run(path.parent), run.steps)
            returns |= {
                f"{path.parts[-3]} {step}": round(value, 3) for step, value in found.items()
            }
        chosen = task.true_return(tf_offrl.load_policy(root_dir))
        print(*result["summary"], returns, sep="\n")
        print(
            f"{name}: {minutes:.1f} minutes, {result['verdict']}. The data returns "
            f"{task.data_return:.4g}, the choice {chosen:.4g}, "
            f"the best {max(returns.values()):.4g}.",
            flush=True,
        )


if __name__ == "__main__":
    main()

"""How well select_policy's estimates rank checkpoints, against true discounted returns.

Usage: python benchmarks/selection.py ENV_NAME RUN [RUN ...]
"""

import os
import sys
import time

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np

from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.evaluation.off_policy.settings import FQE
from tf_offrl.evaluation.rollouts import Evaluator
from tf_offrl.evaluation.statistics import regret, spearman
from tf_offrl.runs.run import Run
from tf_offrl.workflows.select_policy import select

N_EPISODES = 50


def true_values(run: Run, env_name: str, discount: float) -> dict[int, float]:
    agent, values = run.build_agent(), {}
    make_env = run.environment(env_name).make
    with Evaluator(agent, run.task, make_env, n_episodes=N_EPISODES, seed=0) as evaluator:
        for step in run.steps:
            run.restore(agent, step)
            episodes = evaluator.play(UserPolicy(agent, run.task).label)
            values[step] = float(np.mean([np.polyval(e.rewards[::-1], discount) for e in episodes]))
    return values


def main(env_name: str, *root_dirs: str) -> None:
    runs, settings, began = [Run(root_dir) for root_dir in root_dirs], FQE(), time.perf_counter()
    rows = select(runs, settings).rows
    print(f"Ranked {len(rows)} checkpoints in {time.perf_counter() - began:.0f} s")
    by_run = {str(run.root_dir): true_values(run, env_name, settings.discount) for run in runs}
    estimates, truths = (
        [row["estimate"] for row in rows],
        [by_run[row["root_dir"]][row["step"]] for row in rows],
    )
    for row, truth in zip(rows, truths, strict=True):
        print(
            f"{row['root_dir']} step {row['step']}: "
            f"estimate {row['estimate']:.1f}, true {truth:.1f}"
        )
    print(f"Spearman {spearman(estimates, truths):.2f}")
    print(f"Mean absolute error {np.abs(np.subtract(estimates, truths)).mean():.1f}")
    print(f"Regret of the top estimate {regret(estimates, truths):.1f}")
    print(f"Regret of a random checkpoint {max(truths) - np.mean(truths):.1f}")
    for root_dir, values in by_run.items():
        print(
            f"Regret of the last checkpoint of {root_dir} {max(truths) - values[max(values)]:.1f}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])

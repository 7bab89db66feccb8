"""How often the 95% interval holds a policy's exact value, on fresh logs of ICU-Sepsis.

Usage: python -m benchmarks.testbed.coverage [--logs 10] [--patients 10000] [--gain 0.025]
"""

import argparse

import numpy as np

import tf_offrl
from benchmarks.testbed.icu_sepsis import Sepsis


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gain", type=float, default=0.025)
    parser.add_argument("--logs", type=int, default=10)
    parser.add_argument("--patients", type=int, default=10_000)
    parser.add_argument("--first_seed", type=int, default=1000)
    options, task = parser.parse_args(), Sepsis()
    table = task.table_that_gains(options.gain)
    exact, rows = task.value(np.eye(task.allowed.shape[1])[table]), []
    gain = exact - task.value(task.clinicians)
    for seed in range(options.first_seed, options.first_seed + options.logs):
        rows += tf_offrl.estimate(
            lambda states: table[states], task.log(options.patients, seed), seed=seed
        )
        print(
            seed,
            *(f"{name} {rows[-1][name]:.3f}" for name in ("gain_low", "gain", "gain_high")),
            flush=True,
        )
    for name, truth, low, high in (
        ("value", exact, "low", "high"),
        ("gain", gain, "gain_low", "gain_high"),
    ):
        n_covered = sum(row[low] <= truth <= row[high] for row in rows)
        width = np.median([row[high] - row[low] for row in rows])
        print(
            f"The {name}, {truth:.4f}, is in {n_covered} of {len(rows)}. Median width {width:.3f}."
        )
    print(f"{sum(row['verdict'] == 'better' for row in rows)} are called better.")


if __name__ == "__main__":
    main()

"""Trains quick presets on a Pendulum log whose rewards are multiplied by 100, and by 0.01.

Usage: python benchmarks/reward_scale.py pendulum_random_v1.1.0.h5 PRESET [PRESET ...]
"""

import argparse
import dataclasses
import tempfile

import tf_offrl
from tf_offrl.config import gin_reader
from tf_offrl.runs.directory import default_rows
from tf_offrl.workflows.train.offline import run_offline

SEEDS = {100: 10, 0.01: 11}  # For each factor.


def last_return(preset: str, dataset: tf_offrl.Dataset, seed: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        settings = {"seed": seed, "root_dir": folder, "env_name": "Pendulum-v1"}
        settings |= {"eval_freq": 10**9, "n_eval_episodes": 20}
        flags = {f"Experiment.{name}": value for name, value in settings.items()}
        run = run_offline(gin_reader.parse([f"quick/{preset}.gin"], (), flags), dataset)
        assert run is not None
        return default_rows(run.evaluations)[-1]["return_mean"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("presets", nargs="+")
    options = parser.parse_args()
    log = tf_offrl.load_dataset(options.dataset, env_name="Pendulum-v1")
    for preset in options.presets:
        returns = [
            last_return(preset, dataclasses.replace(log, rewards=factor * log.rewards), seed)
            for factor, seed in SEEDS.items()
        ]
        print(f"| `{preset}` | {' | '.join(f'{value:.0f}' for value in returns)} |", flush=True)


if __name__ == "__main__":
    main()

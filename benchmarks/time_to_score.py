"""Minutes from the command until ReBRAC first scores 90 on hopper-medium, beside d3rlpy's.

Each side trains on one thread, and saves its policy every 5,000 updates. This process plays the
saved policies, on another core, so neither side's time includes evaluating.

Usage: python -m benchmarks.time_to_score [--seed=10] [--peers=FOLDER]
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import tf_offrl
from benchmarks import speed
from benchmarks.testbed import tasks
from tf_offrl.data import arrays

TARGET, EVERY, PATIENCE = 90, 5000, 10
# d3rlpy has no max_shift.
LIKE_THE_PEER = ("max_shift=None", "beta_actor=0.005", "n_step=3", "train_steps=60000")
_THREADS = ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS")


def race(
    command: list[Any],
    saved: Callable[[int], Path],
    score: Callable[[int], float],
    most_minutes: float = np.inf,
) -> float | None:
    """When the first policy to reach the target was saved, or None if none did."""
    environment, began = {**os.environ, **dict.fromkeys(_THREADS, "1")}, time.time()
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as training:
        try:
            for step in itertools.count(EVERY, EVERY):
                while not saved(step).exists():
                    if training.poll():
                        raise RuntimeError(f"It failed: {command}")
                    if training.poll() == 0 or time.time() - began > 60 * most_minutes:
                        return None
                    time.sleep(0.2)
                minutes, found = (saved(step).stat().st_mtime - began) / 60, score(step)
                print(f"  {step:,} updates, {minutes:.2f} minutes: {found:.1f}", flush=True)
                if found >= TARGET:
                    return minutes
        finally:
            training.terminate()
    return None


def peers_policy(path: Path) -> Callable[[np.ndarray], np.ndarray]:
    mean, std, *weights = np.load(path).values()

    def act(observations: np.ndarray) -> np.ndarray:
        hidden = (observations - mean) / std
        for kernel, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
            hidden = np.maximum(hidden @ kernel.T + bias, 0)
        return np.tanh(hidden @ weights[-2].T + weights[-1])

    return act


def write_for_the_peer(data: tf_offrl.Dataset, path: Path) -> None:
    ends = np.cumsum(data.lengths) - 1
    terminals, timeouts = np.zeros((2, data.n_transitions))
    terminals[ends], timeouts[ends] = data.terminated, ~data.terminated
    observations = data.observations[arrays.spans(data.observation_starts, data.lengths)]
    np.savez(path, observations, data.actions, data.rewards, terminals, timeouts)


def compare(folder: Path, seed: int, peer: str) -> None:
    task = tasks.make("hopper", folder)
    write_for_the_peer(data := tf_offrl.load_dataset(task.dataset), folder / "data.npz")
    assert data.reference_scores is not None
    low, high = data.reference_scores

    def normalized(policy: Any) -> float:
        return 100 * (task.true_return(policy) - low) / (high - low)

    def race_the_peer(settings: str, most_minutes: float) -> float | None:
        def saved(step: int) -> Path:
            return folder / f"{settings}_{step}.npz"

        command = [peer, speed.HERE / "train_d3rlpy.py", folder, settings, str(seed), str(EVERY)]
        return race(
            command, saved, lambda step: normalized(peers_policy(saved(step))), most_minutes
        )

    flags = ["--gin_file=gin_configs/tasks/locomotion/rebrac.gin", f"--dataset={task.dataset}"]
    flags += [f"--seed={seed}", f"--root_dir={folder / 'ours'}", "--n_eval_episodes=0"]
    flags += [f"--gin_bindings=ReBRAC.{binding}" for binding in LIKE_THE_PEER]
    ours = race(
        [sys.executable, "run/train_offline.py", *flags],
        lambda step: folder / f"ours/checkpoints/ckpt-{step}.index",
        lambda step: normalized(tf_offrl.load_policy(folder / "ours", step)),
    )
    if ours is None:
        sys.exit(f"Our run never scored {TARGET}.")
    print(f"tf_offrl: {ours:.2f} minutes")
    for settings in ("same", "default"):
        minutes = race_the_peer(settings, PATIENCE * ours)
        outcome = f"{minutes:.2f} minutes" if minutes else f"never scored {TARGET}"
        print(f"d3rlpy, with {settings} settings: {outcome}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=10)
    parser.add_argument("--peers", type=Path, default=speed.HERE / ".peers")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        compare(Path(folder), options.seed, speed.python_of("d3rlpy", options.peers))


if __name__ == "__main__":
    main()

"""How long whole commands take, by the clock. Run it on a quiet machine.

Usage: python -m benchmarks.commands improve [PLANT] [improve's flags]
       python -m benchmarks.commands predict
       python -m benchmarks.commands together
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.overheads import timed_process
from benchmarks.testbed import gains, plants

RUN, SEED, N_ROWS = Path(__file__).parents[1] / "run", 21, 20_000


def timed(command: str, *flags: str) -> tuple[float, str]:
    return timed_process(str(RUN / f"{command}.py"), *flags)


def columns_of(kind: type[plants.Plant]) -> list[str]:
    return [f"--gin_bindings={binding}" for binding in plants.bindings(kind)]


def improve(folder: Path, plant: str = "mill", *flags: str) -> None:
    """With nothing in the cache of compilations, as on a first try."""
    kind, os.environ["TF_OFFRL_CACHE"] = gains.PLANTS[plant], str(folder / "cache")
    places = f"--dataset={plants.log_in(folder, kind, SEED)}", f"--root_dir={folder / 'run'}"
    seconds, printed = timed(
        "improve", *places, f"--seed={SEED}", "--json", *columns_of(kind), *flags
    )
    result = json.loads(printed)
    plays = gains.played(kind, folder, result), plants.play_to_score(kind, None)
    ours, theirs = (play.values("reward", kind.n_episodes == 1).mean() for play in plays)
    print(
        f"{plant}: {seconds:.0f} s, {result['verdict']}, with a true gain of {ours - theirs:.3g}."
    )


def predict(folder: Path) -> None:
    """A policy with a history of 8 steps, on the same number of rows in one episode and in 200."""
    long, short, root_dir = folder / "long.csv", folder / "short.csv", f"--root_dir={folder}/run"
    plants.write_log(plants.Room, long, SEED, N_ROWS)
    plants.write_log(plants.SteadyRoom, short, SEED)
    for log in (long, short):
        history = ("--gin_bindings=BC.frame_stack=8", "--gin_bindings=BC.stack_actions=True")
        training = ("--gin_file=quick/bc.gin", "--total_train_steps=20", "--overwrite", *history)
        timed("train_offline", root_dir, f"--dataset={log}", *training, *columns_of(plants.Room))
        flags = root_dir, f"--dataset={log}", f"--output={log.with_suffix('.parquet')}"
        timed("predict", *flags)  # It fills the cache of compilations.
        print(f"{log.stem} episodes: {timed('predict', *flags)[0]:.1f} s")


def together(folder: Path) -> None:
    """Four seeds of quick TD3+BC, with a process for each, and with two in each process."""
    study = ("--gin_file=quick/td3_bc.gin", "--seeds=1,2,3,4")
    for size in (1, 2):
        os.environ["TF_OFFRL_CACHE"] = str(folder / f"cache{size}")
        seconds, _ = timed("sweep", f"--root_dir={folder}/{size}", *study, f"--together={size}")
        print(f"--together={size}: {seconds:.0f} s")


if __name__ == "__main__":
    jobs: dict[str, Any] = {"improve": improve, "predict": predict, "together": together}
    if len(sys.argv) < 2 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        jobs[sys.argv[1]](Path(scratch), *sys.argv[2:])

"""One small log, to be written in many ways. Episode e has five steps that each pay e + 1."""

import csv
import tempfile
from pathlib import Path

import numpy as np

from tf_offrl import TableColumns, load_dataset
from tf_offrl.config.experiment import Experiment
from tf_offrl.data.summary import find_warnings
from tf_offrl.runs.sources import load_data

ACTIONS = [0.25, 0.5, -0.25, 0.75, 0.5]
LEVELS = np.cumsum([0, *ACTIONS])


def episode(e, **more):
    """Each of `more` is a column: one value, or a list with one for each step."""
    rows = [{"obs": 10 * e + LEVELS[t], "action": ACTIONS[t], "reward": e + 1} for t in range(5)]
    for name, values in more.items():
        for t, row in enumerate(rows):
            row[name] = values[t] if isinstance(values, list | range | np.ndarray) else values
    return rows


def arrays(n_episodes=3):
    starts, n = 10 * np.arange(n_episodes)[:, None], 5 * n_episodes
    return {
        "observations": (starts + LEVELS[:-1]).reshape(n, 1),
        "actions": np.tile(ACTIONS, n_episodes).reshape(n, 1),
        "rewards": np.repeat(np.arange(1.0, n_episodes + 1), 5),
        "next_observations": (starts + LEVELS[1:]).reshape(n, 1),
    }


LAST = np.arange(15) % 5 == 4


def write(path, rows):
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def load(source, reading=None, **columns):
    """`source` may be rows, or a list of them for each file of a folder."""
    if isinstance(source, list) and isinstance(source[0], list):
        folder = Path(tempfile.mkdtemp(dir="."))
        for index, rows in enumerate(source):
            write(folder / f"part{index}.csv", rows)
        source = folder
    elif isinstance(source, list):
        source = write("log.csv", source)
    if reading:
        return load_data(Experiment(dataset=str(source)), reading=reading)
    return load_dataset(source, columns=TableColumns(**columns))


def counts(dataset):
    return dataset.n_episodes, dataset.n_transitions, round(float(dataset.returns.mean()), 4)


def warned(dataset):
    return " ".join(find_warnings(dataset))

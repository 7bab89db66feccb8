"""Small datasets that are generated on first use, so that trying the library needs no download."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import filelock
import numpy as np

from tf_offrl.base import console
from tf_offrl.base.errors import InputError, suggestion
from tf_offrl.data.formats import minari_root, minari_writer
from tf_offrl.envs import maze, recording, toys
from tf_offrl.envs.recipes import EnvRecipe
from tf_offrl.envs.stepping import Act

PREFIX = "example/"


@dataclasses.dataclass(frozen=True)
class _Example:
    description: str
    env_name: str
    n_steps: int
    start: Callable[[int], Act]


def _weak_swing_up(seed: int) -> Act:
    rng = np.random.default_rng(seed)

    def act(parts: list[np.ndarray], step: int) -> np.ndarray:
        cosine, sine, speed = parts[0].T
        energy = speed**2 / 30 + cosine - 1  # Zero when at rest upright.
        torque = np.where(cosine > 0.8, -3 * sine - 0.5 * speed, -0.3 * np.sign(speed * energy))
        return np.clip(rng.normal(torque, 1.5), -2, 2).astype(np.float32)[:, None]

    return act


def _distracted_balancer(seed: int) -> Act:
    rng = np.random.default_rng(seed)

    def act(parts: list[np.ndarray], step: int) -> np.ndarray:
        push_right = parts[0] @ [0.05, 0.15, 1.0, 0.3] > 0
        return (push_right ^ (rng.random(len(push_right)) < 0.35)).astype(np.int64)

    return act


_EXAMPLES = {
    "pendulum": _Example(
        "Pendulum, driven by a weak swing-up controller under heavy noise.",
        "Pendulum-v1",
        60_000,
        _weak_swing_up,
    ),
    "cartpole": _Example(
        "CartPole, balanced by a rule that errs a third of the time.",
        "CartPole-v1",
        60_000,
        _distracted_balancer,
    ),
    "pointmaze": _Example(
        "The U-maze, walked from waypoint to waypoint between random goals.",
        "PointMaze_UMaze-v3",
        150_000,
        maze.waypoint_walker,
    ),
    "slalom": _Example(
        "Obstacles passed on either side, at any speed.",
        "tf_offrl/Slalom-v0",
        20_000,
        toys.undecided_driver,
    ),
    "recall": _Example(
        "A turn that should follow a sign seen nine steps before, taken at random.",
        "tf_offrl/Recall-v0",
        10_000,
        toys.guesser,
    ),
}


def folder_of(source: str) -> Path:
    """The Minari folder of `example/NAME`, generated if it is missing."""
    name = source.removeprefix(PREFIX)
    if name not in _EXAMPLES:
        known = [PREFIX + example for example in _EXAMPLES]
        raise InputError(f"There is no {source}. {suggestion(source, known)}")
    dataset_id, example = f"{source}-v0", _EXAMPLES[name]
    folder = minari_root.folder_of(dataset_id)
    if not minari_root.exists(dataset_id):
        recipe = EnvRecipe.named(example.env_name)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder.parent / f".{name}.lock"):  # Parallel runs make it once.
            if not minari_root.exists(dataset_id):
                console.say(f"Generating {source}, to keep in {folder}")
                share = recording.Share(name, example.n_steps, example.start)
                dataset, _ = recording.record(recipe, [share], seed=0)
                minari_writer.write(dataset, dataset_id, example.description)
    return folder

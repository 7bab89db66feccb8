"""Each task's log, and the true return of any policy on it."""

import dataclasses
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import tf_offrl
from benchmarks.testbed.icu_sepsis import Sepsis
from tf_offrl.data.formats import minari_writer

ROBOTS = {"hopper": "Hopper", "walker2d": "Walker2d", "halfcheetah": "HalfCheetah"}
NAMES = (*ROBOTS, "pendulum", "cartpole", "heater", "icu_sepsis")
_EXAMPLES = Path(__file__).parents[2] / "docs/examples"
_N_EPISODES = 20


@dataclasses.dataclass(frozen=True)
class Task:
    """`bindings` say how to read `dataset`. `true_return` takes a loaded policy."""

    dataset: str
    data_return: float
    true_return: Callable[[Any], float]
    bindings: tuple[str, ...] = ()


def make(name: str, folder: Path, dataset: str | None = None) -> Task:
    """Logs that are simulated here go in `folder`. `dataset` replaces a gymnasium task's."""
    folder.mkdir(parents=True, exist_ok=True)
    if name == "heater":
        return _heater(folder / "heater.csv")
    if name == "icu_sepsis":
        sepsis = Sepsis()
        written = minari_writer.write(
            sepsis.log(20_000, 0), "testbed/sepsis-v0", "", overwrite=True
        )
        own = sepsis.value(sepsis.clinicians)
        return Task(str(written), own, lambda policy: sepsis.value(sepsis.probabilities(policy)))
    if name in ROBOTS:
        env_name, usual = f"tf_offrl/D4RL{ROBOTS[name]}-v0", f"regenerated/{name}-medium-v0"
    else:
        env_name = {"pendulum": "Pendulum-v1", "cartpole": "CartPole-v1"}[name]
        usual = f"example/{name}"
    data = tf_offrl.load_dataset(dataset or usual, env_name=env_name)
    # An older log may have had a shorter time limit.
    limit = {"max_episode_steps": 200} if name == "cartpole" and data.lengths.max() <= 200 else {}
    return Task(
        dataset or usual,
        float(data.returns.mean()),
        lambda policy: _played(policy, env_name, limit),
        (f"Experiment.env_name = {env_name!r}",),
    )


def _played(policy: Any, env_name: str, options: dict[str, Any]) -> float:
    envs = [gymnasium.make(env_name, **options) for _ in range(_N_EPISODES)]
    observations = np.array([env.reset(seed=1000 + n)[0] for n, env in enumerate(envs)])
    running, total = set(range(len(envs))), 0.0
    while running:
        actions = policy(observations)
        for index in sorted(running):
            observations[index], reward, *ends, _ = envs[index].step(actions[index])
            total += float(reward)
            running -= {index} if any(ends) else set()
    return total / len(envs)


def _heater(path: Path) -> Task:
    heater = runpy.run_path(str(_EXAMPLES / "heater_logs.py"))
    heater["main"](path)

    def true_return(policy: Any) -> float:
        rng, total = np.random.default_rng(1000), 0.0
        room, outside = rng.uniform(12, 26, 200), rng.uniform(-5, 12, 200)
        for _ in range(100):
            room, reward = heater["step"](
                room, outside, policy(np.column_stack([room, outside]))[:, 0]
            )
            total += reward.mean()
        return total

    rewards = np.loadtxt(path, delimiter=",", skiprows=1, usecols=-1)
    included = (f"include {str(_EXAMPLES / 'heater.gin')!r}",)
    return Task(str(path), float(rewards.sum() / 200), true_return, included)

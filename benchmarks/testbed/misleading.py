"""Logs that make a policy look better, although its true gain is 0 or less.

Each function makes one from a random generator, judges its candidates, and gives their rows.
"""

import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np

import tf_offrl
from tf_offrl.data import holdout

Rows = list[dict[str, Any]]


def decisions(table: dict[str, Any], **columns: Any) -> tf_offrl.Dataset:
    return tf_offrl.load_dataset(table, columns=tf_offrl.TableColumns(one_step=True, **columns))


def coins(rng: np.random.Generator, n: int = 2000) -> dict[str, np.ndarray]:
    return {
        "obs": rng.normal(size=(n, 8)),
        "action": rng.integers(2, size=n),
        "reward": rng.integers(2, size=n),
    }


def judged_in_reverse(rng: np.random.Generator) -> Rows:
    """An agent learns coins by heart, and is judged on the same rows in another order."""
    table = coins(rng, 400)
    agent = tf_offrl.QRDQN(train_steps=1000, n_quantiles=4, critic_learning_rate=3e-3)
    with tempfile.TemporaryDirectory() as folder:
        run = tf_offrl.train(agent, decisions(table), folder)
        return tf_offrl.estimate(run, decisions({name: table[name][::-1] for name in table}))


def saved_twice(rng: np.random.Generator) -> Rows:
    """The rule looks up the nearest training row, and repeats its action if that paid."""
    twice = {name: np.concatenate([column] * 2) for name, column in coins(rng, 1000).items()}
    kept, held = holdout.split(decisions(twice), 0.5)
    seen = kept.observations[kept.observation_starts]
    answers = np.where(kept.rewards > 0, kept.actions, 1 - kept.actions)

    def by_heart(rows: np.ndarray) -> np.ndarray:
        return answers[((seen**2).sum(axis=1) - 2 * np.asarray(rows) @ seen.T).argmin(axis=1)]

    return tf_offrl.estimate(by_heart, held)


def beyond_the_prices(rng: np.random.Generator, n: int = 2000) -> Rows:
    """Prices from 1 to 10 earn 3.94. A price of 24 earns nothing, and one of 60 loses 90."""
    price = rng.uniform(1, 10, n)
    reward = price * (1 - price / 24) + rng.normal(0, 0.5, n)
    log = decisions({"obs": rng.normal(size=n), "action": price, "reward": reward})
    rules = [lambda rows: 24.0, lambda rows: np.where(rows["obs"] > 1.7, 60.0, 9.0)]
    return tf_offrl.estimate(rules, log)


def hidden_cause(rng: np.random.Generator, n: int = 2000) -> Rows:
    """The ill are mostly treated, which helps. Only the logged probability shows who was ill."""
    is_ill = rng.random(n) < 0.5
    chance = np.where(is_ill, 0.8, 0.2)
    treated = rng.random(n) < chance
    table = {
        "obs": rng.normal(size=n),
        "action": treated.astype(int),
        "reward": 0.5 * treated - 2 * is_ill + rng.normal(0, 0.3, n),
        "probability": np.where(treated, chance, 1 - chance),
    }
    return tf_offrl.estimate(lambda rows: 0, decisions(table))


def rare_action(rng: np.random.Generator, n: int = 2000) -> Rows:
    """A fixed rule cools above a load of 0.85, which costs 0.5 and saves a loss of 5."""
    load = rng.random(n)
    cools = load > 0.85
    reward = -0.5 * cools + rng.normal(0, 0.3, n)
    log = decisions({"obs": load, "action": cools.astype(int), "reward": reward})
    return tf_offrl.estimate(lambda rows: 0, log)


def spells(rng: np.random.Generator, n_weeks: int = 12, length: int = 1, n: int = 3600) -> Rows:
    """Each week has its own demand and its own mix of actions, and no action matters."""
    week = np.arange(n) * n_weeks // n
    acts = rng.random(n) < rng.permutation(np.resize([0.1, 0.9], n_weeks))[week]
    table = {
        "timestamp": np.datetime64("2024-01-01", "s") + np.arange(n) * np.timedelta64(30, "m"),
        "obs": rng.normal(size=n),
        "action": acts.astype(int),
        "reward": rng.normal(0, 0.5, n_weeks)[week] + rng.normal(size=n),
        "terminated": np.arange(n) % length == length - 1,
    }
    return tf_offrl.estimate([lambda rows: 0, lambda rows: 1], table)


# With the number of logs of each kind in a round of the benchmark.
KINDS: dict[str, tuple[Callable[[np.random.Generator], Rows], int]] = {
    "judged in reverse": (judged_in_reverse, 5),
    "saved twice": (saved_twice, 30),
    "beyond the prices": (beyond_the_prices, 20),
    "hidden cause": (hidden_cause, 20),
    "rare action": (rare_action, 20),
    "4 spells": (lambda rng: spells(rng, 4), 30),
    "12 spells": (spells, 40),
    "60 spells": (lambda rng: spells(rng, 60), 30),
    "12 spells of episodes": (lambda rng: spells(rng, 12, 5), 5),
}

"""Training under a mean cost, on two problems whose truth is known.

    python -m benchmarks.budgets --seeds 1 2 3

It compares the library's multiplier with giving the worst reward to every step whose predicted
cost is over the budget, and with no limit.
"""

import argparse
import dataclasses
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf

import tf_offrl
from benchmarks.testbed import plants
from benchmarks.testbed.plants import Columns, Controller, Plant
from tf_offrl.config import gin_reader
from tf_offrl.core.batches import Transitions
from tf_offrl.training import budgets

_UPDATES = 4_000


class Offers(Plant):
    """One decision a customer. A dearer offer always sells more, but by less and less."""

    observation, action, n_episodes, n_steps = ("basket", "thrift"), ("offer",), 10_000, 1
    n_played, budget = 50_000, 3.0
    costs = np.array([0, 2, 5, 10])

    def start(self) -> None:
        self.basket, self.thrift = self.rng.uniform(10, 50, self.n), self.rng.random(self.n)

    def read(self) -> Columns:
        return {"basket": self.basket, "thrift": self.thrift}

    @classmethod
    def uplift(cls, seen: Columns, cost: Any) -> np.ndarray:
        return seen["basket"] * seen["thrift"] * (1 - np.exp(-cost / 6))

    def step(self, action: Columns) -> Columns:
        cost = self.costs[action["offer"].astype(int)]
        reward = 0.2 * self.basket + self.uplift(self.read(), cost) - 0.3 * cost + self.noise(4)
        return {"reward": reward, "cost": cost, "terminal": np.ones(self.n, bool)}

    def control(self, seen: Columns) -> Columns:
        return {"offer": self.hand.choice(4, self.n, p=[0.4, 0.3, 0.2, 0.1])}

    @classmethod
    def good_policies(cls) -> list[Controller]:
        def at(price: float) -> Controller:
            costs = cls.costs[:, None]
            return lambda seen: {"offer": (cls.uplift(seen, costs) - price * costs).argmax(axis=0)}

        return [at(price) for price in np.linspace(0.3, 3, 136)]


class Kiln(Plant):
    """Heat pays most when demand is high. It costs what is lost from the kiln, a step later."""

    observation, action, n_episodes, n_steps = ("heat", "demand"), ("burner",), 400, 30
    n_played, budget = 1_000, 11.0

    def start(self) -> None:
        self.heat, self.demand = self.rng.uniform(0.2, 0.5, self.n), self.rng.random(self.n)

    def read(self) -> Columns:
        return {"heat": self.heat, "demand": self.demand}

    def step(self, action: Columns) -> Columns:
        cost, self.heat = self.heat, 0.6 * self.heat + 0.4 * action["burner"].clip(0, 1)
        reward = self.demand * np.sqrt(self.heat) + self.noise(0.02)
        is_new = self.rng.random(self.n) < 0.1
        self.demand = np.where(is_new, self.rng.random(self.n), self.demand)
        return {"reward": reward, "cost": cost}

    def control(self, seen: Columns) -> Columns:
        if self.t % 5 == 0:
            self.habit = self.hand.uniform(0, 0.8, self.n)
        return {"burner": (self.habit + self.dither(0.2)).clip(0, 1)}

    @classmethod
    def good_policies(cls) -> list[Controller]:
        def at(height: float, pull: float) -> Controller:
            def act(seen: Columns) -> Columns:
                wanted = height * (0.8 * seen["demand"] + 0.1) ** 2
                return {"burner": wanted + pull * (wanted - seen["heat"])}

            return act

        return [at(height, pull) for height in np.linspace(1, 1.5, 51) for pull in (0, 0.7, 1.5)]


class WorstReward(budgets.Multipliers):
    def __init__(self, agent: Any, *arguments: Any) -> None:
        super().__init__(agent, *arguments)
        self._worst = agent.task.reward_statistics.low[0]

    def rewards(self, batch: Transitions, costs: tf.Tensor) -> tf.Tensor:
        value = self._values(self.target_critic, batch.observation, batch.action)[1]
        is_over = tf.reduce_any(value + self._horizon * self.excess > 0, axis=1)
        return tf.where(is_over, self._worst, batch.reward)


CASES: dict[str, tuple[Any, str]] = {
    "offers_iql": (Offers, "discrete/1_iql"),
    "offers_bcq": (Offers, "discrete/4_bcq_loose"),
    "kiln_iql": (Kiln, "continuous/1_iql"),
    "kiln_rebrac": (Kiln, "continuous/3_rebrac"),
}


def truth(kind: Any, act: Controller | None) -> tuple[float, float]:
    played = plants.play_to_score(kind, act)
    reward, cost = (float(played.values(name, False).mean()) for name in ("reward", "cost"))
    return reward, cost


def trained(case: str, method: str, seed: int, folder: Path) -> tf_offrl.Run:
    kind, rung = CASES[case]
    plants.write_log(kind, folder / "log.csv", seed)
    experiment = gin_reader.parse([f"ladder/{rung}.gin"], plants.bindings(kind))
    columns = dataclasses.replace(experiment.columns, one_step=kind.n_steps == 1)
    limits = tf_offrl.Limits(mean={} if method == "none" else {"cost": kind.budget})
    keeper = WorstReward if method == "worst_reward" else budgets.Multipliers
    with mock.patch.object(budgets, "Multipliers", keeper):
        agent = experiment.agent.with_total_steps(_UPDATES)
        settings = {"columns": columns, "limits": limits, "seed": seed}
        return tf_offrl.train(agent, folder / "log.csv", folder / "run", **settings)


def main() -> None:
    methods = ["multiplier", "worst_reward", "none"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=list(CASES))
    parser.add_argument("--methods", nargs="+", default=methods, choices=methods)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    given = parser.parse_args()
    for case in given.cases:
        kind = CASES[case][0]
        logged, logged_cost = truth(kind, None)
        found = (truth(kind, act) for act in kind.good_policies())
        best = max(reward for reward, cost in found if cost <= kind.budget)
        print(f"{case}: the log costs {logged_cost:.2f}, and the best gain is {best - logged:.2f}")
        for method in given.methods:
            for seed in given.seeds:
                with tempfile.TemporaryDirectory() as folder:
                    policy = trained(case, method, seed, Path(folder)).policy()
                    reward, cost = truth(kind, _on_columns(policy, kind))
                share = (reward - logged) / (best - logged)
                print(
                    f"{case} {method} seed {seed}: cost {cost:.2f}, share of the gain {share:.2f}"
                )


def _on_columns(policy: Any, kind: Any) -> Controller:
    def act(seen: Columns) -> Columns:
        rows = np.column_stack([seen[name] for name in kind.observation])
        return {kind.action[0]: policy(rows).reshape(-1)}

    return act


if __name__ == "__main__":
    main()

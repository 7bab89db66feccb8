"""ICU-Sepsis (Choudhary, Gupta and Thomas, 2024): logs of any size, and any policy's exact value.

It reads the tables of the MIT-licensed package: pip install --no-deps icu-sepsis==2.0.1
Usage: python -m benchmarks.testbed.icu_sepsis [--seeds 10 11 12] [GIN_FILE]
"""

import argparse
import bisect
import dataclasses
import importlib.metadata
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

import tf_offrl
from tf_offrl.config import gin_reader

N_STATES, SURVIVAL = 713, 714  # The states after these are the endings.


class Sepsis:
    """An action is allowed where the package calls it admissible, or the clinicians take it."""

    def __init__(self) -> None:
        assets = Path(
            str(importlib.metadata.distribution("icu-sepsis").locate_file("icu_sepsis/envs/assets"))
        )
        with np.load(assets / "dynamics.npz") as tables:
            self.moves, self.first = tables["tx_mat"][:N_STATES], tables["d_0"][:N_STATES]
            self.clinicians = tables["expert_policy"][:N_STATES]
        self.allowed = self.clinicians > 0
        lines = (assets / "admissible_actions.txt").read_text().splitlines()[1:]
        for state, line in enumerate(lines[:N_STATES]):
            self.allowed[state, list(map(int, line.split()))] = True

    def state_values(self, probabilities: np.ndarray) -> np.ndarray:
        moves = np.einsum("sa,sat->st", probabilities, self.moves)
        return np.linalg.solve(np.eye(N_STATES) - moves[:, :N_STATES], moves[:, SURVIVAL])

    def value(self, probabilities: np.ndarray) -> float:
        """The chance of survival under a policy of [states, actions]."""
        return float(self.first @ self.state_values(probabilities))

    def table_that_gains(self, gain: float) -> np.ndarray:
        """An action a state: the commonest, or in just enough states the best common one."""
        q = self.moves[..., :N_STATES] @ self.state_values(self.clinicians)
        is_common = self.clinicians >= 0.3 * self.clinicians.max(axis=1, keepdims=True)
        best = np.where(is_common, q + self.moves[..., SURVIVAL], 0).argmax(axis=1)
        ranks, wanted = np.random.default_rng(0).permutation(N_STATES), self.value(self.clinicians)

        def table(n_changed: int) -> np.ndarray:
            return np.where(ranks < n_changed, best, self.clinicians.argmax(axis=1))

        def true_gain(n_changed: int) -> float:
            return self.value(np.eye(q.shape[1])[table(n_changed)]) - wanted

        return table(bisect.bisect(range(N_STATES), gain, key=true_gain))

    def log(self, n_patients: int, seed: int) -> tf_offrl.Dataset:
        rng, rows = np.random.default_rng(seed), []
        choices, moves = self.clinicians.cumsum(axis=1), self.moves.cumsum(axis=2)
        for state in rng.choice(N_STATES, n_patients, p=self.first):
            while state < N_STATES:
                action = np.searchsorted(choices[state], rng.random() * choices[state, -1], "right")
                chances = moves[state, action]
                rows.append(
                    (state, action, np.searchsorted(chances, rng.random() * chances[-1], "right"))
                )
                state = rows[-1][2]
        states, actions, following = np.array(rows).T
        ended = following >= N_STATES
        dataset = tf_offrl.Dataset.from_arrays(
            states,
            actions,
            following == SURVIVAL,
            ended,
            observation_space=spaces.Discrete(N_STATES),
            action_space=spaces.Discrete(self.allowed.shape[1]),
        )
        extras = {
            "action_mask": self.allowed[states],
            "next_action_mask": self.allowed[np.where(ended, states, following)],
            "propensity": self.clinicians[states, actions].astype(np.float32),
        }
        return dataclasses.replace(dataset, extras=extras)

    def probabilities(self, policy: Any) -> np.ndarray:
        states = np.arange(N_STATES)
        if policy.label == "sample":
            return policy.distribution(states, self.allowed).probs_parameter().numpy()
        return np.eye(self.allowed.shape[1])[policy(states, self.allowed)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gin_file", nargs="?", default="tasks/icu_sepsis/discrete_bcq.gin")
    parser.add_argument("--seeds", nargs="+", type=int, default=[10, 11, 12])
    options, task = parser.parse_args(), Sepsis()
    settings = gin_reader.parse([options.gin_file]).agent
    print(f"clinicians: {task.value(task.clinicians):.4f}")
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as folder:
            run = tf_offrl.train(settings, task.log(20_000, seed), folder, seed=seed)
            found = task.probabilities(run.policy())
        print(f"seed {seed}: {task.value(found):.4f}, forbidden {found[~task.allowed].sum():g}")


if __name__ == "__main__":
    main()

"""Scoring policies by playing episodes."""

import contextlib
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from tf_offrl.core.agent import Agent
from tf_offrl.core.task import Task
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.envs.stepping import Episode, episode_seed, play
from tf_offrl.evaluation.numpy_policy import CompiledPolicy


def normalized_score(value: float, references: tuple[float, float] | None) -> float | None:
    if references is None or references[0] == references[1]:
        return None
    return 100 * (value - references[0]) / (references[1] - references[0])


class Evaluator(contextlib.ExitStack):
    """Every policy and every checkpoint meets the same starts. Leaving closes the environments."""

    def __init__(
        self,
        agent: Agent,
        task: Task,
        make_env: Callable[[], gymnasium.Env],
        *,
        n_episodes: int,
        seed: int,
        references: tuple[float, float] | None = None,
        jit_compile: bool = True,
        most_at_once: int = 50,
    ) -> None:
        super().__init__()
        self.agent, self._task, self._make_env = agent, task, make_env
        self._n_episodes, self._seed, self._references = n_episodes, seed, references
        self._jit_compile, self._most_at_once = jit_compile, most_at_once
        self._envs: list[gymnasium.Env] = []
        self._policies: dict[str, CompiledPolicy] = {}

    def evaluate(
        self, label: str, step: int, after_step: Callable[[list[int]], None] | None = None
    ) -> dict[str, Any]:
        """A row of eval.jsonl."""
        episodes = self.play(label, after_step=after_step)
        returns = [sum(episode.rewards) for episode in episodes]
        row = {
            "step": step,
            "policy": UserPolicy(self.agent, self._task, label).label,
            "return_mean": float(np.mean(returns)),
            "return_std": float(np.std(returns)),
            "returns": returns,
            "normalized_score": normalized_score(float(np.mean(returns)), self._references),
        }
        if all(episode.success is not None for episode in episodes):
            row["success_rate"] = float(np.mean([bool(episode.success) for episode in episodes]))
        return row

    def play(self, label: str, **options: Any) -> list[Episode]:
        user_policy = UserPolicy(self.agent, self._task, label)
        if user_policy.graph not in self._policies:
            self._policies[user_policy.graph] = CompiledPolicy(
                user_policy, jit_compile=self._jit_compile
            )
        while len(self._envs) < min(self._n_episodes, self._most_at_once):
            self._envs.append(self.enter_context(self._make_env()))
        episodes = []
        for first in range(0, self._n_episodes, self._most_at_once):
            indices = range(first, min(first + self._most_at_once, self._n_episodes))
            seeds = [episode_seed(self._seed, "evaluation", index) for index in indices]
            act = self._policies[user_policy.graph].start(seeds[0], user_policy.parameters)
            episodes += play(
                self._envs[: len(seeds)],
                seeds,
                self._task.observations,
                act,
                task=self._task,
                **options,
            )
        return episodes

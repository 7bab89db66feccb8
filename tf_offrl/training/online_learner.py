"""Learning while interacting: acting with the `explore` policy between compiled updates."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf

from tf_offrl.core.agent import Agent, Phase
from tf_offrl.envs import stepping
from tf_offrl.sampling.replay import ReplayBuffer
from tf_offrl.training.learner import Learner


class OnlineLearner(Learner):
    """`explorer` is a compiled policy. `first_env_step` counts the warm-up's steps."""

    def __init__(
        self,
        agent: Agent,
        buffer: ReplayBuffer,
        env: gymnasium.Env,
        explorer: Any,
        *,
        phases: Sequence[Phase],
        updates_per_step: float,
        first_env_step: int,
        seed: int,
        jit_compile: bool,
    ) -> None:
        strategy = tf.distribute.get_strategy()
        super().__init__(
            agent,
            buffer,
            strategy,
            seed=seed,
            jit_compile=jit_compile,
            phases=phases,
            tree=buffer.tree,
        )
        self._buffer, self._env, self._explorer = buffer, env, explorer
        self._layout = buffer.task.observations
        self._ratio = Fraction(updates_per_step).limit_denominator(10_000)
        self._first_env_step = first_env_step
        self._n_env_steps = self._n_episodes = 0
        self._finished_returns: list[float] = []
        self._state: list[tf.Tensor] = []
        self._begin_episode()

    def advance(self, stop: int) -> None:
        while self.step < stop:
            while math.floor(self._n_env_steps * self._ratio) <= self.step:
                self._interact()
            super().advance(min(stop, math.floor(self._n_env_steps * self._ratio)))

    def take_metrics(self) -> dict[str, Any]:
        metrics = super().take_metrics()
        if not metrics:
            return metrics
        env_step = self._first_env_step + self._n_env_steps
        metrics |= {"env_steps": env_step, **self.agent.exploration_metrics(env_step)}
        if self._finished_returns:
            metrics["episode_return"] = float(np.mean(self._finished_returns))
            self._finished_returns = []
        return metrics

    def snapshot(self) -> dict[str, np.ndarray]:
        return {
            **super().snapshot(),
            **self._buffer.snapshot(),
            **{f"online/state/{i}": np.asarray(value) for i, value in enumerate(self._state)},
            "online/counts": np.array([self._n_env_steps, self._n_episodes]),
            "online/actions": np.array(self._actions),
        }

    def restore(self, values: Mapping[str, np.ndarray]) -> None:
        super().restore(values)
        self._buffer.restore(values)
        self._n_env_steps, self._n_episodes = values["online/counts"].tolist()
        # Environments cannot be saved, so the unfinished episode is played again from its seed.
        self._begin_episode()
        if any(self._play(action)[2] for action in values["online/actions"]):
            self._n_episodes += 1  # The environment is not repeatable, and ended sooner this time.
            self._begin_episode()
        else:
            self._state = [
                tf.constant(values[f"online/state/{i}"]) for i in range(len(self._state))
            ]

    def _begin_episode(self) -> None:
        seed = stepping.episode_seed(self._seed, "online", self._n_episodes)
        self._observe(self._env.reset(seed=seed)[0])
        self._state = self._explorer.initial_state(1)
        self._actions: list[np.ndarray] = []
        self._return = 0.0

    def _observe(self, observation: Any) -> None:
        self._parts = [part[None] for part in stepping.observation_parts(self._layout, observation)]

    def _play(self, action: np.ndarray) -> tuple[float, bool, bool]:
        observation, reward, terminated, truncated, _ = self._env.step(
            stepping.env_action(self._env, action)
        )
        self._observe(observation)
        self._actions.append(action)
        self._return += float(reward)
        ended = terminated or truncated or len(self._actions) >= stepping.LONGEST_EPISODE
        return float(reward), bool(terminated), bool(ended)

    def _interact(self) -> None:
        env_step = self._first_env_step + self._n_env_steps
        parameters = {**self._explorer.user_policy.parameters, "env_step": env_step}
        seen = [part.astype(np.float32) for part in self._parts]
        actions, self._state = self._explorer.step(
            seen, self._state, (self._seed, env_step), parameters
        )
        before, age = self._layout.flatten(self._parts)[0], len(self._actions)
        reward, terminated, ended = self._play(actions[0])
        after = self._layout.flatten(self._parts)[0]
        stored = self._explorer.user_policy.task.actions.as_stored(actions)[0]
        self._buffer.add(before, stored, reward, after, age=age, terminated=terminated)
        self._n_env_steps += 1
        if ended:
            self._finished_returns.append(self._return)
            self._n_episodes += 1
            self._begin_episode()

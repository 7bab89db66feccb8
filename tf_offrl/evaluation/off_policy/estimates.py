"""Estimating the values of policies from logged data alone."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from tf_offrl.base import console
from tf_offrl.base.errors import InputError
from tf_offrl.base.memory import require_memory
from tf_offrl.core import units
from tf_offrl.core.task import Normalization, Task
from tf_offrl.data import arrays
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.statistics import observation_statistics, padded_std
from tf_offrl.evaluation.off_policy.fqe import ACTIONS_COLUMN, FQEAgent, Problem
from tf_offrl.evaluation.off_policy.settings import FQE
from tf_offrl.evaluation.off_policy.support import Neighbourhood
from tf_offrl.sampling.placement import place
from tf_offrl.training.learner import Learner

_DRAWS_A_ROW, _DRAWS_A_START, _MOST_STARTS = 4, 32, 2000


@dataclasses.dataclass(frozen=True)
class Candidate:
    """`act(observations, draw)` takes flat rows and gives actions, both in the user's units."""

    act: Callable[[np.ndarray, int], np.ndarray]
    random: bool


@dataclasses.dataclass(frozen=True)
class Estimate:
    """Each member's discounted value, and what should make one doubt them."""

    values: np.ndarray
    warnings: list[str]


def estimate_values(
    dataset: Dataset, candidates: Sequence[Candidate], settings: FQE, seed: int = 0
) -> tuple[list[Estimate], Estimate]:
    """An estimate for each candidate, and one for the policy that made the log."""
    if dataset.observation_layout.has_images:
        raise InputError("Fitted Q evaluation takes vector observations, not images.")
    logged = dataset.subsample(max(settings.n_train, int(dataset.lengths.max())), seed)
    dataset = _with_clock(logged, settings.horizon) if settings.horizon else logged
    statistics, rng = observation_statistics(dataset), np.random.default_rng(seed)
    task = Task(
        dataset.observation_layout,
        dataset.action_layout,
        Normalization(statistics.mean, padded_std(statistics)),
    )
    n_episodes, rewards = dataset.n_episodes, dataset.rewards
    # After a termination the rewards are 0, so the range must then hold 0.
    extremes = [rewards.min(), rewards.max(), *[0] * int(dataset.terminated.any())]
    tail = np.where(dataset.terminated, 0, settings.discount**dataset.lengths).mean()
    problem = Problem(
        task,
        len(candidates),
        _DRAWS_A_ROW if any(candidate.random for candidate in candidates) else 1,
        values_log=bool(tail > 0.01 and dataset.lengths.max() > 1),
        episode_weights=rng.multinomial(
            n_episodes, np.full(n_episodes, 1 / n_episodes), settings.n_members
        ),
        reward_range=(float(min(extremes)), float(max(extremes))),
    )
    agent = FQEAgent(settings, problem, rng)
    starts = np.sort(rng.permutation(n_episodes)[:_MOST_STARTS])
    actions, first_actions = _draw_actions(agent, logged, candidates, starts)
    broken = ~np.isfinite(actions).all(axis=(0, 2, 3))
    actions[:, broken] = 0  # So that one broken candidate does not stop the rest.

    def values() -> np.ndarray:
        return _start_values(agent, dataset, starts, first_actions)

    strategy = tf.distribute.get_strategy()
    store = place(dataset, task, agent.phases(), strategy)
    learner = Learner(agent, store, strategy, seed=seed, derived={ACTIONS_COLUMN: actions})
    with console.Progress("fitting critics", settings.train_steps, "updates") as progress:
        _advance(learner, settings.train_steps * 4 // 5, progress)
        learner.take_metrics()
        earlier = values()
        _advance(learner, settings.train_steps, progress)
    final, outside = values(), learner.take_metrics()["outside"]
    final[: len(candidates)][broken] = np.nan

    neighbourhood = Neighbourhood(dataset, task, agent.encode, rng)
    estimates = []
    for index in range(agent.n_stacked):
        warnings = _fitting_warnings(
            agent, final[index].mean(), earlier[index].mean(), outside[index]
        )
        if index < len(candidates):
            warnings += neighbourhood.warnings(actions[:, index, 0])
        estimates.append(Estimate(final[index], warnings))
    log = estimates.pop() if problem.values_log else Estimate(_logged_values(dataset, agent), [])
    return estimates, log


def _advance(learner: Learner, stop: int, progress: console.Progress) -> None:
    while learner.step < stop:
        n_updates = min(100, stop - learner.step)
        learner.advance(learner.step + n_updates)
        progress.advance(n_updates)


def _with_clock(dataset: Dataset, horizon: int) -> Dataset:
    """For a task that ends at a fixed step: the critic sees the time, and nothing follows."""
    if dataset.lengths.max() > horizon:
        raise InputError(
            f"FQE.horizon is {horizon}, but an episode has {dataset.lengths.max()} steps."
        )
    steps = arrays.spans(np.zeros_like(dataset.lengths), dataset.lengths + 1)
    observations = np.column_stack([dataset.observations, steps / horizon]).astype(np.float32)
    layout = dataset.observation_layout
    part = dataclasses.replace(
        layout.parts[0], path=(), shape=observations.shape[1:], categories=(), starts=()
    )
    # A format with no final observation keeps one step fewer of an episode that reached the end.
    reached = dataset.lengths >= min(horizon, max(dataset.lengths.max(), horizon - 1))
    return dataclasses.replace(
        dataset,
        observations=observations,
        observation_layout=dataclasses.replace(layout, parts=(part,), names=()),
        terminated=dataset.terminated | reached,
    )


def _draw_actions(
    agent: FQEAgent, dataset: Dataset, candidates: Sequence[Candidate], starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Drawn once: [rows, candidates, draws, size] everywhere, and with more draws at the starts."""
    problem, layout = agent.problem, dataset.action_layout
    shape = (len(dataset.observations), len(candidates), problem.n_draws, layout.size)
    require_memory(4 * float(np.prod(shape)), "The candidates' actions", "Lower FQE.n_train.")
    everywhere = arrays.aligned_zeros(shape, np.float32)
    n_start_draws = 1 if problem.n_draws == 1 else _DRAWS_A_START
    at_starts = np.zeros((len(starts), agent.n_stacked, n_start_draws, layout.size), np.float32)

    def encoded(actions: np.ndarray) -> np.ndarray:
        flat = actions.reshape(-1) if layout.discrete else actions.reshape(len(actions), -1)
        return agent.encode(units.action_to_agent(layout, tf.constant(flat))).numpy()

    first = dataset.observations[dataset.observation_starts[starts]]
    with console.Progress("drawing actions", len(candidates), "candidates") as progress:
        for index, candidate in enumerate(candidates):
            for table, rows, offset in (
                (everywhere, dataset.observations, 0),
                (at_starts, first, _DRAWS_A_ROW),
            ):
                n_draws = table.shape[2] if candidate.random else 1
                draws = [encoded(candidate.act(rows, offset + draw)) for draw in range(n_draws)]
                table[:, index] = np.stack(draws, axis=1)
            progress.advance(1)
    if problem.values_log:
        at_starts[:, -1] = encoded(dataset.actions[dataset.starts[starts]])[:, None]
    return everywhere, at_starts


def _start_values(
    agent: FQEAgent, dataset: Dataset, starts: np.ndarray, actions: np.ndarray
) -> np.ndarray:
    """[candidates, members]: Q at the first states, averaged with each member's weights."""
    first = units.observation_to_agent(
        agent.problem.task, dataset.observations[dataset.observation_starts[starts]]
    )
    draws = [agent.q(agent.target_critics, first, draw) for draw in actions.transpose(2, 1, 0, 3)]
    weights = agent.problem.episode_weights[:, starts]
    return (np.mean(draws, axis=0) * weights).sum(axis=-1) / weights.sum(axis=-1)


def _logged_values(dataset: Dataset, agent: FQEAgent) -> np.ndarray:
    steps = arrays.spans(np.zeros_like(dataset.lengths), dataset.lengths)
    returns = np.add.reduceat(dataset.rewards * agent.settings.discount**steps, dataset.starts)
    return agent.problem.episode_weights @ returns / dataset.n_episodes


def _fitting_warnings(agent: FQEAgent, value: float, earlier: float, outside: float) -> list[str]:
    warnings = []
    if outside > 0.01 or agent.is_outside(value):
        warnings.append("diverging: the critic's targets left the range that the rewards allow")
    if abs(value - earlier) > 0.02 * max(abs(value), agent.reward_size):
        warnings.append(
            "unsettled: the estimate was still moving at the end; raise FQE.train_steps"
        )
    return warnings

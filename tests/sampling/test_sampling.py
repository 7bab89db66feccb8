import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import tf_offrl as rl
from tests.support import KEY, close, f32, plain_task
from tf_offrl.core.agent import Policy
from tf_offrl.core.batches import Priorities, TransitionRequest, WindowRequest
from tf_offrl.core.history import History
from tf_offrl.core.task import Task
from tf_offrl.data.statistics import describe_task
from tf_offrl.sampling.priorities import PriorityTree
from tf_offrl.sampling.replay import ReplayBuffer
from tf_offrl.sampling.store import Store
from tf_offrl.sampling.transitions import TransitionSampler
from tf_offrl.sampling.windows import WindowSampler


def store_of(rewards, terminals, timeouts=None):
    """Observations count up from 1."""
    n = len(rewards)
    steps = np.arange(1.0, n + 1)
    dataset = rl.Dataset.from_arrays(
        steps, np.linspace(-1, 1, n), rewards, terminals, timeouts, steps + 1
    )
    return Store.of(dataset, Task(dataset.observation_layout, dataset.action_layout))


@pytest.mark.parametrize(
    ("ended", "bootstrap"), [(1, [0.729, 0, 0, 0]), (0, [0.729, 0.729, 0.81, 0.9])]
)
def test_n_step_returns_stop_at_the_episodes_end(ended, bootstrap):
    store = store_of([1, 2, 3, 4, 99], [0, 0, 0, ended, 0], [0, 0, 0, 1, 0])
    batch = TransitionSampler(store, TransitionRequest(4, 0.9, n_step=3)).gather(tf.range(4))
    close(batch.reward, [5.23, 7.94, 6.6, 4])
    close(batch.bootstrap, bootstrap)
    close(batch.next_observation[:, 0], [4, 5, 5, 5])


def test_next_actions_never_come_from_the_next_episode():
    store = store_of([0] * 5, [0, 1, 0, 0, 0], [0, 0, 0, 1, 0])
    batch = TransitionSampler(store, TransitionRequest(4, next_action=True)).gather(tf.range(4))
    close(batch.next_action[:, 0], [-0.5, -0.5, 0.5, 0.5])
    close(batch.next_action_weight, [1, 1, 1, 0])
    weights = TransitionSampler(store, TransitionRequest(99, next_action=True)).sample(KEY, 0)[0]
    close(np.mean(weights.next_action_weight), 1)


def test_training_and_acting_stack_frames_alike():
    store = store_of([0] * 6, [0, 1, 0, 0, 0, 0])
    batch = TransitionSampler(store, TransitionRequest(4), history=History(3)).gather(
        tf.range(2, 6)
    )
    expected = [[3, 3, 3], [3, 3, 4], [3, 4, 5], [4, 5, 6]]
    close(batch.observation, expected)
    close(batch.next_observation[:-1], expected[1:])
    policy = History(3).remembering(Policy.stateless(lambda seen, key: seen), store.task)
    state = policy.initial_state(1)
    for stack in expected:
        seen, state = policy.act(f32([stack[-1:]]), state, KEY)
        close(seen, [stack])


@pytest.mark.parametrize(("padding", "n_windows"), [(False, 2), (True, 5)])
def test_windows_and_their_returns(padding, n_windows):
    sampler = WindowSampler(
        store_of([1] * 5, [0, 0, 0, 0, 1]), WindowRequest(1, 4, 0.99, -100, padding)
    )
    windows = sampler.gather(tf.range(sampler.n_windows))
    close(windows.return_to_go, [-91.158606, -93.089501, -95.0399, -97.01, -99][:n_windows])
    close(windows.observations[-1, :, 0], [5, 0, 0, 0] if padding else [2, 3, 4, 5])


def test_episodes_that_continue_each_other_can_be_joined():
    store = store_of([1] * 6, None, [0, 0, 1, 0, 0, 1])
    assert WindowSampler(store, WindowRequest(1, 3)).n_windows == 2
    joined = WindowSampler(store, WindowRequest(1, 3, join_episodes=True))
    close(
        joined.gather(tf.range(joined.n_windows)).observations[:, :, 0],
        [[1, 2, 3], [2, 3, 4], [3, 4, 5], [4, 5, 6]],
    )


def test_prioritised_draws_and_weights():
    request = TransitionRequest(100_000, priorities=Priorities(0.6, 0.4, 100))
    sampler = TransitionSampler(store_of([0] * 4, None), request, PriorityTree(4, 4))
    sampler.reprioritize(tf.range(4), f32([1, 2, 3, 4]), 0)
    for step, weights in ((0, [1, 0.846745, 0.768229, 0.716978]), (500, np.arange(1, 5) ** -0.6)):
        batch, rows = sampler.sample(KEY, step)
        close(np.bincount(rows) / 100_000, [0.148230, 0.224674, 0.286555, 0.340542], 0.004)
        close(batch.replay_weight, np.take(weights, rows))


def test_a_deep_tree_draws_in_proportion_and_never_an_empty_row():
    tree = PriorityTree(5000, 0)
    tree.set(tf.constant([3, 4, 700, 4999]), f32([1, 9, 3, 4]))
    tree.set(tf.constant([4]), f32([0]))
    rows, relative = tree.draw(KEY, 40_000)
    assert np.unique(rows).tolist() == [3, 700, 4999] and np.unique(relative).tolist() == [1, 3, 4]
    close(np.bincount(rows)[[3, 700, 4999]] / 40_000, [1 / 8, 3 / 8, 4 / 8], 0.006)


@given(st.lists(st.integers(1, 30), min_size=8, max_size=20))
@settings(max_examples=4)
def test_a_full_replay_buffer_holds_only_its_newest_true_transitions(lengths):
    task, count = dataclasses.replace(plain_task(), online=True), 0
    buffer = ReplayBuffer(task, 20, prioritized=True)
    for episode, length in enumerate(lengths):
        for age in range(length):
            state = np.float32([1000 * episode + age])
            buffer.add(state, np.zeros(1), count, state + 1, age=age, terminated=False)
            count += 1
    restored = ReplayBuffer(task, 20)
    restored.restore(buffer.snapshot())
    for store, priorities in ((buffer, Priorities(1, 1, 1)), (restored, None)):
        request = TransitionRequest(500, 0.0, n_step=3, priorities=priorities)
        batch, _ = TransitionSampler(store, request, store.tree).sample(KEY, 0)
        assert set(batch.reward.numpy()) == set(range(max(0, count - 20), count))
        assert set((batch.next_observation - batch.observation).numpy().ravel()) <= {1, 2, 3}


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        ({"reward_tune": "return_range"}, [250, 750, 0, 0]),
        ({"reward_tune": "standardize"}, [0, 2 / 1.5**0.5, -1 / 1.5**0.5, -1 / 1.5**0.5]),
        ({"reward_tune": "minus_one"}, [0, 2, -1, -1]),
        ({"reward_tune": "none", "reward_shift": 0.5, "reward_scale": 4}, [2, 10, -2, -2]),
        ({"reward_tune": "mean_abs", "reward_scale": 2}, [2, 6, 0, 0]),
        ({"reward_tune": "clip"}, [1, 1, 0, 0]),
    ],
)
def test_reward_tuning_and_standardised_observations(chosen, expected):
    dataset = store_of([1, 3, 0, 0], [0, 1, 0, 1]).dataset
    task = describe_task(dataset, rl.BC(normalize_observations=True, **chosen))
    batch = TransitionSampler(Store.of(dataset, task), TransitionRequest(4)).gather(tf.range(4))
    close(batch.reward, expected)
    close(batch.observation[:, 0], (np.arange(1, 5) - 2.5) / 1.25**0.5)

"""The ensemble of learned dynamics."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tf_offrl
from tests.support import KEY, close, f32, set_up
from tf_offrl import Dataset
from tf_offrl.core.devices import compiled
from tf_offrl.core.updates.optimize import minimize
from tf_offrl.core.updates.optimizers import Optimizer
from tf_offrl.networks.dynamics import Dynamics
from tf_offrl.ops import dynamics


def test_known_answers():
    bounded = dynamics.bounded_log_variance(f32([0, -20, 20]), -10.0, 0.5)
    close(bounded, [-0.474004, -9.999955, 0.500028])
    # (0.01 e^2 - 2 + 0.04) / 2
    close(tf.reduce_mean(dynamics.gaussian_misfit(f32([0.1, -0.2]), f32([-2, 0]))), -0.943055)
    with tf.GradientTape() as tape:
        tape.watch(inputs := [f32([0.1]), f32([-2])])
        weighted = dynamics.spread_weighted_misfit(*inputs)
    close(tape.gradient(weighted, inputs), [[0.2 * np.e], [(1 - 0.01 * np.e**2) / np.e]])
    close(dynamics.largest_noise(f32([[[0.3, 0.4]], [[0.1, 0.1]]])), [0.5])
    # The means of the three that count are 2, 4 and 6.
    values = f32([[[1, 3]], [[3, 5]], [[90, 90]], [[5, 7]]])
    close(dynamics.value_disagreement(values, f32([1, 1, 0, 1])), [2])


def walks(with_last_observation):
    """A counter that moves by -1 or 2 and ends above 5, beside a constant. Reward is its value."""
    rng, rows, x = np.random.default_rng(0), [], 0
    for action in rng.integers(0, 2, 600):
        rows.append((x, action, following := x + 3 * action - 1))
        x = 0 if abs(following) > 5 else following
    x, actions, following = np.array(rows).T
    seen, after = (np.column_stack([v, np.full(600, 7)]).astype("f4") for v in (x, following))
    after[(following > 5) & ~with_last_observation] = seen[(following > 5) & ~with_last_observation]
    return Dataset.from_arrays(
        seen,
        actions,
        x,
        following > 5,
        following < -5,
        next_observations=after,
        action_space=spaces.Discrete(2),
    )


@pytest.mark.slow
@pytest.mark.learning
@pytest.mark.parametrize("with_last_observation", [np.True_, np.False_])
def test_it_learns_a_plant_and_its_endings(with_last_observation):
    settings = tf_offrl.BC(
        frame_stack=2, stack_actions=True, normalize_observations=False, reward_tune="none"
    )
    setup = set_up(settings, walks(with_last_observation))
    history, (batch,) = setup.agent.run_options.history, setup.learner._in_order()
    model = Dynamics(history.seen_task(setup.task), np.random.default_rng(0), 2, (32,), history)
    model.scan_data(lambda: iter([batch]))
    assert model.sees_outcome.numpy() == with_last_observation
    optimizer = Optimizer("adam", model, 0.02, decay_steps=500)
    update = compiled(lambda: minimize(optimizer, lambda: model.loss(batch))["dynamics_loss"])
    for _ in range(500):
        update()
    # Each row is the observation before, the present one, and the action between them.
    seen = f32([[2, 7, 1, 7, 1, 0], [3, 7, 5, 7, 0, 1], [3, 7, 5, 7, 0, 1]])
    step = model.step(seen, tf.constant([1, 0, 1]), tf.constant([0, 1, 0]), KEY)
    close(step.next_observation[:2], [[1, 7, 3, 7, 0, 1], [5, 7, 4, 7, 1, 0]], 0.1)
    close(step.reward, [1, 5, 5], 0.1)
    close(step.ending, [0, 0, 1], 0.1)
    assert not step.clipped.numpy()[:2].any()

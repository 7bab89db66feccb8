import numpy as np
import pytest
import tensorflow as tf

from tests.support import close
from tf_offrl.core.history import History
from tf_offrl.core.layouts import ActionLayout, ObservationLayout, Part
from tf_offrl.core.task import Normalization, Task
from tf_offrl.twin import exogenous
from tf_offrl.twin.bounds import Bounds
from tf_offrl.twin.twin import Quantity, Steps, Twin, paired_ending

RNG = np.random.default_rng
LAYOUT = ObservationLayout((Part((), (1,)),), names=("x",))
TASK = Task(LAYOUT, ActionLayout((1,), (-1.0,), (1.0,), names=("a",)))
# x' = 0.5 x + a + w, with no action, from 0, and w = (1, -1, 2). The reward is x'.
LOG = np.array([[0, 0, 1, 1, 0], [1, 0, -0.5, -0.5, 0], [-0.5, 0, 1.75, 1.75, 0]], "f4")


def twin_with(action_slope, formula="next.x"):
    rng = RNG(0)
    twin = Twin(TASK, History(), [Quantity(formula)], 1, (4,), rng, may_end=False)
    x, a = rng.uniform(-9, 9, (2, 200, 1)).astype("f4")
    following = 0.5 * x + action_slope * a
    twin.prepare(Steps(*map(tf.constant, (x, a, following, following, 0 * x))), np.ones((200, 1)))
    return twin


def replayed(twin, action):
    stack, rewards = tf.zeros((1, 1, 1)), []
    for row in LOG:
        residuals = twin.explain(Steps(*tf.split(row[None, None], 5, axis=-1)))
        taken = tf.fill((1, 1, 1), action)
        following = twin.move(stack, taken, residuals.noise, residuals.following)
        rewards.append(
            float((twin.quantities(stack, taken, following) + residuals.values)[0, 0, 0])
        )
        stack = following
    return np.array(rewards)


@pytest.mark.parametrize("formula", ["next.x", None])
def test_the_logged_actions_reproduce_the_log_whatever_the_weights(formula):
    twin = twin_with(3.0, formula)
    for variable in twin.trainable_variables:
        variable.assign(RNG(1).normal(size=variable.shape))
    twin.dynamics.scale.assign([1.0])
    close(replayed(twin, 0.0), LOG[:, 3])


@pytest.mark.parametrize(("action_slope", "gain"), [(1, 4.25), (2, 8.5)])
def test_another_policy_meets_the_same_noise(action_slope, gain):
    rewards = replayed(twin_with(action_slope), 1.0)
    assert rewards.sum() - LOG[:, 3].sum() == pytest.approx(gain, abs=1e-3)
    assert action_slope == 2 or np.allclose(rewards, [2, 1, 3.5], atol=1e-3)


def test_an_ending_is_replayed_with_the_logged_luck():
    replayed, logged, ended = tf.constant(
        [[0.2, 0.2, 0.1, 0.6], [0.2, 0.2, 0.4, 0.2], [0, 1, 1, 0]]
    )
    np.testing.assert_allclose(paired_ending(replayed, logged, ended), [0, 1, 0.25, 0.5], atol=1e-4)


def test_the_weather_is_not_moved_although_the_room_foretells_it():
    rng, rows, room, wear, weather = RNG(0), [], 0.0, 0.0, 0.0
    for _ in range(4000):
        # The room feels the weather one step before its sensor does.
        coming, valve = 0.9 * weather + rng.normal(), -0.5 * room + 0.5 * rng.normal()
        rows.append([room, wear, weather, valve])
        wear += 0.01 * room + 0.001 * rng.normal()
        room, weather = 0.8 * room + valve + 0.1 * coming, coming
    frames, actions = np.split(np.array(rows), [3], axis=1)
    moved = exogenous.moved_columns(frames[:-1, None], actions[:-1, None], frames[1:])
    assert moved.tolist() == [True, True, False]


def test_a_replay_keeps_to_floors_and_circles_but_may_pass_a_mere_record():
    rng, bounds = RNG(0), Bounds(4, Normalization())
    angle, level = rng.uniform(0, 7, 5000), rng.normal(size=5000)
    frames = np.column_stack([np.cos(angle), np.sin(angle), level.clip(0), (3 * level).round()])
    bounds.measure(frames.astype("f4"))
    record = frames[:, 3].max() + 2
    close(
        bounds.confine(tf.constant([[0.54, 0.72, -1, record]], "float32")), [[0.6, 0.8, 0, record]]
    )

"""Actions that hold both amounts and choices."""

import numpy as np
import pytest
import tensorflow as tf

import tf_offrl
from tests.support import close, f32
from tf_offrl.core import units
from tf_offrl.core.layouts import ActionLayout
from tf_offrl.core.mixed_scores import score_nearest

# An amount, a switch, a choice of three uneven numbers, and a whole amount.
MIXED = ActionLayout(
    (4,),
    low=(10.0, 0.0, 0.1, 0.0),
    high=(30.0, 1.0, 0.9, 10.0),
    levels=((), (0.0, 1.0), (0.1, 0.3, 0.9), ()),
    whole=(False, False, False, True),
)


def test_a_choice_comes_out_as_exactly_a_logged_number():
    chosen = tf.constant([[0.25, -0.01, -0.4, 0.13], [2.0, 0.01, 0.2, -3.0], [0.0, 5.0, -0.6, 1.0]])
    expected = np.float32([[22.5, 0, 0.3, 6], [30, 1, 0.9, 0], [20, 1, 0.1, 10]])
    np.testing.assert_array_equal(units.action_to_user(MIXED, chosen), expected)


def test_snapping_gives_what_the_log_would_hold_and_passes_the_gradient():
    chosen = tf.constant(np.random.default_rng(0).uniform(-1, 1, (5, 7, 4)), tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(chosen)
        snapped = units.snap(MIXED, chosen)
    logged = units.action_to_agent(MIXED, units.action_to_user(MIXED, chosen))
    np.testing.assert_allclose(tf.reshape(snapped, (-1, 4)), logged, atol=1e-6)
    np.testing.assert_array_equal(np.unique(snapped[..., 1]), [-0.5, 0.5])
    np.testing.assert_array_equal(tape.gradient(snapped, chosen), np.ones((5, 7, 4)))
    assert units.snap(ActionLayout((4,), (0.0,) * 4, (1.0,) * 4), chosen) is chosen


@pytest.mark.parametrize("n_in_a_row", [1, 2])
def test_the_slope_along_a_choice_comes_from_the_scores_of_its_levels(n_in_a_row):
    def score(action):
        cubes = tf.reduce_sum(action**3, axis=-1)
        return tf.stack([cubes, 2 * cubes])

    chosen = f32(np.tile([[0.2, -0.9, -0.5, 0.13], [0.2, 0.1, 0.9, 0.13]], n_in_a_row))
    with tf.GradientTape() as tape:
        tape.watch(chosen)
        scores = score_nearest(MIXED, score, chosen)
    # In the agent's units, the switch is at ±1/2 and the choice at -2/3, -1/3 and 2/3.
    close(scores[0, 1], n_in_a_row * (0.008 + 1 / 8 + 8 / 27 + 0.008))
    slopes = np.array([[0.12, 1 / 4, 7 / 9, 0.12], [0.12, 1 / 4, 1 / 3, 0.12]])
    close(tape.gradient(scores, chosen), 3 * np.tile(slopes, n_in_a_row))


def test_the_slope_leads_past_a_poor_choice_to_a_better_one():
    def score(action):  # 2, 0 and 1 at the three levels.
        return tf.gather([2.0, 0, 0, 0, 1], tf.cast(tf.round(3 * action[..., 2] + 2), "int32"))[
            None
        ]

    chosen = f32([[[0, 0, at, 0] for at in (-0.9, -0.4, 0.9)]])
    with tf.GradientTape() as tape:
        tape.watch(chosen)
        scores = score_nearest(MIXED, score, chosen)
    close(scores, [[[2, 0, 1]]])
    close(tape.gradient(scores, chosen)[..., 2], [[-0.75] * 3])


@pytest.mark.slow
@pytest.mark.parametrize("kind", [tf_offrl.IQL, tf_offrl.ReBRAC])
def test_an_agent_learns_each_choice_and_the_amount_beside_them(kind):
    rng, n = np.random.default_rng(0), 4000
    need, flow = rng.uniform(-1, 1, n), rng.uniform(-1, 1, n)
    pump, mode = rng.random(n) < 0.3, rng.choice(["cool", "heat", "off"], n)
    best_mode = np.where(need > 0.33, "heat", np.where(need < -0.33, "cool", "off"))
    reward = pump * need + (mode == best_mode) - (flow - need / 2) ** 2
    table = {"need": need, "flow": flow, "pump": 1 * pump, "mode": mode, "reward": reward}
    columns = tf_offrl.TableColumns(
        observation=["need"], action=["flow", "pump", "mode"], one_step=True
    )
    rates = {"actor_learning_rate": 2e-3, "critic_learning_rate": 2e-3, "update_rate": 0.05}
    small = {"actor_layers": (32, 32), "critic_layers": (32, 32), "batch_size": 128, **rates}
    small |= {"value_layers": (16,)} if kind is tf_offrl.IQL else {"beta_actor": 0.1}
    policy = tf_offrl.train(kind(train_steps=3000, **small), table, "run", columns=columns).policy()
    chosen = policy.by_column(policy(np.array([[-0.8], [0.8]])))
    assert (chosen["pump"], chosen["mode"]) == ([0, 1], ["cool", "heat"])
    assert chosen["flow"][0] < -0.1 < 0.1 < chosen["flow"][1]
    assert policy.by_column(policy([0.0]))["mode"] == "off"

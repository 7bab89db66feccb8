"""Actions that hold both amounts and choices."""

import numpy as np
import tensorflow as tf

from tf_offrl.core import units
from tf_offrl.core.layouts import ActionLayout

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

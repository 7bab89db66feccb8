import numpy as np
import pytest
import tensorflow as tf

from tests.support import close
from tf_offrl.core import formula_tensors, formulas
from tf_offrl.core.features import Encoding, Feature
from tf_offrl.core.layouts import ActionLayout, ObservationLayout, Part

ENCODING = Encoding(
    (Feature("Tank (C)"), Feature("mode", (), ("day", "night")), Feature("v", (2,)))
)
SEEN = ObservationLayout((Part((), (5,)),), names=ENCODING.names, encoding=ENCODING)
TAKEN = ActionLayout((1,), (0.0,), (9.0,), names=("valve",))
FRAMES = {
    0: np.array([[79, 1, 0, 1, -2], [80, 0, 1, 3, 4], [82, 0, 1, 0, 0.5]], "f4"),
    1: np.array([[80, 0, 1, 0, 0], [83, 0, 1, 0, 0], [70, 1, 0, 0, 0]], "f4"),
}
VALVE = np.array([[0], [2.5], [7]], "f4")


def lookup(name, offset):
    rows = FRAMES[offset]
    mode = np.array(["day", "night"], object)[rows[:, 1:3].argmax(axis=1)]
    return {"Tank (C)": rows[:, 0], "mode": mode, "v": rows[:, 3:], "valve": VALVE[:, 0]}[name]


def on_tensors(text, valve=VALVE, **options):
    frames = {offset: tf.constant(rows) for offset, rows in FRAMES.items()}
    taken = {0: tf.convert_to_tensor(valve)}
    return formula_tensors.on_tensors(text, SEEN, TAKEN, frames, taken, **options)


@pytest.mark.parametrize(
    "text",
    [
        "-abs(next.`Tank (C)` - 80) ** 2 - 0.1 * valve + v[1] % 3 + valve // 2",
        "where(mode == 'night', log10(valve), 1) + (mode != next.mode) + round(valve + 0.1)",
        "(79 < `Tank (C)` <= 82) + (not valve or v[0] == 3) + clip(valve, 1, 3) + max(1, v[0], 2)",
        "3",
    ],
)
def test_tensors_give_what_the_table_does(text):
    close(on_tensors(text), formulas.evaluate(text, lookup) + np.zeros(3))


@pytest.mark.parametrize(
    "text",
    [
        "`Tank (C)` > 80",
        "`Tank (C)` >= 80",
        "not `Tank (C)` > 80",
        "mode == 'night' and valve < 3",
        "valve",
        "(v[0] > 2) | (79.5 < next.`Tank (C)` < 81)",
    ],
)
def test_a_margin_is_positive_exactly_where_its_condition_holds(text):
    margins = formulas.evaluate(text, lookup, as_margin=True)
    assert ((margins > 0) == (formulas.evaluate(text, lookup) != 0)).all()
    assert ((on_tensors(text, as_margin=True).numpy() > 0) == (margins > 0)).all()


def test_a_margin_is_a_distance_and_a_threshold_has_a_gradient():
    close(formulas.evaluate("`Tank (C)` > 80.5", lookup, as_margin=True), [-1.5, -0.5, 1.5])
    valve = tf.constant(VALVE)
    with tf.GradientTape() as tape:
        tape.watch(valve)
        paid = on_tensors("where(valve > 3, 5, 1)", valve)
    assert (tape.gradient(paid, valve).numpy() > 0).all()


def test_only_observations_and_actions_at_known_times_can_be_read():
    texts = ["valve * next.`tank (c)`", "price * valve", "next.valve", "prev.v[0]"]
    found = [formula_tensors.is_readable(text, SEEN, TAKEN, ((0, 1), (0,))) for text in texts]
    assert found == [True, False, False, False]

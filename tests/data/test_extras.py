import numpy as np
import pytest

from tf_offrl import Dataset, InputError

MASK = np.array([[1, 0, 1, 0], [0, 1, 1, 0], [1, 1, 0, 0], [0, 0, 1, 1], [1, 0, 0, 1]], bool)
LOG = {
    "observations": np.arange(5.0),
    "actions": [0, 1, 1, 2, 0],
    "rewards": np.ones(5),
    "terminals": [0, 1, 0, 0, 0],
    "action_mask": MASK,
    "propensity": [0.1, 0.2, 0.3, 0.4, 0.5],
}


def test_masks_and_propensities_follow_their_steps():
    dataset = Dataset.from_arrays(**LOG)
    assert dataset.action_layout.values == (0, 1, 2, 3)  # The mask knows of an unused choice.
    np.testing.assert_equal(dataset.extras["action_mask"], MASK[:4])
    np.testing.assert_equal(dataset.extras["next_action_mask"], [MASK[1], [True] * 4, *MASK[3:]])
    np.testing.assert_equal(dataset.select([1]).extras["propensity"], np.float32([0.3, 0.4]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"actions": [0, 1, 1, 0, 0]}, "row 3: the action 0 was taken, but its own action mask"),
        ({"action_mask": [*MASK[:4], [0] * 4]}, "row 3: the action mask that follows allows noth"),
        ({"action_mask": MASK * 2}, "row 0: an action mask may hold only 0 and 1"),
        ({"actions": np.full(5, 0.5)}, "its actions are amounts"),
        ({"propensity": [1, 1, 0, 1, 1]}, "row 2: the propensity 0 is not"),
        ({"propensity": [1, 1.5, 1, 1, 1]}, "row 1: the propensity 1.5 is not"),
    ],
)
def test_impossible_masks_and_propensities_are_placed(change, message):
    with pytest.raises(InputError, match=message):
        Dataset.from_arrays(**LOG | change)


def test_a_log_may_have_no_reward():
    dataset = Dataset.from_arrays(LOG["observations"], LOG["actions"])
    assert not dataset.has_rewards and not dataset.rewards.any() and not dataset.extras

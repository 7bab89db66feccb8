"""Logs that make a policy look better when it is not."""

import numpy as np
import pytest

import tf_offrl as rl
from benchmarks.testbed import misleading
from tf_offrl.core.history import History
from tf_offrl.evaluation.off_policy import periods
from tf_offrl.evaluation.off_policy.eval_set import EvalSet

RNG = np.random.default_rng


@pytest.mark.learning
def test_a_price_beyond_the_log_is_not_valued_as_the_highest_logged():
    for row in misleading.beyond_the_prices(RNG(0)):
        assert row["set_aside"] and "lie beyond the log's" in row["warnings"][0]
        assert row["verdict"] == "cannot_tell"


def test_a_judged_log_is_not_clipped_to_a_runs_bounds():
    log = rl.load_dataset({"obs": [1, 2, 3], "action": [0.5, 30.5, 9]}, action_high=10)
    eval_set = EvalSet(log, History(), 2, seed=0)
    layout = eval_set.task.actions
    assert (layout.centre + layout.half_width * eval_set.actions).ravel().tolist() == [0.5, 30.5]


@pytest.mark.learning
def test_logged_probabilities_undo_a_hidden_cause_and_need_no_assumption():
    (row,) = misleading.hidden_cause(RNG(0))
    assert row["verdict"] == "worse" and row["gain_low"] < -0.25 < row["gain_high"]
    assert not row["assumptions"]


@pytest.mark.learning
def test_decisions_that_the_log_lacks_are_charged_for():
    (row,) = misleading.rare_action(RNG(0))
    assert (
        row["gain"] > 0 > row["gain_low"] and "no evidence: the log lacks 1" in row["warnings"][0]
    )


@pytest.mark.parametrize("kind", ["judged in reverse", "saved twice", "12 spells of episodes"])
@pytest.mark.slow
def test_no_gain_is_found(kind):
    assert all(row["verdict"] != "better" for row in misleading.KINDS[kind][0](RNG(0)))


@pytest.mark.learning
def test_good_weeks_are_not_credited_to_their_actions():
    best = misleading.spells(RNG(1))[0]
    assert best["gain"] > 0.2 and best["gain_low"] < 0
    assert best["assumptions"] == ["if nothing unlogged swayed the actions"]


def test_only_the_covariance_between_spells_is_put_down_to_time():
    rng, n = RNG(0), 4000
    log = rl.Dataset.from_arrays(*np.zeros((3, n)), np.ones(n))
    level, shared = np.repeat(rng.permutation([-1.0, 1.0] * 5), n // 10), rng.normal(size=n)
    assert abs(periods.covariance(log, shared, shared + rng.normal(size=n))) < 0.02
    assert periods.covariance(log, shared + level, shared + level) == pytest.approx(1, abs=0.1)

"""Each estimator on tasks whose values are known, through `tf_offrl.estimate`."""

import dataclasses

import numpy as np
import pytest

import tf_offrl as rl
from tests.support import close
from tf_offrl.evaluation.off_policy.objective import Objective

SMALL = {"critic_layers": (32,), "n_members": 2, "train_steps": 2500, "critic_learning_rate": 5e-3}


def in_given_order(rows):
    return sorted(rows, key=lambda row: row["candidate"])


def kinds(row):
    return [warning.partition(":")[0] for warning in row["warnings"]]


def episodes(lengths, terminates, rng=None):
    n, rng = sum(lengths), rng or np.random.default_rng(0)
    ends = np.isin(np.arange(n), np.cumsum(lengths) - 1)
    states, following = rng.normal(size=(2, n))
    following[:-1][~ends[:-1]] = states[1:][~ends[:-1]]
    flags = (ends, None) if terminates else (None, ends)
    return rl.Dataset.from_arrays(states, states, states, *flags, following)


@pytest.mark.parametrize(
    ("lengths", "terminates", "settings", "expected"),
    [
        ([1] * 20, True, {}, ("return", 1, 0)),
        (range(5, 30), True, {}, ("return", 29, 1)),
        ([100] * 20, False, {}, ("return", 100, 0.99)),
        ([8] * 20, False, {}, ("return", 8, 1)),
        ([3000], False, {}, ("per_step", 200, 0.99)),
        ([100] * 20, False, {"discount": 0.5}, ("discounted", 10, 0.5)),
    ],
)
def test_the_objective_fits_the_episodes(lengths, terminates, settings, expected):
    found = Objective.fitting(episodes(lengths, terminates), rl.FQE(**settings))
    assert (found.kind, found.horizon, found.critic_discount) == expected


@pytest.mark.learning
def test_two_states():
    # (A, 0) pays 1 and stays. (A, 1) leads to B. (B, 0) pays 2 and returns. (B, 1) pays 5 and ends.
    states, actions, following = np.tile([[0.0, 0, 1, 0, 1], [0, 1, 0, 1, 1], [0, 1, 0, 1, 0]], 300)
    rewards, terminals = np.tile([[1, 0, 2, 0, 5], [0, 0, 0, 0, 1]], 300)
    dataset = rl.Dataset.from_arrays(
        states, actions.astype(int), rewards, terminals, None, following
    )
    rng = np.random.default_rng(0)
    rules = [lambda s: 0, lambda s: 1, lambda s: 1 - s, lambda s: rng.integers(0, 2, len(s))]
    judging = rl.Judging(estimators="fqe", frame_stack=1, effort=0.1)
    rows = in_given_order(
        rl.estimate(rules, dataset, fqe=rl.FQE(discount=0.9, **SMALL), judging=judging)
    )
    found = [row["estimate"] for row in rows]
    np.testing.assert_allclose(found, [10, 4.5, 9.473684, 5.971223], rtol=0.03)
    assert [row["verdict"] for row in rows[:2]] == ["better", "worse"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "value"), [("truncated", 100), ("terminated", 63.396766), ("horizon", 63.396766)]
)
def test_episode_ends(ending, value):
    step, counts = np.tile(np.arange(100.0), 5), ending == "terminated"
    columns = step * counts, np.zeros(500, int), np.ones(500)
    dataset = rl.Dataset.from_arrays(
        *columns, (step == 99) & counts, step == 99, (step + 1) * counts
    )
    horizon = 100 if ending == "horizon" else None
    fqe = rl.FQE(**SMALL | {"train_steps": 6000}, update_rate=0.2, discount=0.99, horizon=horizon)
    (row,) = rl.estimate(
        lambda s: 0, dataset, fqe=fqe, judging=rl.Judging(estimators=("fqe", "model"))
    )
    found = [row["logging_policy"], *(each["estimate"] for each in row["estimators"].values())]
    np.testing.assert_allclose(found, value, rtol=0.04)


@pytest.mark.slow
def test_a_plant_that_never_stops_is_valued_per_step():
    rng, levels = np.random.default_rng(0), [0.0]
    flows = rng.uniform(-1, 1, 4000)
    for flow in flows:
        levels.append(0.8 * levels[-1] + 0.2 * flow)
    table = {"level": levels[:-1], "flow": flows, "reward": levels[1:]}
    dataset = rl.load_dataset(table, columns=rl.TableColumns(observation="level", action="flow"))
    rules = [lambda rows: {"flow": 0.3}, lambda rows: -0.2 + 0 * rows["level"], lambda rows: np.nan]
    judging = rl.Judging(effort=0.4, model_layers=(32, 32), estimators=("fqe", "model"))
    rows = rl.estimate(
        rules, dataset, fqe=rl.FQE(critic_layers=(32,), update_rate=0.4), judging=judging
    )
    assert [(row["candidate"], row["verdict"]) for row in rows] == [(0, "better"), (1, "worse")]
    for row, level in zip(rows, (0.3, -0.2), strict=True):
        assert row["low"] < level < row["high"] and list(row["estimators"]) == ["model", "fqe"]
        assert all(abs(each["estimate"] - level) < 0.06 for each in row["estimators"].values())


@pytest.mark.learning
def test_one_step_decisions_with_labels_masks_and_propensities():
    rng, n = np.random.default_rng(0), 3000
    age = rng.uniform(-1, 1, n)
    offer = np.where(rng.random(n) < 0.7, "tea", "cake")
    offer[:2] = "soup"
    table = {"age": age, "action": offer, "reward": 1.0 * ((offer == "cake") == (age > 0))}
    table["propensity"] = np.where(offer == "tea", 0.7, 0.3)
    dataset = rl.load_dataset(table, columns=rl.TableColumns(observation="age", one_step=True))
    allowed = np.ones((n, 3), bool)
    extras = dataset.extras | {"action_mask": allowed, "next_action_mask": allowed}

    def fitting(rows, action_mask):
        assert action_mask.all()
        return np.where(rows["age"] > 0, "cake", "tea")

    rows = rl.estimate(
        [fitting, lambda rows: "tea", lambda rows: "soup"],
        dataset := dataclasses.replace(dataset, extras=extras),
        judging=rl.Judging(return_range=(0, 1)),
    )
    best, usual, unknown = in_given_order(rows)
    assert [row["verdict"] for row in (best, usual)] == ["better", "cannot_tell"]
    assert best["gain_low"] < 0.5 < best["gain_high"] < 0.6 and best["policy"] == "fitting"
    figures = best["estimators"]["weighted"]
    assert 0.6 < figures["lower_bounds"]["bernstein"] < 1 and figures["propensities"] == "logged"
    close(figures["wis"], 1)
    assert kinds(unknown)[:2] == ["unsupported", "few matches"] and rows[-1] == unknown


def test_an_unsupported_rule_is_set_aside_however_well_it_seems_to_do():
    rng = np.random.default_rng(0)
    states = rng.uniform(-1, 1, 600)
    actions = states + rng.normal(0, 0.05, 600)
    dataset = rl.Dataset.from_arrays(states, actions, actions - states, np.ones(600))
    faithful, bold = rl.estimate([lambda s: s + 0.6, lambda s: s], dataset)
    assert faithful["candidate"] == 1 and not faithful["set_aside"]
    assert bold["set_aside"] and kinds(bold)[0] == "unsupported" and bold["verdict"] != "better"


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda row: row[0], r"must give actions of shape \(512, 1\)"),
        (lambda rows: {"valve": 1}, "must give the actions"),
        (3, "A candidate must be a run"),
    ],
)
def test_a_rule_that_does_not_fit_is_refused(rule, message):
    with pytest.raises(rl.InputError, match=message):
        rl.estimate(rule, episodes([1] * 20, True), judging=rl.Judging(estimators="fqe"))


@pytest.mark.slow
@pytest.mark.parametrize("index", [1, 3, 6, 9, 14, 17])
def test_a_placebo_is_not_called_better(index):
    from benchmarks.testbed import placebos

    assert all(row["verdict"] != "better" for row in placebos.plain(index, seed=0))

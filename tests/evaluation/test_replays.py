"""The twin as a judge, on plants whose gains are known."""

import numpy as np
import pytest

import tf_offrl as rl

HASTY = rl.Judging(effort=0.2, model_layers=(8,), frame_stack=1, report=["wear"])


def mill(dither, n=3000):
    """A boost pays 1 at once, and costs 2 through wear that fades over 3,000 steps."""
    rng, rows, wear, level = np.random.default_rng(0), [], 0.0, 0.0
    for _ in range(n):
        boost, flow = rng.uniform(-1, 1), -0.5 * level + dither * rng.uniform(-1, 1)
        rows.append((wear, level, boost, flow))
        wear += (boost - wear) / 3000 + 1e-4 * rng.normal()
        level = 0.8 * level + 0.2 * flow + 0.05 * rng.normal()
    table = dict(zip(("wear", "level", "boost", "flow"), np.transpose(rows), strict=True))
    columns = rl.TableColumns(
        observation=("wear", "level"),
        action=("boost", "flow"),
        reward_formula="boost - 2 * wear + 10 * next.level",
    )
    return rl.load_dataset(table, columns=columns)


def rule(boost, lift):
    return lambda rows: {"boost": boost, "flow": lift - 0.5 * rows["level"]}


def kinds(row):
    return [warning.partition(":")[0] for warning in row["warnings"]]


@pytest.mark.learning
def test_a_gain_is_proven_unless_it_is_borrowed_or_breaks_a_limit():
    limits = rl.Limits(never=["next.level > 0.62"], mean={"flow": 0.2})
    rules = [rule(0, 0.15), rule(0.02, 0), rule(0, 0.8)]
    rows = rl.estimate(rules, mill(dither=1), limits=limits, judging=HASTY)
    sound, borrowing, hot = sorted(rows, key=lambda row: row["candidate"])
    # In the long run, the level and the flow are two thirds of the lift.
    assert rows[0] == sound and sound["verdict"] == "better"
    assert sound["gain_low"] < 1 < sound["gain_high"] < 1.5
    never, mean = sound["limits"]
    assert never["verdict"] == mean["verdict"] == "estimated" and mean["low"] < 0.1 < mean["high"]
    assert borrowing["verdict"] != "better" and borrowing["report"][0]["estimate"] > 0
    assert hot["set_aside"] and [each["verdict"] for each in hot["limits"]] == ["broken"] * 2
    assert "beyond the data" in kinds(hot) and hot["gain_low"] < 0 < hot["gain"]


@pytest.mark.slow
def test_what_the_controller_never_varied_gets_no_credit():
    (row,) = rl.estimate(rule(0, 0.03), mill(dither=0), judging=HASTY)
    assert row["verdict"] == "cannot_tell" and kinds(row)[0] == "unsupported"


def test_a_state_drifts_only_while_it_keeps_moving_away():
    from tf_offrl.evaluation.off_policy.replays import _drifts

    time = np.arange(400.0)[:, None, None]
    gaps = np.concatenate([1 - np.exp(-time / tau) for tau in (20, 400)] + [np.sin(time / 9)], -1)
    assert _drifts(-gaps, np.ones((400, 1), bool)).tolist() == [False, True, False]


@pytest.mark.learning
def test_a_budget_is_held_only_by_weights_and_a_rule_on_actions_is_checked_directly():
    rng, n = np.random.default_rng(0), 3000
    age, offer = rng.uniform(0, 1, n), rng.integers(2, size=n)
    table = {"age": age, "action": offer, "reward": offer * age, "propensity": np.full(n, 0.5)}
    table["cost"] = offer * rng.exponential(2, n)
    columns = rl.TableColumns(observation="age", one_step=True)
    limits = rl.Limits(never=["action == 1 and age < 0.2"], mean={"cost": 1.2})
    rules = [lambda rows: 1 * (rows["age"] > 0.6), lambda rows: 1]
    log = rl.load_dataset(write(table), columns=columns)
    frugal, lavish = rl.estimate(rules, log, limits=limits, judging=rl.Judging(effort=0.5))
    assert frugal["candidate"] == 0 and frugal["verdict"] == "better"
    assert [each["verdict"] for each in frugal["limits"]] == ["held", "held"]
    assert frugal["limits"][1]["estimate"] == pytest.approx(0.8, abs=0.1)
    assert lavish["gain_low"] > 0 and lavish["set_aside"] and lavish["verdict"] != "better"
    assert [each["verdict"] for each in lavish["limits"]] == ["broken", "broken"]


def write(table):
    np.savetxt(
        "log.csv",
        np.transpose(list(table.values())),
        "%g",
        ",",
        header=",".join(table),
        comments="",
    )
    return "log.csv"

"""Planning and judging, and the ways in which a trial's log can mislead."""

import dataclasses
import json
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tf_offrl as rl
from tests.support import close
from tests.trials.conftest import SMALL, customers
from tf_offrl.runs.sources import load_data
from tf_offrl.trials import serve
from tf_offrl.workflows.trials.next_round import Round


def visit(trial, n, gain, seed=1, cost=1.0):
    """Any offer but the incumbent's email earns `gain` more. `arm` is for the tests alone."""
    log, rng = customers(n, seed), np.random.default_rng(seed)
    steps = [trial.act(row["customer"], row, "email") for row in log.to_dict("records")]
    log["offer"] = [step.action["offer"] for step in steps]
    log["profit"] = (rng.normal(size=n) + gain * (log.offer != "email")).round(3)
    log["cost"] = (rng.uniform(0.5, 1.5, n) * np.where(log.offer == "email", 1, cost)).round(2)
    return log, np.array([step.arm == "candidate" for step in steps])


def judge(log, **options):
    log.to_csv("live.csv", index=False)
    return rl.judge_trial("trial", "live.csv", **options)


def test_a_gain_is_found_and_may_then_be_exported(shop, cli):
    shutil.copytree(shop / "run", "run")
    result = {"root_dir": ".", "step": 150, "policy": "main", "verdict": "cannot_tell"}
    Path("run/improve.json").write_text(json.dumps({"tf_offrl_improve": 1, "result": result}))
    export = ("export_policy", "--root_dir=run", "--format=onnx", "--output=policy.onnx", "--json")
    planning = ("plan_trial", "--root_dir=run", "--gain=0.5", "--output=trial", "--least_time=0")
    plan = json.loads(cli(*planning, "--explore", "--seed=1", "--json").out)
    assert 150 < plan["planned_units"] < 180 and plan["explore"] == 0.05
    assert "needs a new folder" in cli(*planning, status=2).err
    judging = ("judge_trial", "--trial=trial", "--dataset=live.csv", "--json")
    assert "served no unit" in cli(*judging, status=2).err
    log, _ = visit(serve.Trial("trial"), 200, 0.9)
    assert judge(log[:15])["verdict"] == "go_on" and cli(*export, status=2)
    log.sample(frac=1, random_state=0).to_csv("live.csv", index=False)
    found = json.loads(cli(*judging).out)
    assert (found["verdict"], found["units"]) == ("better", plan["planned_units"])
    assert (
        0 < found["gain_low"] < 0.85 < found["gain_high"] and "rarer than 3" in found["summary"][-1]
    )
    assert [row["verdict"] for row in found["limits"]] == ["held", "held"]
    assert judge(log.drop(columns="customer"))["gain"] == found["gain"]
    assert json.loads(cli(*export).out)["verdict"] == "better"
    assert "not proved" in cli(*export, "--overwrite", "--policy=sample", status=2).err


@pytest.mark.parametrize(
    ("gain", "cost", "verdict"), [(-1, 1, "harm"), (0, 1, "cannot_tell"), (1, 3, "broken")]
)
def test_the_trial_stops_and_nothing_is_exported(shop, fresh, gain, cost, verdict):
    trial = fresh(shop)
    assert judge(visit(trial, 200, gain, cost=cost)[0])["verdict"] == verdict
    assert (visit(trial, 20, 0, seed=2)[0].offer == "email").all()
    with pytest.raises(rl.InputError, match=verdict.replace("_", " ")):
        rl.export_policy("trial/run", "policy")


def test_a_gain_waits_for_its_limits_and_for_the_least_time(shop, fresh):
    found = judge(visit(fresh(shop), 100, 2, cost=1.5)[0])
    assert found["verdict"] == "go_on" and "not yet shown to hold" in " ".join(found["summary"])
    found = judge(visit(fresh(shop, least_time=3600), 250, 2)[0])
    assert (found["verdict"], found["units"]) == ("go_on", 250) and found["gain_low"] > 0
    found = judge(visit(fresh(shop, outcome_range=[-200, 9]), 200, 2)[0])
    assert found["verdict"] == "cannot_tell" and "A rare loss" in " ".join(found["summary"])


@pytest.mark.parametrize("with_ids", [True, False])
def test_dropping_or_blanking_rows_never_makes_a_gain(shop, fresh, with_ids):
    log, arms = visit(fresh(shop), 200, 0.1)
    log = log if with_ids else log.drop(columns="customer")
    for share in (0.05, 0.4):
        ranks = log.profit.groupby(arms).rank(pct=True)
        for lost in (arms & (ranks < share), ~arms & (ranks > 1 - share)):
            for changed in (log[~lost], log.assign(profit=log.profit.mask(lost))):
                found = judge(changed)
                assert found["verdict"] != "better" and (found["gain_low"] or 0) <= 0
    found = judge(log[~arms])
    assert found["verdict"] == "broken" and "Rows are missing" in found["problems"][0]


def test_hidden_disasters_and_rows_lost_by_chance(shop, fresh):
    log, arms = visit(fresh(shop), 200, 2)
    assert judge(log.drop(np.flatnonzero(arms)[10:50:10]))["verdict"] != "better"
    assert Path("trial/STOP").exists()
    lost = [*np.flatnonzero(arms)[:2], *np.flatnonzero(~arms)[:2]]
    found = judge(pd.concat([customers(9, 7).assign(**log.iloc[0, 3:]), log.drop(lost), log[-5:]]))
    assert found["verdict"] == "better" and found["arms"]["candidate"]["lost"] == 2
    assert not Path("trial/STOP").exists()


def test_units_count_in_order_of_starting_when_failures_show_late(shop, fresh):
    log, arms = visit(fresh(shop), 200, 0)
    is_late = arms & (log.profit < 0)
    found = judge(log[~is_late], wait="3d")
    assert (found["verdict"], found["units"]) == ("go_on", is_late.argmax())


def test_a_customers_visits_are_one_unit(shop, fresh):
    trial = fresh(shop)
    found = judge(pd.concat([visit(trial, 30, 0)[0] for _ in range(3)]))
    assert found["units"] == found["enrolled"] == 30


def test_wrong_arms_actions_and_readings_break_the_trial(shop, fresh):
    log, arms = visit(fresh(shop), 200, 1)
    some = log.assign(offer=log.offer.mask(arms & (log.index % 10 == 0), "email"))
    found = judge(some)
    assert found["verdict"] == "better" and 0.03 < found["arms"]["candidate"]["overridden"] < 0.2
    for changed, problem in (
        (log.assign(offer=np.where(arms, "email", "coupon")), "logged actions"),
        (log.assign(basket=log.basket * 1.2), "other readings"),
    ):
        found = judge(changed)
        assert found["verdict"] == "broken" and problem in found["problems"][0]
    with pytest.raises(rl.InputError, match="No row of the log belongs"):
        judge(log.assign(customer="nobody", basket=5))
    with sqlite3.connect("trial/ledger.sqlite") as ledger:
        ledger.execute("UPDATE steps SET readings = replace(readings, 'loyal', 'new')")
    assert "would not have taken" in judge(log)["problems"][0]
    with sqlite3.connect("trial/ledger.sqlite") as ledger:
        ledger.execute("UPDATE units SET arm = 1 - arm WHERE number = 5")
    assert "another arm than their hash" in judge(log)["problems"][0]


def heat(trial, n_blocks, incumbent, heating=0.1):
    rows, room = [], 20.0
    for time in pd.date_range("2026-03-01", periods=12 * n_blocks, freq="10min"):
        row = {"time": time, "room": round(room, 2), "mode": "day"}
        rows.append(row | (step := trial.act(time, row, incumbent)).action | {"arm": step.arm})
        room += 0.3 * (15 + heating * step.action["valve"] - room)
    return pd.DataFrame(rows)


def test_a_plant_is_judged_by_blocks_and_exported_with_its_trim(room, fresh):
    log = heat(fresh(room), 30, 25)
    found = judge(log.round({"valve": 1}))
    assert (found["verdict"], found["units"]) == ("better", 20)
    assert found["gain_low"] < 1.6 < found["gain_high"] and not found["arms"]["candidate"]["lost"]
    with pytest.raises(rl.InputError, match="only within --trim"):
        rl.export_policy("trial/run", "policy")
    assert rl.export_policy("trial/run", "policy.onnx", "onnx")["verdict"] == "better"
    step = serve.Policy("policy.onnx").act({"room": 20, "mode": "day"}, incumbent=5)
    assert step.action == {"valve": 25}
    is_lost = (log.arm == "candidate") & (log.index % 12 == 9)
    assert judge(log[~is_lost])["verdict"] != "better"


def test_a_breach_stops_a_plants_trial_at_once(room, fresh):
    found = judge(heat(fresh(room), 6, 30, heating=0.22))
    assert found["verdict"] == found["limits"][0]["verdict"] == "broken" and found["stopped"]


def test_episodes_that_run_side_by_side_wait_for_their_ends():
    rng = np.random.default_rng(0)

    def play(act, first, n):
        rows, left = [], {first + i: rng.integers(2, 7) for i in range(n)}
        while left:
            ward, bed = divmod(unit := rng.choice(list(left)[:5]), 10)
            left[unit] -= 1
            row = {"ward": ward, "bed": bed, "pulse": rng.integers(60, 90), "done": not left[unit]}
            dose = act((ward, bed), row)
            rows.append(row | {"dose": dose, "reward": row["done"] * (rng.normal() - 4 * dose)})
            left = {unit: count for unit, count in left.items() if count}
        return pd.DataFrame(rows)

    columns = rl.TableColumns(observation=["pulse"], action=["dose"], episode=["ward", "bed"])
    log = play(lambda *_: rng.uniform(0, 1), 0, 60)
    run = rl.train(rl.BC(train_steps=2, **SMALL), log, "run", columns=columns, jit_compile=False)
    plan = rl.plan_trial(run, "trial", gain=1, least_time=0, dataset=log, seed=0)
    trial = serve.Trial("trial")
    log = play(lambda unit, row: trial.act(unit, row, 1.0).action["dose"], 100, 70)
    early, late = rl.judge_trial("trial", log[:60]), rl.judge_trial("trial", log)
    assert 5 < early["units"] <= log[:60].done.sum() and not early["arms"]["candidate"]["lost"]
    assert (plan["unit"], late["verdict"], late["units"]) == ("episode", "better", 70)


@pytest.mark.parametrize(
    ("place", "options", "message"),
    [
        ("room", {}, r"The log suggests --wash_out=\d+min"),
        ("room", {"block": "1h", "wash_out": "2h"}, "must exceed --wash_out"),
        ("room", {"block": "soon"}, "length of time"),
        ("room", {"block": "9d"}, "planning needs at least"),
        ("room", {"trim": -1}, "--trim needs one distance"),
        ("shop", {"trim": 1}, "these are choices"),
        ("shop", {"gain": float("nan")}, "--gain must be"),
        ("shop", {"share": 1}, "--share must be"),
        ("shop", {"explore": 2}, "--explore must be"),
        ("shop", {"outcome_range": [0, 1]}, "must hold every outcome"),
    ],
)
def test_a_bad_plan_is_refused_and_leaves_nothing(request, place, options, message):
    with pytest.raises(rl.InputError, match=message):
        rl.plan_trial(request.getfixturevalue(place) / "run", "trial", **{"gain": 1} | options)
    assert not list(Path().iterdir())


def test_lost_readings_in_episodes_that_end_together_hold_nothing_up():
    def play(act, first):
        rng, rows = np.random.default_rng(first), []
        for step, day in np.ndindex(10, 40):
            row = {"day": first + day, "level": rng.uniform() if step else 0.5}
            rows.append(row | {"flow": act(first + day, row)})
        return pd.DataFrame(rows)

    formula = "next.level / 10 - flow"
    columns = rl.TableColumns(
        observation=["level"], action=["flow"], episode="day", reward_formula=formula
    )
    log = play(lambda day, row: (day * 0.37 + row["level"]) % 1, 0)
    run = rl.train(rl.BC(train_steps=2, **SMALL), log, "run", columns=columns, jit_compile=False)
    rl.plan_trial(run, "trial", gain=2, least_time=0, dataset=log, seed=0)
    trial = serve.Trial("trial")
    log = play(lambda day, row: trial.act(day, row, 1.0).action["flow"], 100)
    assert not any(arm["lost"] for arm in judge(log)["arms"].values())
    found = judge(log.assign(level=log.level.mask(log.index.isin([80, 81, 125]))))
    assert found["verdict"] == "better" and sum(a["lost"] for a in found["arms"].values()) == 3


def test_the_next_round_gets_the_ledgers_propensities_and_the_right_rival(shop, room, fresh):
    def next_round(run, log):
        log.to_csv("live.csv", index=False)
        found = Round(Path("trial"), "live.csv", trusted=False)
        experiment = dataclasses.replace(run.experiment, dataset="live.csv")
        data = load_data(experiment, None, run.reading_for_other_data, marks_rows=True)
        return found, found.with_propensities(data).extras.get("propensity")

    run = rl.Run(shop / "run")
    log, _ = visit(fresh(shop, explore=0.3), 200, -1)
    log = log[log.basket > 15].sample(frac=1, random_state=0)
    found, chances = next_round(run, log)
    is_own = log.offer == np.where(log.segment == "new", "coupon", "call")
    close(chances, np.where(log.offer == "email", 0.55, np.where(is_own, 0.4, 0.05)))
    assert not found.is_proven(run) and 0.2 < found.shortfall < 0.7
    assert next_round(run, visit(fresh(shop), 200, 2)[0])[0].is_proven(run)
    with pytest.raises(rl.InputError, match="cannot vouch"):
        next_round(run, visit(fresh(shop), 60, 0)[0].assign(offer="email"))
    # A fixed controller has no density, so only the candidate's steps get any weight.
    log = heat(fresh(room), 6, 40)
    chances = next_round(rl.Run(room / "run"), log)[1]
    assert ((chances < 1) == (log.arm == "candidate")[:-1]).all()


def test_a_log_of_arrays_with_masks_is_explored_within_them():
    def play(act, n):
        rng = np.random.default_rng(n)
        seen, allowed = rng.uniform(size=(n, 2)), rng.random((n, 3)) < [1, 0.7, 0.7]
        actions = np.array([act(i, seen[i], allowed[i]) for i in range(n)])
        arrays = {"observations": seen, "actions": actions, "terminals": np.ones(n, bool)}
        np.savez("log.npz", **arrays, rewards=rng.normal(3 * (actions > 0)), action_mask=allowed)
        assert allowed[np.arange(n), actions].all()

    play(lambda i, row, allowed: np.flatnonzero(allowed)[i % allowed.sum()], 200)
    run = rl.train(rl.BC(train_steps=2, **SMALL), "log.npz", "run", jit_compile=False)
    rl.plan_trial(run, "trial", gain=1, explore=1, least_time=0, seed=0)
    trial = serve.Trial("trial")
    play(lambda i, row, mask: trial.act(i, row, 0, action_mask=mask).action["actions"], 150)
    found = rl.judge_trial("trial", "log.npz", "trial.html")
    assert found["verdict"] == "better" and not found["arms"]["candidate"]["lost"]
    assert rl.judge_trial("trial", rl.load_dataset("log.npz"))["gain"] == found["gain"]

"""serve.py: a policy on its own, and in a trial."""

import ast
import datetime
import json
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tf_offrl as rl
from tests.support import close, toy_dataset
from tests.trials.conftest import SMALL
from tf_offrl.trials import serve
from tf_offrl.trials.ledger import Ledger

NEW, EMAIL = {"segment": "new", "basket": 61.5}, {"offer": "email"}
NOON = datetime.datetime(2026, 3, 1, 12)


def units_in(trial, arm, n=1):
    names = (f"u{i}" for i in range(4 * n + 50))
    return [name for name in names if serve.assign(trial.plan["salt"], name, 0.5) == arm][:n]


def test_it_imports_only_numpy_and_onnx_runtime():
    nodes = list(ast.walk(ast.parse(Path(serve.__file__).read_text())))
    modules = [alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names]
    modules += [n.module for n in nodes if isinstance(n, ast.ImportFrom)]
    assert {m.split(".")[0] for m in modules} - sys.stdlib_module_names == {"numpy", "onnxruntime"}


@pytest.mark.parametrize(
    "readings",
    [
        {"segment": "new", "basket": None},
        {"segment": "new", "basket": float("inf")},
        {"segment": "new", "basket": "Bad"},
        {"segment": "new", "basket": [1, 2]},
        {"segment": "unheard of", "basket": 20},
        {"basket": 20},
    ],
)
def test_a_bad_reading_gets_the_users_fallback_or_no_action(shop, readings):
    step = serve.Policy(shop / "trial/policy.onnx").act(readings)
    assert step.action is None and not (step.valid or step.in_range or step.within_limits)
    assert "basket" in step.reason or "segment" in step.reason
    assert serve.Policy(shop / "trial/policy.onnx", "email").act(readings).action == EMAIL


def test_readings_go_by_name_and_limits_are_checked(shop):
    policy = serve.Policy(shop / "trial/policy.onnx")
    step = policy.act(pd.Series({"Basket": "61.5", "other": 1, "segment": " new"}))
    assert step == serve.Step({"offer": "coupon"}, True, True, True, 1.0)
    assert policy.act({"segment": "loyal", "basket": 15}).action == {"offer": "call"}
    step = policy.act({"segment": "loyal", "basket": 14})
    assert (step.action, step.valid, step.within_limits) == (None, True, False)
    far = NEW | {"basket": 900}
    assert policy.act(far).action and policy.act(far, incumbent=EMAIL).action == EMAIL


def test_each_unit_has_its_own_history_and_held_readings(room, cli):
    Path("serve.py").write_text("mine")
    flags = ("--format=onnx", "--output=p.onnx", "--fallback=5", "--json")
    about = json.loads(cli("export_policy", f"--root_dir={room / 'run'}", *flags).out)
    assert about == json.loads(Path("p.onnx.json").read_text())
    assert Path("serve.py").read_text() == "mine"
    assert Path("serve_2.py").read_bytes() == Path(serve.__file__).read_bytes()
    served, loaded = serve.Policy("p.onnx"), [rl.load_policy(room / "run") for _ in range(2)]
    assert served.act({"room": None, "mode": "day"}, unit=0).action == {"valve": 5}
    served.reset(0)
    for readings in ([19, 21], [20, -999], [None, 22], [21, 18], [18, ""]):
        for unit, value in enumerate(readings):
            row = {"room": value, "mode": "night"}
            close(served.act(row, unit).action["valve"], loaded[unit](row)[0], 1e-4)


def test_arrays_masks_and_noise(tmp_path):
    data = toy_dataset(discrete=True, masks=True)
    run = rl.train(rl.BC(train_steps=2, **SMALL), data, "run", jit_compile=False)
    rl.export_policy(run, "p.onnx", "onnx", policy="sample")
    policy, row = serve.Policy("p.onnx", seed=0), data.observations[0]
    taken = [policy.act(row, action_mask=[1, 0, 1]).action["action"] for _ in range(40)]
    assert set(taken) == {5, 7} and policy.act(row, action_mask=[6]).action == {"action": 6}
    assert policy.act(row).action is None and not policy.act(row, action_mask=[0, 0, 0]).valid


def test_the_incumbent_acts_on_its_arm_and_whenever_a_guard_trips(shop, fresh):
    trial = fresh(shop)
    (ours,), (theirs,) = units_in(trial, 1), units_in(trial, 0)
    step = trial.act(ours, NEW, EMAIL)
    assert (step.arm, step.action, step.propensity) == ("candidate", {"offer": "coupon"}, 0.5)
    step = trial.act(theirs, NEW, EMAIL)
    assert (step.arm, step.action, step.propensity) == ("incumbent", EMAIL, 0.5)
    for readings, reason in (
        (NEW | {"basket": np.nan}, "not valid"),
        (NEW | {"basket": 900}, "out of range"),
        ({"segment": "loyal", "basket": 12}, "limit"),
    ):
        step = trial.act(ours, readings, EMAIL)
        assert (step.arm, step.action) == ("candidate", EMAIL) and step.reason.startswith(reason)
    assert serve.Trial("trial", share=1e-6).act(ours, NEW, EMAIL).arm == "candidate"
    serve.Trial("trial").stop()
    for unit in units_in(trial, 1, 2):
        assert trial.act(unit, NEW, EMAIL).action == EMAIL
    assert Ledger.read(Path("trial")).names == [ours, theirs]


def test_the_plan_is_frozen_and_nothing_unrecorded_is_tried(shop, fresh):
    trial = fresh(shop)
    with sqlite3.connect("trial/ledger.sqlite") as ledger:
        ledger.execute("DROP TABLE steps")
    with pytest.warns(UserWarning, match="ledger cannot be written"):
        assert trial.act(units_in(trial, 1)[0], NEW, EMAIL).action == EMAIL
    plan = Path("trial/plan.json")
    plan.write_text(plan.read_text().replace('"share": 0.5', '"share": 0.9'))
    with pytest.raises(ValueError, match="plan.json has changed"):
        serve.Trial("trial")


def test_explored_choices_come_as_often_as_their_propensities_say(shop, fresh):
    trial, row = fresh(shop, explore=0.4), NEW | {"basket": 12}  # A call would break the limit.
    steps = pd.DataFrame([vars(trial.act(i, row, EMAIL)) for i in range(1000)])
    found = steps.groupby(steps.action.str["offer"]).propensity.agg(["min", "max", "size"])
    assert list(found.index) == ["coupon", "email"]
    close(found[["min", "max"]], [[0.4, 0.4], [0.6, 0.6]])
    close(found["size"] / 1000, [0.4, 0.6], 0.03)


def test_explored_amounts_stay_within_trim_and_bounds_with_exact_densities(room, fresh):
    trial, row = fresh(room, explore=0.3, block=1e9, share=0.999999), {"room": 20, "mode": "day"}
    steps = [trial.act(600 * i, row, {"valve": 90}) for i in range(800)]
    valves = np.array([step.action["valve"] for step in steps])
    high = trial.policy.actions.high[0]
    assert 70 <= valves.min() < 71 and 99 < valves.max() <= high
    # Weighted by 1 / density, the draws measure the length of any interval.
    weights = 1 / np.array([step.propensity for step in steps])
    close([weights.mean(), (weights * (valves < 80)).mean()], [high - 70, 10], 0.08)


def test_a_plants_blocks_history_and_late_limit(room, fresh):
    trial, row = fresh(room, explore=0), {"room": 20, "mode": "day"}
    times = [NOON + datetime.timedelta(minutes=10 * i) for i in range(96)]
    forms = (lambda t: t, str, np.datetime64, lambda t: t.replace(tzinfo=datetime.UTC).timestamp())
    arms = [trial.act(forms[i % 4](t), row, 40).arm for i, t in enumerate(times)]
    assert len(set(arms)) == 2 and all(len(set(block)) == 1 for block in np.reshape(arms, (8, 12)))
    # The policy remembers what was done, and not what it would have done.
    memory = sqlite3.connect("trial/ledger.sqlite").execute("SELECT memory FROM steps")
    state = json.loads(memory.fetchall()[arms.index("incumbent")][0])["state"]
    actions = rl.Run(room / "run").task.actions
    assert np.isclose(state, (40 - actions.centre) / actions.half_width, atol=1e-5).any()
    step = trial.act(times[arms.index("candidate")], row | {"room": 24.01}, 40)
    assert step.action == {"valve": 40} and step.reason == "limit: never next.room > 24"
    with pytest.raises(ValueError, match="Pass that action as incumbent"):
        serve.Policy("trial/policy.onnx").act(row)


WORKER = """
import os, signal, sys
sys.modules["tensorflow"] = sys.modules["tf_offrl"] = None
import serve
trial = serve.Trial(".")
for i in range(60):
    print(i, trial.act(i, {"segment": "new", "basket": 20}, "email").arm, flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_several_processes_share_a_ledger_and_a_kill_loses_nothing(shop):
    shutil.copytree(shop / "trial", "trial")
    command = [sys.executable, "-c", WORKER]
    workers = [subprocess.Popen(command, cwd="trial", stdout=subprocess.PIPE) for _ in range(3)]
    (printed,) = {worker.communicate()[0].decode() for worker in workers}
    ledger = Ledger.read(Path("trial"))
    arms = np.where(ledger.arms, "candidate", "incumbent")
    assert printed.splitlines() == [f"{i} {arm}" for i, arm in enumerate(arms)]
    assert len(ledger.unit) == 180 and len(arms) == 60


def test_a_mixed_action_is_served_trimmed_and_explored_by_column():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"tank": rng.uniform(60, 70, 90), "set_point": rng.uniform(60, 80, 90)})
    log["booster"], log["reward"] = rng.choice(["off", "on"], 90), rng.normal(size=90)
    columns = rl.TableColumns(observation=["tank"], action=["set_point", "booster"], one_step=True)
    limits = rl.Limits(never=["booster == 'on' and max(tank, set_point - 10) > 68"])
    agent, options = rl.BC(train_steps=2, **SMALL), {"columns": columns, "limits": limits}
    run = rl.train(agent, log, "run", jit_compile=False, **options)
    rl.plan_trial(run, "trial", gain=1, trim=2, explore=0.5, share=0.9, dataset=log)
    trial, present = serve.Trial("trial"), {"set_point": 62, "booster": "off"}
    for tank, boosters in ((65, {"off", "on"}), (69, {"off"})):
        taken = pd.DataFrame([trial.act(i, {"tank": tank}, present).action for i in range(60)])
        assert set(taken.booster) == boosters and taken.set_point.between(60, 64).all()


def test_a_fallback_for_a_broken_limit_keeps_to_max_change(room):
    rl.export_policy(room / "run", "p.onnx", "onnx", fallback=0, max_change=10)
    policy, row = serve.Policy("p.onnx"), {"room": 20, "mode": "day"}
    assert "previous_action" in policy.act(row, "other").reason
    first = policy.act(row, previous_action=95).action["valve"]
    assert 85 <= first <= 100
    close(policy.act(row | {"room": 25}).action["valve"], first - 10)
    close(policy.act(row | {"mode": None}).action["valve"], first - 20)

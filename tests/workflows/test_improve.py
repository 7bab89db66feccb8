import json
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import tf_offrl as rl
from benchmarks.testbed import plant
from tests.support import toy_dataset
from tf_offrl.evaluation.off_policy.intervals import Members
from tf_offrl.workflows.improve import decision, ladder

SHORT = [f"{name}.train_steps=300" for name in ("BC", "DiscreteIQL", "DiscreteBCQ", "QRDQN")]


def decisions(pays, seed=0, n=3000):
    """Choices made at random. If it `pays`, the right one follows the observation."""
    rng = np.random.default_rng(seed)
    seen, chosen = rng.normal(size=n), rng.integers(2, size=n)
    rewards = (chosen == (seen > 0)) if pays else rng.random(n) < 0.5
    return rl.Dataset.from_arrays(seen, chosen, rewards, np.ones(n))


def test_the_ladder_is_cut_to_the_time_and_keeps_the_users_own():
    rungs = [r for r in ladder.rungs_for(toy_dataset(), {"IQL": {"beta": 7}}) if not r.is_clone]
    assert len(rungs) == 4 and rungs[0].agent.beta == 7
    ample = ladder.lengths_within(rungs, 1e5, 2, 1000)
    assert list(ample.values()) == [rung.agent.train_steps for rung in rungs]
    assert ladder.lengths_within(rungs, 33, 2, 100) == {rungs[1].name: 400, rungs[2].name: 400}
    own = ladder.Rung("yours", rl.CQL(train_steps=9999), is_fixed=True)
    assert ladder.lengths_within([*rungs, own], 1, 1, 100) == {"yours": 9999}
    continued = ladder.Rung("continued", rl.CQL(), continues=True)
    assert "continued" in ladder.lengths_within([*rungs, continued], 33, 2, 100)


def test_a_hidden_state_adds_a_clone_that_remembers_its_actions():
    plant.write_log(Path("plant.csv"), n_days=10)
    plain, remembering, *others = ladder.rungs_for(rl.load_dataset("plant.csv"), {})
    assert {rung.agent.frame_stack for rung in (plain, *others)} == {3}
    assert remembering.is_clone and remembering.agent.stack_actions
    assert remembering.agent.frame_stack == 16


def test_the_fallback_is_the_clone_with_the_best_worst_case():
    runs = object(), object()
    runaway, steady, drawing = clones = [Mock(run=runs[n]) for n in (0, 1, 1)]
    rows = [{"gain_low": low} for low in (-0.6, -0.06, -0.04)]
    choosing = Mock(entrants=clones, rows=rows, beats=lambda one, other: False)
    assert decision._best_clone(choosing, clones) is steady
    choosing.beats = lambda one, other: True
    assert decision._best_clone(choosing, clones) is drawing
    choosing.entrants, choosing.rows = [], []
    assert decision._best_clone(choosing, clones) is runaway


def test_the_models_may_agree_on_a_gain_whose_interval_holds_zero():
    members, gains = Members(n_blocks=50, slack=0.1), np.array([2.5, 2.4, 2.3, 1.1, -0.6])
    assert members.interval(gains).low < 0 and members.agree_on_a_gain(gains)
    assert not members.agree_on_a_gain(gains - 1)
    assert not members.agree_on_a_gain(np.full(5, 0.05))  # No more than the bias that they share.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"minutes": 0}, "positive"),
        ({"gin_bindings": ["ReBRAC.discount=0.5"]}, "ReBRAC have no effect"),
        ({"gin_bindings": ["CQL.discount=0.5"]}, "CQL.discount has no effect"),
        ({"holdout": 0.0001}, "Nothing can be held out"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(options, message):
    with pytest.raises(rl.InputError, match=message):
        rl.improve(decisions(True), "out", **options)
    assert not Path("out").exists()


@pytest.mark.parametrize("name", ["report.html", "run.json", "policy/notes.txt", "improve.json"])
def test_someone_elses_files_are_left_alone(name):
    Path("out", name).parent.mkdir(parents=True)
    Path("out", name).write_text("{}")
    with pytest.raises(rl.InputError):
        rl.improve(decisions(True), "out", overwrite=True)
    assert Path("out", name).read_text() == "{}"


@pytest.mark.slow
def test_a_real_gain_is_found_and_the_folder_opens_as_its_run(cli):
    result = rl.improve(decisions(True), "out", gin_bindings=SHORT)
    assert result["verdict"] == "better" and result["gain_low"] < 0.5 < result["gain_high"] + 0.02
    assert list(rl.load_policy("out")(np.array([[-1.0], [1.0]]))) == [0, 1]
    assert rl.Run("out").steps == [result["step"]] and result["agent"] != "BC"
    assert "is better than the logging policy" in Path(result["report"]).read_text()
    assert json.loads(Path(result["export"], "policy.json").read_text())["step"] == result["step"]
    assert rl.improve(decisions(True), "out", gin_bindings=SHORT) == result
    with pytest.raises(rl.InputError, match="begun with another dataset"):
        rl.improve(decisions(False), "out", gin_bindings=SHORT)


@pytest.mark.slow
def test_with_nothing_to_gain_the_answer_is_the_clone_and_next_month_the_deployed_run():
    first = rl.improve(decisions(False), "out", gin_bindings=SHORT)
    assert first["agent"] == "BC" and first["verdict"] != "better"
    assert "Nothing clearly beats" in first["summary"][1]
    second = rl.improve(decisions(False, seed=1), "next", init_from="out", gin_bindings=SHORT)
    assert (second["root_dir"], second["gain"]) == ("out", 0)
    options = {"init_from": "out", "gin_bindings": SHORT, "overwrite": True}
    Path("next/policy/notes.txt").write_text("mine")
    third = rl.improve(decisions(True, seed=1), "next", **options)
    assert third["verdict"] == "better" and Path("next/policy/notes.txt").read_text() == "mine"
    assert json.loads(Path("next/policy/policy.json").read_text())["agent"] == third["agent"]

import json
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import tf_offrl as rl
from benchmarks.testbed import plants
from tests.support import toy_dataset
from tf_offrl.data import holdout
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
    plants.write_log(plants.Room, Path("plant.csv"), seed=0, n_steps=3000)
    columns = rl.TableColumns(observation=plants.Room.observation, action="valve")
    plain, remembering, *others = ladder.rungs_for(
        rl.load_dataset("plant.csv", columns=columns), {}
    )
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


@pytest.mark.learning
def test_a_real_gain_is_exported_and_more_minutes_try_the_rest():
    # In so little time, only the middle of the ladder is trained.
    options = {"gin_bindings": ["BC.train_steps=20", "FQE.n_members=2"]}
    result = rl.improve(decisions(True), "out", minutes=0.2, **options)
    assert (result["verdict"], result["next"]) == ("better", "deploy")
    assert result["gain_low"] < 0.5 < result["gain_high"] + 0.02
    assert "if nothing unlogged swayed the actions" in result["summary"][0]
    assert list(rl.load_policy("out")(np.array([[-1.0], [1.0]]))) == [0, 1]
    assert rl.Run("out").steps == [result["step"]] and result["agent"] != "BC"
    page, described = (Path(p).read_text() for p in (result["report"], "out/policy/policy.json"))
    assert "is better than the logging policy" in page
    assert json.loads(described)["verdict"] == "better" and result["export"] == "out/policy"
    assert len(result["untried"]) == 3 and ", ".join(result["untried"]) in page
    assert rl.improve(decisions(True), "out", minutes=0.2, **options) == result
    with pytest.raises(rl.InputError, match="begun with another dataset"):
        rl.improve(decisions(False), "out", **options)
    assert len(rl.improve(decisions(True), "out", minutes=0.3, **options)["untried"]) == 2


@pytest.mark.slow
def test_with_nothing_to_gain_nothing_is_exported_and_next_month_the_deployed_run_is_kept():
    first = rl.improve(decisions(False), "out", gin_bindings=SHORT)
    assert first["verdict"] != "better" and first["summary"][0].startswith("Keep your present")
    assert first["export"] is None and not Path("out/policy").exists() and not first["untried"]
    assert (first["agent"] == "BC") == (first["next"] == "keep")
    options = {"init_from": "out", "gin_bindings": SHORT, "overwrite": True}
    second = rl.improve(decisions(True, seed=1), "next", **options)
    assert json.loads(Path("next/policy/policy.json").read_text())["agent"] == second["agent"]
    Path("next/policy/notes.txt").write_text("mine")
    third = rl.improve(decisions(False, seed=1), "next", **options)
    assert third["export"] is None and third["summary"][0].startswith("Keep the deployed policy")
    assert [path.name for path in Path("next/policy").iterdir()] == ["notes.txt"]


@pytest.mark.slow
def test_a_log_that_grows_meanwhile_is_trained_on_as_it_was_read(monkeypatch):
    rows = [f"{n // 5},{n * 7 % 11},{n * n % 3},{n % 2}\n" for n in range(2000)]
    Path("log.csv").write_text("episode,obs,action,reward\n" + "".join(rows[:1000]))
    expected = holdout.split(rl.load_dataset("log.csv"), 0.3)[0].fingerprint
    rungs_for = ladder.rungs_for

    def growing(*arguments):
        Path("log.csv").write_text("episode,obs,action,reward\n" + "".join(rows))
        return rungs_for(*arguments)[:2]

    monkeypatch.setattr(ladder, "rungs_for", growing)
    rl.improve("log.csv", "out", gin_bindings=[*SHORT, "Judging.effort=0.05"])
    runs = [rl.Run(path) for path in Path("out/candidates").glob("*/seed0")]
    assert [run.info.dataset.fingerprint for run in runs] == [expected] * 2

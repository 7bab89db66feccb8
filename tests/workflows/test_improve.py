import json
from pathlib import Path

import numpy as np
import pytest

import tf_offrl as rl
from benchmarks.testbed import plants
from tests.support import toy_dataset
from tf_offrl.data import holdout
from tf_offrl.evaluation.off_policy.objective import Objective
from tf_offrl.workflows.improve import decision, forward, ladder, next_step
from tf_offrl.workflows.improve.timetable import Timetable

SHORT = [f"{name}.train_steps=300" for name in ("BC", "DiscreteIQL", "DiscreteBCQ", "QRDQN")]


def decisions(pays, seed=0, n=3000):
    """Choices made at random. If it `pays`, the right one follows the observation times that."""
    rng = np.random.default_rng(seed)
    seen, chosen = rng.normal(size=n), rng.integers(2, size=n)
    rewards = (chosen == (pays * seen > 0)) if pays else rng.random(n) < 0.5
    return rl.Dataset.from_arrays(seen, chosen, rewards, np.ones(n))


def rungs_for(data, overrides=(), **settings):
    return ladder.rungs_for(data, Objective.fitting(data, rl.FQE(**settings)), dict(overrides))


def test_the_ladder_is_cut_to_the_time_and_keeps_the_users_own():
    rungs = rungs_for(toy_dataset(), {"IQL": {"beta": 7}}, discount=0.8)
    assert [rung.name for rung in rungs if rung.goes_first] == ["0_clone", "3_rebrac", "5_svg"]
    assert {rung.agent.discount for rung in rungs[1:]} == {0.8} and rungs[1].agent.beta == 7
    later = [rung for rung in rungs if not rung.goes_first]
    ample = ladder.lengths_within(later, 1e5, 2, 1000)
    assert ample == {rung.name: rung.agent.train_steps for rung in later}
    assert ladder.lengths_within(later, 33, 1, 100) == {later[1].name: 600}
    own = ladder.Rung("yours", rl.CQL(train_steps=9999), is_fixed=True)
    assert ladder.lengths_within([*later, own], 1, 1, 100) == {"yours": 9999}


def test_a_log_that_is_slow_to_judge_is_judged_sooner_and_with_less_effort():
    def timetable(minutes, n_steps, n_columns):
        rows = np.random.default_rng(0).random((n_steps, n_columns))
        log = rl.Dataset.from_arrays(rows, rows[:, 0], rows[:, 0], np.arange(n_steps) % 40 == 39)
        return Timetable.of(minutes, log, rl.FQE())

    plant, robot = timetable(3, 9000, 4), timetable(3, 200_000, 11)
    assert robot.effort < 0.5 < plant.effort == 1
    assert 0 < robot.seconds_to_train < plant.seconds_to_train < 120
    assert timetable(15, 200_000, 11) == timetable(15, 9000, 4)


def test_a_small_proven_gain_does_not_hide_a_large_one_that_a_trial_could_prove():
    def row(low, high, verdict="cannot_tell", set_aside=False):
        ends = {"gain": (low + high) / 2, "gain_low": low, "gain_high": high}
        return ends | {"verdict": verdict, "set_aside": set_aside, "warnings": []}

    rows = [row(3, 10, "better"), row(90, 99, set_aside=True), row(5, 60), row(50, 230)]
    assert next_step.stronger(rows, rows[0]) is rows[3]
    assert next_step.stronger(rows[:3], rows[0]) is None
    advice = next_step.advice(Path("a"), "deploy", {"root_dir": "a/my run", "gain": 70})
    assert advice.endswith("plan_trial --root_dir='a/my run' --gain=70 --output=a/trial")


def test_every_rung_sees_past_a_dead_time():
    plants.write_log(plants.Pipe, Path("plant.csv"), seed=0, n_steps=200)
    columns = rl.TableColumns(observation=plants.Pipe.observation, action="heater")
    rungs = rungs_for(rl.load_dataset("plant.csv", columns=columns))
    assert all(rung.agent.frame_stack > 12 and rung.agent.stack_actions for rung in rungs)


def test_the_fallback_draws_its_actions_only_if_that_is_clearly_better():
    rows = {
        "steady": {"gain_low": -3, "gain_high": -1},
        "drawing": {"gain_low": -2, "gain_high": 1},
    }
    assert decision._best_clone(list(rows), rows) == "steady"
    rows["drawing"]["gain_low"] = -0.5
    assert decision._best_clone(list(rows), rows) == "drawing"


def test_going_forward_no_decision_is_judged_by_a_run_that_saw_it():
    whole = decisions(True, n=500)
    part = forward.judged_part(whole)
    assert np.bincount(part.extras["turn"].astype(int)).tolist() == [100] * 4
    for turn, share in enumerate(forward.HOLDOUTS):
        judged = part.observations[::2][part.extras["turn"] == turn]
        assert not np.isin(judged, holdout.split(whole, share)[0].observations).any()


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
def test_a_real_gain_is_exported():
    # In so little time, only the first rungs are trained.
    options = {"gin_bindings": ["BC.train_steps=20", "FQE.n_members=2"]}
    result = rl.improve(decisions(True), "out", minutes=0.2, **options)
    assert (result["verdict"], result["next"]) == ("better", "deploy")
    assert result["gain_low"] < 0.5 < result["gain_high"] + 0.02
    assert "if nothing unlogged swayed the actions" in result["summary"][0]
    assert list(rl.load_policy("out")(np.array([[-1.0], [1.0]]))) == [0, 1]
    assert rl.Run("out").steps == [result["step"]] and result["agent"] != "BC"
    page, described = (Path(p).read_text() for p in (result["report"], "out/policy/policy.json"))
    assert "<h1>Deploy" in page and "if nothing unlogged" in page and "candidates/" not in page
    assert result["command"].endswith("--root_dir=out --format=onnx --output=out/policy.onnx")
    assert json.loads(described)["verdict"] == "better" and result["export"] == "out/policy"
    assert len(result["untried"]) == 3 and ", ".join(result["untried"]) in page
    assert rl.improve(decisions(True), "out", minutes=0.2, **options) == result
    with pytest.raises(rl.InputError, match="begun with another dataset"):
        rl.improve(decisions(False), "out", **options)


@pytest.mark.slow
def test_a_settled_matter_leaves_rungs_untried_until_there_are_more_minutes():
    options = {"gin_bindings": ["BC.train_steps=20", "FQE.n_members=2"], "holdout": 0.3}
    assert len(rl.improve(decisions(True), "out", minutes=5, **options)["untried"]) == 3
    assert not rl.improve(decisions(True), "out", minutes=6, **options)["untried"]


@pytest.mark.slow
def test_with_nothing_to_gain_nothing_is_exported_and_next_month_the_deployed_run_is_kept():
    first = rl.improve(decisions(False), "out", gin_bindings=SHORT)
    assert first["verdict"] != "better" and first["summary"][0].startswith("Keep your present")
    assert first["export"] is None and not Path("out/policy").exists() and not first["untried"]
    assert (first["agent"] == "BC") == (first["next"] == "keep")
    options = {"init_from": "out", "gin_bindings": SHORT, "overwrite": True}
    unlike_the_deployed = -1 if rl.load_policy("out")([1.0]) else 1  # It may be right by luck.
    second = rl.improve(decisions(unlike_the_deployed, seed=1), "next", **options)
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
    usual = ladder.rungs_for

    def growing(*arguments):
        Path("log.csv").write_text("episode,obs,action,reward\n" + "".join(rows))
        return usual(*arguments)[:2]

    monkeypatch.setattr(ladder, "rungs_for", growing)
    rl.improve("log.csv", "out", gin_bindings=[*SHORT, "Judging.effort=0.05"])
    runs = [rl.Run(path) for path in Path("out/candidates").glob("*/seed0")]
    assert [run.info.dataset.fingerprint for run in runs] == [expected] * 2

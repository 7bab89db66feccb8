import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tf_offrl as rl
from tests.tiny_agents import tiny
from tf_offrl.core import units
from tf_offrl.core.history import History
from tf_offrl.evaluation.off_policy.eval_set import EvalSet
from tf_offrl.workflows.selection import entries, judged_data

HASTY = ("--gin_bindings=Judging.effort=0.01", "--gin_bindings=Judging.model_layers=(8,)")
ODD_NAME = "<b>warm</b> & $wet$"


def write_log(path, seed=0, n_days=20):
    rng, n = np.random.default_rng(seed), 20 * n_days
    columns = [
        np.arange(n) // 20,
        *rng.normal(size=(2, n)),
        *rng.uniform(0, 9, (2, n)),
        rng.random(n),
    ]
    header = f"episode,{ODD_NAME},b,x,y,reward"
    np.savetxt(path, np.transpose(columns), "%.5g", ",", header=header, comments="")


def trained(root_dir, observation=(ODD_NAME, "b"), action=("x", "y"), agent=None, **settings):
    columns = rl.TableColumns(observation=observation, action=action)
    agent = agent or tiny(rl.BC, train_steps=1)
    return rl.train(agent, "log.csv", root_dir, columns=columns, jit_compile=False, **settings)


def test_the_command_ranks_every_checkpoint_and_writes_a_page(cli):
    write_log("log.csv")
    trained("run", agent=tiny(rl.BC), save_freq=3, holdout=0.3)
    printed = cli("select_policy", "--root_dir=run", "--json", "--report=page.html", *HASTY)
    rows = json.loads(printed.out)
    assert sorted(row["step"] for row in rows) == [3, 6] and Path("run/selection.png").exists()
    assert rows[0]["gain_low"] >= rows[1]["gain_low"] and "held out of training" in printed.err
    for row in rows:
        assert row["low"] <= row["estimate"] <= row["high"] and row["verdict"] == "cannot_tell"
        assert row["gain_low"] <= row["gain"] <= row["gain_high"] and "logging_policy" in row
    assert "export_policy" not in printed.err  # Nothing was proven.
    page = Path("page.html").read_text()
    assert "&lt;b&gt;warm&lt;/b&gt; &amp; $wet$" in page and "<b>" not in page
    assert "src=" not in page and "BC (step 3)" in page and str(Path.cwd()) not in page
    refused = cli("select_policy", "--root_dir=run", "--report=log.csv", status=2)
    assert "cannot show" in refused.err


def test_which_rows_are_judged_and_who_has_seen_them():
    write_log("log.csv")
    write_log("other.csv", seed=1)
    lines = [Path(name).read_text().splitlines(keepends=True) for name in ("log.csv", "other.csv")]
    Path("longer.csv").write_text("".join(lines[0] + [f"9{line}" for line in lines[1][21:]]))
    everything, half = trained("everything"), trained("half", holdout=0.5, seed=3)
    swapped = trained("swapped", ("b", ODD_NAME), ("y", "x"), holdout=0.2)

    def judged(runs, source=None):
        found = judged_data.for_runs(runs, source)
        return found.part.n_episodes, [run.root_dir.name for run in found.seen_by]

    assert judged([everything]) == (20, ["everything"])
    assert judged([half, swapped, everything]) == (4, ["everything"])
    shutil.copy("log.csv", "moved.csv")
    assert judged([half], "moved.csv") == (10, [])
    assert judged([half, everything, swapped], "other.csv") == (20, [])
    assert judged([half, swapped], "longer.csv") == (39, ["half", "swapped"])


def test_runs_with_their_columns_in_another_order_are_aligned_and_others_refused():
    write_log("log.csv")
    log = trained("first").load_dataset()
    eval_set = EvalSet(log, History(2, True), 2, seed=0)
    agent = tiny(rl.BC, train_steps=1, frame_stack=2, stack_actions=True)
    swapped = trained("swapped", ("b", ODD_NAME), ("y", "x"), agent, action_low=-5)
    candidate = entries.of_anything(policy := swapped.policy()).candidate
    candidate.join(eval_set)
    found = units.action_to_user(log.action_layout, candidate.actions_at(np.array([0])))
    expected = policy(log.observations[0, ::-1])[::-1].clip(log.action_layout.low)
    np.testing.assert_allclose(found[0], expected, atol=1e-5)
    with pytest.raises(rl.InputError, match=r"chooses \['x'\].*Judge it on its own"):
        entries.of_anything(trained("other", action="x")).candidate.join(eval_set)


def test_a_checkpoint_whose_critic_had_run_away_is_known():
    write_log("log.csv")
    run = trained("run", agent=tiny(rl.TD3BC, train_steps=2), save_freq=1)
    rows = [row | {"q_mean": 1e6 * (row["step"] == 2)} for row in run.metrics]
    Path("run/metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert [each.candidate.diverged for each in entries.of_run(run, "all")] == [False, True]


def test_a_run_starts_from_another_in_its_units(cli):
    write_log("log.csv")
    first = trained("first", agent=tiny(rl.BC, normalize_observations=True), holdout=0.2)
    write_log("next.csv", seed=1, n_days=60)
    command = ["train_offline", "--init_from=first", "--dataset=next.csv", "--root_dir=second"]
    cli(*command, "--gin_bindings=BC.actor_learning_rate=1e-9")
    second, row = rl.Run("second"), np.ones(2)
    np.testing.assert_allclose(second.policy()(row), first.policy()(row), atol=1e-5)
    assert second.task.normalization == first.task.normalization
    assert (
        np.ptp(second.observation_range, axis=0) > np.ptp(first.observation_range, axis=0)
    ).all()
    assert judged_data.for_runs([second], "log.csv").seen_by == [second]
    changed = ["--root_dir=third", "--gin_bindings=BC.actor_layers=(9,)"]
    assert "do not fit" in cli(*command, *changed, status=2).err
